// Drives one lane's staging ring: one slot fills while the other is in flight, and a slot is
// reused only once its results have been collected. A batch is whatever is waiting; there is no
// timer.
#ifndef SERVER_ENGINE_WORKER_H_
#define SERVER_ENGINE_WORKER_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "server/engine/backend.h"
#include "server/engine/job.h"
#include "server/engine/observer.h"
#include "server/engine/slot.h"

namespace tokendraw {

class Worker {
 public:
  // Yields a piece that fits in `room`, if one is waiting.
  using Source = std::function<std::optional<Piece>(Load room)>;
  // Takes each piece once its results are in its job.
  using Sink = std::function<void(const Piece&)>;

  Worker(std::unique_ptr<Lane> lane, const Backend::Traits& traits, Observer& observer, Sink sink);

  // Runs batches until the source is dry and nothing is in flight. One thread at a time. After an
  // error the worker must not run again: the device may still be using its slots.
  absl::Status Drain(const Source& source);

  // How long the current step has taken; zero when idle. Any thread may ask.
  Clock::duration StepAge(Clock::time_point now) const;

  // Both fade with each batch, and with time. Any thread may ask.
  double RecentWork(Clock::time_point now) const { return recent_work_ * Fading(now); }
  double RecentSeconds(Clock::time_point now) const { return recent_seconds_ * Fading(now); }

 private:
  absl::Status Fill(int slot, const Source& source);
  absl::Status RetireIfFinished();
  absl::Status AwaitInFlight();
  void MarkProgress(double work = 0);
  double Fading(Clock::time_point now) const;

  const std::unique_ptr<Lane> lane_;
  const uint64_t batch_work_;
  Observer& observer_;
  const Sink sink_;
  std::array<Slot, Lane::kSlots> slots_;
  std::array<BatchReport, Lane::kSlots> reports_;
  std::optional<int> in_flight_;
  std::atomic<double> recent_work_ = 0;
  std::atomic<double> recent_seconds_ = 0;
  std::atomic<Clock::time_point> measured_at_ = Clock::now();
  std::atomic<Clock::time_point> step_began_ = Clock::time_point::max();
};

}  // namespace tokendraw

#endif  // SERVER_ENGINE_WORKER_H_
