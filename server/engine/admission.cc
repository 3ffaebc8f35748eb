#include "server/engine/admission.h"

#include <algorithm>

namespace tokendraw {
namespace {

uint64_t IfLarge(uint64_t share, uint64_t limit) {
  return share > limit / Admission::kSmallShare ? share : 0;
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
  Holdings& holdings = admission_.by_caller_[caller_];
  Holdings own = holdings;
  Load total = admission_.total_;
  // Resizes the copies in one budget, and says whether they fit it.
  const auto fits = [&](uint64_t Load::* budget) {
    const uint64_t most = limit.*budget;
    const uint64_t large = IfLarge(after.*budget, most);
    total.*budget += after.*budget - before.*budget;
    own.all.*budget += after.*budget - before.*budget;
    own.large.*budget += large - IfLarge(before.*budget, most);
    const uint64_t reserved = large ? most / 4 : IfLarge(own.all.*budget, most) ? most / 8 : 0;
    return after.*budget <= before.*budget ||
           (own.large.*budget <= most / 2 && own.all.*budget <= most / 2 + most / 8 &&
            total.*budget <= most - reserved);
  };
  std::optional<Refusal> refusal;
  if (!fits(&Load::bytes)) {
    refusal = Refusal::kBytes;
  } else if (!fits(&Load::work)) {
    refusal = Refusal::kWork;
  } else {
    holdings = own;
    admission_.total_ = total;
    admission_.true_bytes_ += load.bytes - held_.bytes;
    held_ = load;
  }
  if (holdings.all.bytes == 0 && holdings.all.work == 0) admission_.by_caller_.erase(caller_);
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
