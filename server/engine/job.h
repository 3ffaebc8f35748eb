// A batch on its way through the workers. It goes in parts: a part is an output, or one round of an
// output that has several.
#ifndef SERVER_ENGINE_JOB_H_
#define SERVER_ENGINE_JOB_H_

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/batch/staging.h"
#include "kernels/mutex.h"
#include "server/engine/cost.h"
#include "server/engine/rounds.h"

namespace tokendraw {

using Clock = std::chrono::steady_clock;

struct Caller {
  std::string name;  // callers take turns
  Clock::time_point deadline = Clock::time_point::max();
  std::shared_ptr<const std::atomic<bool>> cancelled;
  // If set, the batch waits until this says that the caller's GPU has written the logits.
  std::function<absl::StatusOr<bool>()> written;
};

// Takes a batch's results, and owns what the batch points at. The engine keeps it until no worker
// reads that any more.
class Receiver {
 public:
  virtual ~Receiver() = default;
  // The batch is valid and admitted, so its reply may be allocated.
  virtual void Begin() {}
  // Threads collect different outputs at once, and may still do so after a failed Finish.
  virtual void Collect(int64_t output, const Results& results) = 0;
  // Called once, on any thread. With an OK status, every output has been collected.
  virtual void Finish(const absl::Status& /*status*/) {}
};

class Job {
 public:
  // `kept_room` is what the reply has left for kept lists, in bytes.
  Job(const Batch& batch, Caller caller, std::shared_ptr<Receiver> receiver,
      size_t kept_room = SIZE_MAX)
      : batch_(batch),
        caller_(std::move(caller)),
        receiver_(std::move(receiver)),
        kept_room_(kept_room) {}

  int64_t parts() const { return batch_.outputs * rounds_.count(); }
  uint64_t work_per_part() const { return work_per_part_; }
  bool in_rounds() const { return rounds_.count() > 1; }
  const Batch& batch() const { return batch_; }
  const std::string& caller() const { return caller_.name; }
  absl::StatusOr<bool> Written() const { return caller_.written ? caller_.written() : true; }

  // Not OK once more work on the job would be wasted.
  absl::Status Interest(Clock::time_point now);

  // A job in rounds is staged a part at a time.
  Batch Stage(Staging& staging, int64_t first_part, int64_t count) const;
  void Collect(int64_t part, const Results& results);

  // Accounts for parts that were collected or given up. The last of them ends the job, so no
  // worker is reading the caller's buffer by the time that the caller hears back.
  bool Settle(int64_t parts, const absl::Status& status);

  // Ends the job without waiting for its pieces.
  void Abort(const absl::Status& status) { Settle(parts(), status); }

 private:
  void CollectOutput(int64_t output, const Results& results);

  const Batch batch_;
  Rounds rounds_{batch_};
  const uint64_t work_per_part_ = WorkPerOutput(batch_) / rounds_.count();
  const Caller caller_;
  const std::shared_ptr<Receiver> receiver_;
  const size_t kept_room_;
  std::atomic<size_t> kept_bytes_ = 0;

  Mutex mutex_;
  int64_t unsettled_ ABSL_GUARDED_BY(mutex_) = parts();
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

// Consecutive parts of a job, which travel in one slot.
struct Piece {
  std::shared_ptr<Job> job;
  int64_t first = 0;
  int64_t count = 0;
};

}  // namespace tokendraw

#endif  // SERVER_ENGINE_JOB_H_
