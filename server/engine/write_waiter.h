// Holds a job back until its caller's GPU has written the logits. The event is polled on the host:
// a worker's stream that waited on one that never completes would stall every other caller.
#ifndef SERVER_ENGINE_WRITE_WAITER_H_
#define SERVER_ENGINE_WRITE_WAITER_H_

#include <condition_variable>
#include <list>
#include <memory>
#include <thread>

#include "server/engine/job.h"
#include "server/engine/scheduler.h"

namespace tokendraw {

class WriteWaiter {
 public:
  WriteWaiter(Scheduler& scheduler, Clock::duration timeout);

  // Submits the job once its logits are written, or ends it.
  void SubmitWhenWritten(std::shared_ptr<Job> job);

 private:
  struct Waiting {
    std::shared_ptr<Job> job;
    Clock::time_point since;
  };

  // Returns whether the job has left our hands.
  bool Advance(const Waiting& waiting);
  void Run(const std::stop_token& stop);

  Scheduler& scheduler_;
  const Clock::duration timeout_;
  Mutex mutex_;
  std::condition_variable_any arrived_;
  std::list<Waiting> arrivals_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace tokendraw

#endif  // SERVER_ENGINE_WRITE_WAITER_H_
