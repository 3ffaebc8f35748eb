#include "server/engine/admission.h"

#include <algorithm>

namespace tokendraw {
namespace {

// Whether one budget lets a share grow from `held` to `wanted`.
bool Fits(uint64_t held, uint64_t wanted, uint64_t of_caller, uint64_t total, uint64_t limit) {
  if (wanted <= held) return true;
  const uint64_t growth = wanted - held;
  const bool small = wanted <= limit / Admission::kSmallShare;
  const uint64_t caller_limit = limit / 2 + (small ? limit / 8 : 0);
  return of_caller + growth <= caller_limit && total + growth <= (small ? limit : limit / 4 * 3);
}

}  // namespace

std::optional<Refusal> Admission::Ticket::Resize(Load load) {
  const Load& limit = admission_.limit_;
  const auto counted = [&](Load whole) {
    return Load{std::min(whole.bytes, limit.bytes / 2), std::min(whole.work, limit.work / 2)};
  };
  const Load before = counted(held_);
  const Load after = counted(load);
  const Lock lock(admission_.mutex_);
  Load& total = admission_.total_;
  Load& caller = admission_.by_caller_[caller_];
  std::optional<Refusal> refusal;
  if (!Fits(before.bytes, after.bytes, caller.bytes, total.bytes, limit.bytes)) {
    refusal = Refusal::kBytes;
  } else if (!Fits(before.work, after.work, caller.work, total.work, limit.work)) {
    refusal = Refusal::kWork;
  } else {
    for (Load* sum : {&total, &caller}) {
      sum->bytes += after.bytes - before.bytes;
      sum->work += after.work - before.work;
    }
    admission_.true_bytes_ += load.bytes - held_.bytes;
    held_ = load;
  }
  if (caller.bytes == 0 && caller.work == 0) admission_.by_caller_.erase(caller_);
  return refusal;
}

void Admission::Ticket::Shrink(Load load) {
  (void)Resize({std::min(load.bytes, held_.bytes), std::min(load.work, held_.work)});
}

Load Admission::pending() const {
  const Lock lock(mutex_);
  return total_;
}

uint64_t Admission::true_bytes() const {
  const Lock lock(mutex_);
  return true_bytes_;
}

}  // namespace tokendraw
