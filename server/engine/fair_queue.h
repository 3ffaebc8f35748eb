// Waiting jobs, cut into pieces. Callers take turns a piece at a time, and so do the jobs of one
// caller, so a huge request delays a small one by a piece at most. Not thread-safe.
#ifndef SERVER_ENGINE_FAIR_QUEUE_H_
#define SERVER_ENGINE_FAIR_QUEUE_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "absl/status/status.h"
#include "server/engine/admission.h"
#include "server/engine/job.h"

namespace tokendraw {

class FairQueue {
 public:
  struct Entry {
    std::shared_ptr<Job> job;
    size_t bytes_per_part;
    int64_t parts_per_turn;
    Clock::time_point queued_at = Clock::now();
    int64_t next_part = 0;
  };

  struct Turn {
    Piece piece;
    absl::Status dropped;  // not OK if the piece is the rest of a job that nobody waits for
    Clock::time_point queued_at;
  };

  bool empty() const { return turns_.empty(); }
  void Push(Entry entry);
  // Nothing if the queue is empty, or if the next part does not fit.
  std::optional<Turn> Pop(Load room);

 private:
  std::unordered_map<std::string, std::deque<Entry>> by_caller_;
  std::deque<std::deque<Entry>*> turns_;
};

}  // namespace tokendraw

#endif  // SERVER_ENGINE_FAIR_QUEUE_H_
