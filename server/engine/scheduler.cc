#include "server/engine/scheduler.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/status.h"
#include "server/engine/slot.h"

namespace tokendraw {
namespace {

// Logits that need no packing cost a worker this much less.
constexpr uint64_t kUnstagedDiscount = 16;
constexpr uint64_t kWorkPerWakeUp = 200'000;

Worker::Source OnlyPiece(Piece piece) {
  return [left = std::optional(std::move(piece))](Load) mutable {
    return std::exchange(left, std::nullopt);
  };
}

struct OneToken final : Receiver {
  void Collect(int64_t /*output*/, const Results& results) override {
    token = results.tokens[0].Integer();
  }
  int64_t token = -1;
};

// Its token is 1.
std::shared_ptr<Job> TrivialJob(std::shared_ptr<Receiver> receiver) {
  static constexpr std::array<float, 3> kRow = {0, 1, 2};
  static constexpr int32_t kBanned = 2;
  const Batch batch{
      .logits = Column::Dense(kRow.data(), Dtype::kF32, Place::kHost, kRow.size()),
      .rows = 1,
      .common = {.top_k = 1},
      .controls = {.banned_token_ids = Column::Dense(&kBanned, Dtype::kI32, Place::kHost)},
      .outputs = 1};
  return std::make_shared<Job>(batch, Caller(), std::move(receiver));
}

}  // namespace

Scheduler::Scheduler(const Options& options, Backend::Traits traits, Observer& observer)
    : options_(options), traits_(std::move(traits)), observer_(observer) {}

absl::StatusOr<std::unique_ptr<Scheduler>> Scheduler::Create(const Options& options,
                                                             Backend& backend, Observer& observer) {
  std::unique_ptr<Scheduler> self(new Scheduler(options, backend.traits(), observer));
  const auto sink = [self = self.get()](const Piece& piece) {
    self->Settle(piece, absl::OkStatus());
  };
  for (int i = 0; i < options.workers; ++i) {
    TD_ASSIGN_OR_RETURN(auto lane, backend.CreateLane(options.slot_bytes));
    Seat& seat = *self->seats_.emplace_back(std::make_unique<Seat>());
    seat.worker = std::make_unique<Worker>(std::move(lane), self->traits_, observer, sink);
    self->Release(seat);
    seat.thread = std::thread(&Scheduler::Run, self.get(), std::ref(seat));
  }
  return self;
}

Scheduler::~Scheduler() {
  Stop(absl::UnavailableError("the server is shutting down"));
  for (const auto& seat : seats_) seat->thread.join();
}

void Scheduler::Probe() { Submit(TrivialJob(std::make_shared<OneToken>())); }

absl::Status Scheduler::WarmUp() {
  for (const auto& seat : seats_) {
    const auto drawn = std::make_shared<OneToken>();
    TD_RETURN_IF_ERROR(seat->worker->Drain(OnlyPiece({TrivialJob(drawn), 0, 1})));
    if (drawn->token != 1) return absl::InternalError("warm-up drew a wrong token");
  }
  return absl::OkStatus();
}

bool Scheduler::CanFinish(uint64_t work, Clock::time_point deadline) {
  // The rest of the time is for the reply, and for jobs that come later.
  constexpr double kUsableShare = 0.6;
  if (deadline == Clock::time_point::max()) return true;
  const Clock::time_point now = Clock::now();
  double recent_work = 0;
  double recent_seconds = 0;
  for (const auto& seat : seats_) {
    recent_work += seat->worker->RecentWork(now);
    recent_seconds += seat->worker->RecentSeconds(now);
  }
  const std::chrono::duration<double> left = deadline - now;
  const double affordable =
      kUsableShare * left.count() * std::ssize(seats_) * recent_work / recent_seconds;
  const Lock lock(mutex_);
  // An estimate that rests on little work is mostly fixed costs.
  if (jobs_.empty() || left.count() <= 0 || recent_work < traits_.batch_work ||
      work * (jobs_.size() + 1.0) <= affordable)
    return true;
  uint64_t shared = work;
  for (const auto& job : jobs_) shared += std::min(work, job->parts() * job->work_per_part());
  return shared <= affordable || shared < work + work / 2;
}

void Scheduler::Submit(std::shared_ptr<Job> job) {
  const Batch& batch = job->batch();
  const int64_t parts = job->parts();
  const size_t bytes = Slot::BytesPerOutput(batch, traits_.gpu);
  const size_t room = Slot::Capacity(options_.slot_bytes);
  if (bytes > room) {
    return job->Abort(absl::ResourceExhaustedError(
        absl::StrCat("one output needs ", bytes + options_.slot_bytes - room,
                     " bytes of staging, but --slot_bytes is ", options_.slot_bytes)));
  }
  const bool staged =
      !traits_.gpu || batch.logits.place == Place::kHost || batch.logits.place == Place::kCord;
  const uint64_t turn_work = traits_.piece_work * (staged ? 1 : kUnstagedDiscount);
  const auto per_turn =
      static_cast<int64_t>(job->in_rounds() ? 0 : turn_work / job->work_per_part());
  // On the CPU a batch spreads over the workers, as far as a piece is worth a wake-up.
  const int64_t share = traits_.gpu ? parts
                                    : std::max<int64_t>(CeilDiv(parts, std::ssize(seats_)),
                                                        kWorkPerWakeUp / job->work_per_part());
  const int64_t per_piece =
      std::max<int64_t>(std::min({per_turn, share, static_cast<int64_t>(room / bytes)}), 1);
  absl::Status refusal = job->Interest(Clock::now());

  Lock lock(mutex_);
  refusal.Update(stopped_);
  if (!refusal.ok()) {
    lock.Unlock();
    return job->Abort(refusal);
  }
  jobs_.insert(job);
  // A job of more pieces than workers gains nothing from this thread, which has calls to read.
  if (per_turn == 0 || idle_.size() < seats_.size() || parts > per_piece * std::ssize(seats_)) {
    queue_.Push({std::move(job), bytes, per_piece});
    return WakeOneIfNeeded();
  }
  Seat& seat = *idle_.back();
  idle_.pop_back();
  if (parts > per_piece)
    queue_.Push(
        {.job = job, .bytes_per_part = bytes, .parts_per_turn = per_piece, .next_part = per_piece});
  // Woken under the mutex, they would at once go to sleep on it.
  std::vector<Seat*> called;
  for (int64_t left = parts - per_piece; left > 0 && !idle_.empty(); left -= per_piece)
    called.push_back(&CallOne());
  lock.Unlock();
  for (Seat* each : called) each->wake.notify_one();
  observer_.OnDequeued(0);
  Drain(seat, OnlyPiece({job, 0, std::min(parts, per_piece)}));
}

Scheduler::Seat& Scheduler::CallOne() {
  Seat& seat = *idle_.back();
  idle_.pop_back();
  ++waking_;
  seat.woken = true;
  return seat;
}

void Scheduler::WakeOneIfNeeded() {
  if (waking_ == 0 && !idle_.empty() && !queue_.empty()) CallOne().wake.notify_one();
}

void Scheduler::Release(Seat& seat) {
  const Lock lock(mutex_);
  idle_.push_back(&seat);
  WakeOneIfNeeded();
}

void Scheduler::Drain(Seat& seat, const Worker::Source& source) {
  if (const absl::Status status = seat.worker->Drain(source); !status.ok()) {
    return Stop(absl::UnavailableError(absl::StrCat("a worker failed: ", status.message())));
  }
  Release(seat);
}

void Scheduler::Run(Seat& seat) {
  const Worker::Source source = [this](Load room) { return Claim(room); };
  while (true) {
    {
      Lock lock(mutex_);
      while (!seat.woken && stopped_.ok()) seat.wake.wait(lock);
      if (!stopped_.ok()) return;
      seat.woken = false;
      --waking_;
    }
    Drain(seat, source);
  }
}

std::optional<Piece> Scheduler::Claim(Load room) {
  while (true) {
    Lock lock(mutex_);
    std::optional<FairQueue::Turn> turn = stopped_.ok() ? queue_.Pop(room) : std::nullopt;
    WakeOneIfNeeded();
    lock.Unlock();
    if (!turn) return std::nullopt;
    if (!turn->dropped.ok()) {
      Settle(turn->piece, turn->dropped);
      continue;
    }
    if (turn->piece.first == 0) {
      observer_.OnDequeued(std::chrono::duration<double>(Clock::now() - turn->queued_at).count());
    }
    return std::move(turn->piece);
  }
}

void Scheduler::Settle(const Piece& piece, const absl::Status& status) {
  if (!piece.job->Settle(piece.count, status)) return;
  const Lock lock(mutex_);
  jobs_.erase(piece.job);
}

absl::Status Scheduler::CheckHealth() {
  for (const auto& seat : seats_) {
    if (seat->worker->StepAge(Clock::now()) > options_.stall_timeout) {
      Stop(absl::UnavailableError("a worker is stuck: its batch outlasted --stall_timeout"));
    }
  }
  const Lock lock(mutex_);
  return stopped_;
}

void Scheduler::Stop(const absl::Status& status) {
  Lock lock(mutex_);
  stopped_.Update(status);
  const auto jobs = std::exchange(jobs_, {});
  for (const auto& seat : seats_) seat->wake.notify_one();
  lock.Unlock();
  for (const auto& job : jobs) job->Abort(status);
}

}  // namespace tokendraw
