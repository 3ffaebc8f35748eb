// A request on its way through the workers, and the reply that its pieces fill in.
#ifndef SERVER_BATCHING_JOB_H_
#define SERVER_BATCHING_JOB_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/batching/request.h"

namespace tokendraw {

using Clock = std::chrono::steady_clock;

struct OutputDetails {
  int32_t kept_count = 0;
  float kept_cutoff = 0;
  std::vector<int32_t> kept_ids;
  std::vector<float> kept_probs;
  std::vector<float> sampled_logprobs;
  std::vector<int32_t> ranks;
  std::vector<int32_t> top_ids;  // likeliest first
  std::vector<float> top_logprobs;
  std::vector<float> requested_logprobs;
};

struct Reply {
  std::vector<int32_t> tokens;
  std::vector<Reason> reasons;
  std::vector<OutputDetails> details;  // empty unless wanted
};

class Job {
 public:
  // Called once, on any thread. The reply is complete, and safe to read, only with an OK status.
  using Done = std::function<void(const absl::Status&, const Job&)>;

  struct Options {
    std::string caller;  // callers take turns
    Clock::time_point deadline = Clock::time_point::max();
    std::shared_ptr<const std::atomic<bool>> cancelled;
    std::shared_ptr<const void> storage;  // owns what the request points at
    size_t max_kept_bytes = SIZE_MAX;     // room for kept lists in the reply
  };

  Job(Request request, Options options, Done done);

  const Request& request() const { return request_; }
  const std::string& caller() const { return options_.caller; }
  const Reply& reply() const { return reply_; }

  // Not OK once more work on the job would be wasted.
  absl::Status Interest(Clock::time_point now);

  // Copies one output's results into the reply. Threads may collect different outputs at once.
  void Collect(int64_t output, const Results& results);

  // Accounts for outputs that were collected or given up. The last of them ends the job, so no
  // worker is reading the caller's buffer by the time that the caller hears back.
  bool Settle(int64_t outputs, const absl::Status& status);

  // Ends the job without waiting for its pieces.
  void Abort(const absl::Status& status);

 private:
  void CollectKeptSet(const Results& results, OutputDetails& details);

  const Request request_;
  const Options options_;
  Reply reply_;
  std::atomic<size_t> kept_bytes_ = 0;

  std::mutex mutex_;
  int64_t unsettled_;
  absl::Status status_;
  Done done_;
};

// Consecutive outputs of a job, which travel in one slot.
struct Piece {
  std::shared_ptr<Job> job;
  int64_t first = 0;
  int64_t count = 0;
};

}  // namespace tokendraw

#endif  // SERVER_BATCHING_JOB_H_
