#include "server/engine/write_waiter.h"

#include <utility>

namespace tokendraw {
namespace {

using std::chrono_literals::operator""us;

// Most events complete sooner than another thread could wake.
constexpr auto kInlineSpin = 100us;
constexpr auto kThreadSpin = 2000us;

}  // namespace

WriteWaiter::WriteWaiter(Scheduler& scheduler, Clock::duration timeout)
    : scheduler_(scheduler),
      timeout_(timeout),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

bool WriteWaiter::Advance(const Waiting& waiting) {
  const absl::StatusOr<bool> written = waiting.job->Written();
  if (written.value_or(false)) {
    scheduler_.Submit(waiting.job);
    return true;
  }
  // The fault may be this caller's event, or a dead context that no worker has met yet.
  if (!written.ok()) scheduler_.Probe();
  const Clock::time_point now = Clock::now();
  absl::Status status = written.ok() ? waiting.job->Interest(now) : written.status();
  if (now - waiting.since > timeout_) {
    status.Update(absl::DeadlineExceededError(
        "the CUDA buffer's event did not complete within --event_timeout"));
  }
  if (!status.ok()) waiting.job->Abort(status);
  return !status.ok();
}

void WriteWaiter::SubmitWhenWritten(std::shared_ptr<Job> job) {
  Waiting waiting{std::move(job), Clock::now()};
  do {
    if (Advance(waiting)) return;
  } while (Clock::now() - waiting.since < kInlineSpin);
  const Lock lock(mutex_);
  arrivals_.push_back(std::move(waiting));
  arrived_.notify_one();
}

void WriteWaiter::Run(const std::stop_token& stop) {
  std::list<Waiting> waiting;
  while (!stop.stop_requested()) {
    {
      Lock lock(mutex_);
      arrived_.wait(lock, stop, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        return !waiting.empty() || !arrivals_.empty();
      });
      waiting.splice(waiting.end(), arrivals_);
    }
    waiting.remove_if([this](const Waiting& one) { return Advance(one); });
    if (!waiting.empty() && Clock::now() - waiting.back().since > kThreadSpin) {
      std::this_thread::sleep_for(50us);
    }
  }
  for (const Waiting& one : waiting) {
    one.job->Abort(absl::UnavailableError("the server is shutting down"));
  }
}

}  // namespace tokendraw
