#include "server/frontends/messages/open_calls.h"

#include <utility>

namespace tokendraw {

std::optional<Refusal> OpenCalls::Add(std::shared_ptr<OpenCall> call) {
  const Lock lock(mutex_);
  std::optional<Refusal> refusal;
  if (accepted_ >= limit_) refusal = Refusal::kCalls;
  if (draining_) refusal = Refusal::kDraining;
  accepted_ += refusal ? 0 : 1;
  const OpenCall* key = call.get();
  calls_.emplace(key, Entry{std::move(call), !refusal});
  return refusal;
}

void OpenCalls::Remove(const OpenCall* call) {
  Lock lock(mutex_);
  const auto removed = calls_.extract(call);
  accepted_ -= removed.mapped().accepted ? 1 : 0;
  lock.Unlock();  // before the call is destroyed
}

bool OpenCalls::empty() const {
  const Lock lock(mutex_);
  return accepted_ == 0;
}

std::vector<std::shared_ptr<OpenCall>> OpenCalls::Accepted() const {
  std::vector<std::shared_ptr<OpenCall>> accepted;
  const Lock lock(mutex_);
  for (const auto& [key, entry] : calls_) {
    if (entry.accepted) accepted.push_back(entry.call);
  }
  return accepted;
}

void OpenCalls::Drain() {
  {
    const Lock lock(mutex_);
    draining_ = true;
  }
  for (const auto& call : Accepted()) call->Drain();
}

void OpenCalls::EndStalled() {
  for (const auto& call : Accepted()) call->EndIfStalled(Clock::now());
}

void OpenCalls::GiveWay(const Verdict& verdict) {
  for (const auto& call : Accepted()) call->GiveWay(verdict);
}

}  // namespace tokendraw
