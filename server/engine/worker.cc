#include "server/engine/worker.h"

#include <algorithm>
#include <cmath>
#include <thread>
#include <utility>

#include "kernels/status.h"

namespace tokendraw {
namespace {

using std::chrono_literals::operator""us;

// Waking from a blocking wait costs more than most batches take.
constexpr auto kSpinTime = 3000us;

double Seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

Worker::Worker(std::unique_ptr<Lane> lane, const Backend::Traits& traits, Observer& observer,
               Sink sink)
    : lane_(std::move(lane)),
      batch_work_(traits.batch_work),
      observer_(observer),
      sink_(std::move(sink)),
      slots_{Slot(lane_->Memory(0), traits.gpu), Slot(lane_->Memory(1), traits.gpu)} {}

Clock::duration Worker::StepAge(Clock::time_point now) const {
  return now - std::min(now, step_began_.load());
}

// Otherwise one pause of the process would stay in an idle worker's figures for good.
double Worker::Fading(Clock::time_point now) const {
  constexpr double kHalfLifeSeconds = 0.125;
  return std::exp2(-Seconds(now - std::min(now, measured_at_.load())) / kHalfLifeSeconds);
}

void Worker::MarkProgress(double work) {
  const Clock::time_point now = Clock::now();
  observer_.OnBusy(Seconds(StepAge(now)));
  recent_work_ = RecentWork(now) + work;
  recent_seconds_ = RecentSeconds(now) + Seconds(StepAge(now));
  step_began_ = measured_at_ = now;
}

absl::Status Worker::RetireIfFinished() {
  if (!in_flight_) return absl::OkStatus();
  TD_ASSIGN_OR_RETURN(const bool finished, lane_->Finished(*in_flight_));
  if (!finished) return absl::OkStatus();
  const int index = *std::exchange(in_flight_, std::nullopt);
  Slot& slot = slots_[index];
  slot.Collect();
  for (const Piece& piece : slot.pieces()) sink_(piece);
  double work = 0;
  for (const Piece& piece : slot.pieces())
    work += static_cast<double>(piece.count * piece.job->work_per_part());
  recent_work_ = 0.9 * recent_work_;
  recent_seconds_ = 0.9 * recent_seconds_;
  slot.Clear();
  reports_[index].times = lane_->Times(index);
  observer_.OnBatch(reports_[index]);
  observer_.OnSlotsInUse(-1);
  MarkProgress(work);
  return absl::OkStatus();
}

absl::Status Worker::AwaitInFlight() {
  const Clock::time_point spin_until = Clock::now() + kSpinTime;
  while (true) {
    TD_RETURN_IF_ERROR(RetireIfFinished());
    if (!in_flight_) return absl::OkStatus();
    if (Clock::now() < spin_until) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(50us);
    }
  }
}

absl::Status Worker::Fill(int index, const Source& source) {
  Slot& slot = slots_[index];
  BatchReport& report = reports_[index] = {};
  for (uint64_t work = 0; work < batch_work_;) {
    // Replies should not wait for a long packing to end.
    TD_RETURN_IF_ERROR(RetireIfFinished());
    // A heavy output waits for a batch of its own, so that small ones do not wait for it.
    std::optional<Piece> piece = source({slot.Room(), work == 0 ? UINT64_MAX : batch_work_ - work});
    if (!piece) break;
    if (slot.pieces().empty()) observer_.OnSlotsInUse(1);
    work += piece->count * piece->job->work_per_part();
    report.rows += piece->count;
    report.calls +=
        std::ranges::find(slot.pieces(), piece->job, &Piece::job) == slot.pieces().end();
    const Clock::time_point began = Clock::now();
    slot.Pack(*std::move(piece));
    report.pack_seconds += Seconds(Clock::now() - began);
  }
  report.fill_ratio = slot.FillRatio();
  return absl::OkStatus();
}

absl::Status Worker::Drain(const Source& source) {
  MarkProgress();
  for (int index = 0;; index = (index + 1) % Lane::kSlots) {
    TD_RETURN_IF_ERROR(Fill(index, source));
    const bool filled = !slots_[index].pieces().empty();
    if (!filled && !in_flight_) break;
    if (filled) TD_RETURN_IF_ERROR(lane_->Start(index, slots_[index].Seal()));
    TD_RETURN_IF_ERROR(AwaitInFlight());
    if (filled) in_flight_ = index;
  }
  MarkProgress();
  step_began_ = Clock::time_point::max();
  return absl::OkStatus();
}

}  // namespace tokendraw
