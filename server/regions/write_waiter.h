// Holds a job back until its caller's GPU has written the logits. The event is polled on the host:
// a worker's stream that waited on one that never completes would stall every other caller.
#ifndef SERVER_REGIONS_WRITE_WAITER_H_
#define SERVER_REGIONS_WRITE_WAITER_H_

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "server/batching/job.h"
#include "server/batching/scheduler.h"
#include "server/regions/region.h"

namespace tokendraw {

class WriteWaiter {
 public:
  WriteWaiter(Scheduler& scheduler, Clock::duration timeout);

  // Submits the job once the region is written, or ends it. The job holds the region.
  void SubmitWhenWritten(std::shared_ptr<Job> job, const Region& region);

 private:
  struct Waiting {
    std::shared_ptr<Job> job;
    const Region* region;
    Clock::time_point since;
  };

  // Returns whether the job has left our hands.
  bool Advance(const Waiting& waiting);
  void Run(const std::stop_token& stop);

  Scheduler& scheduler_;
  const Clock::duration timeout_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::list<Waiting> arrivals_;
  std::jthread thread_;
};

}  // namespace tokendraw

#endif  // SERVER_REGIONS_WRITE_WAITER_H_
