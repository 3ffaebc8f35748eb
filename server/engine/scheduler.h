// Hands jobs to the workers.
#ifndef SERVER_ENGINE_SCHEDULER_H_
#define SERVER_ENGINE_SCHEDULER_H_

#include <condition_variable>
#include <memory>
#include <optional>
#include <thread>
#include <unordered_set>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/backend.h"
#include "server/engine/fair_queue.h"
#include "server/engine/job.h"
#include "server/engine/observer.h"
#include "server/engine/worker.h"

namespace tokendraw {

class Scheduler {
 public:
  struct Options {
    int workers = 1;
    size_t slot_bytes = 0;
    Clock::duration stall_timeout = Clock::duration::max();
  };

  // The backend and the observer outlive the scheduler.
  static absl::StatusOr<std::unique_ptr<Scheduler>> Create(const Options& options, Backend& backend,
                                                           Observer& observer);
  // Fails the jobs that are left, and waits for the batches in flight.
  ~Scheduler();

  // Always ends the job, perhaps before it returns: on an idle server the calling thread runs the
  // job's first piece itself, which for a small job spares two thread wake-ups.
  void Submit(std::shared_ptr<Job> job);

  // Whether a job of that much work would be done in time, taking turns with those under way.
  // Without this, under overload all jobs advance in turn and all expire.
  bool CanFinish(uint64_t work, Clock::time_point deadline);

  // Samples a row on every worker. Call it before the first Submit.
  absl::Status WarmUp();

  // Has a worker find out whether the device still works; CheckHealth will tell.
  void Probe();

  // Not OK once a worker has failed or stalled; every job, then and later, ends as UNAVAILABLE.
  // Stalls are noticed only here, so call it regularly.
  absl::Status CheckHealth();

  // Ends every job, now and later, with this status.
  void Stop(const absl::Status& status);

 private:
  struct Seat {
    std::unique_ptr<Worker> worker;
    std::condition_variable wake;
    bool woken = false;  // under the scheduler's mutex
    std::thread thread;
  };

  Scheduler(const Options& options, Backend::Traits traits, Observer& observer);

  void Run(Seat& seat);
  void Drain(Seat& seat, const Worker::Source& source);
  void Release(Seat& seat);
  std::optional<Piece> Claim(Load room);
  void Settle(const Piece& piece, const absl::Status& status);
  // The seat is still to be notified.
  Seat& CallOne() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeOneIfNeeded() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options options_;
  const Backend::Traits traits_;
  Observer& observer_;
  std::vector<std::unique_ptr<Seat>> seats_;

  Mutex mutex_;
  FairQueue queue_ ABSL_GUARDED_BY(mutex_);
  std::vector<Seat*> idle_ ABSL_GUARDED_BY(mutex_);  // the last has the warmest caches
  int waking_ ABSL_GUARDED_BY(mutex_) = 0;           // workers on their way to the queue
  std::unordered_set<std::shared_ptr<Job>> jobs_ ABSL_GUARDED_BY(mutex_);
  absl::Status stopped_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tokendraw

#endif  // SERVER_ENGINE_SCHEDULER_H_
