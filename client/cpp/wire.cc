#include "client/cpp/wire.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "client/cpp/channels.h"

namespace tokendraw::internal {

Wire::Wire(v1::Sampler::Stub& stub)
    : call_(stub.AsyncSampleStream(&context_, &queue_, &starting_)) {}

Wire::~Wire() {
  unwritten_.clear();
  context_.TryCancel();
  while (!ended_ || writing_) Poll(absl::InfiniteFuture());
  queue_.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue_.Next(&tag, &ok);) {
  }
}

void Wire::Advance() {
  if (starting_ || finishing_ || ended_) return;
  if (broken_) {
    finishing_ = true;
    return call_->Finish(&status_, &finishing_);
  }
  if (!writing_ && !unwritten_.empty()) {
    writing_ = true;
    call_->Write(unwritten_.front(), &writing_);  // serialises at once
    unwritten_.pop_front();
  }
  if (!reading_) {
    reading_ = true;
    incoming_ = std::make_unique<v1::SampleStreamResponse>();
    call_->Read(incoming_.get(), &reading_);
  }
}

bool Wire::Poll(absl::Time deadline) {
  void* tag = nullptr;
  bool ok = false;
  if (queue_.AsyncNext(&tag, &ok, absl::ToChronoTime(deadline)) !=
      grpc::CompletionQueue::GOT_EVENT) {
    return false;
  }
  *static_cast<bool*>(tag) = false;
  if (tag == &reading_ && ok) replies_.push_back(std::move(incoming_));
  // After a failed write there may still be replies to read.
  if (!ok && tag != &writing_) broken_ = true;
  if (tag == &finishing_) ended_ = true;
  Advance();
  return true;
}

void Wire::Write(v1::SampleStreamRequest message) {
  unwritten_.push_back(std::move(message));
  Advance();
  // gRPC takes any time before the epoch for no deadline at all.
  while (!unwritten_.empty() && !ended_ && Poll(absl::UnixEpoch())) {
  }
}

absl::StatusOr<std::unique_ptr<v1::SampleStreamResponse>> Wire::Read(absl::Time deadline,
                                                                     absl::Duration spin) {
  const absl::Time spin_until = std::min(deadline, absl::Now() + spin);
  while (replies_.empty()) {
    if (ended_)
      return status_.ok() ? absl::UnavailableError("the stream ended") : FromGrpc(status_);
    if (absl::Now() < spin_until) {
      if (!Poll(absl::UnixEpoch())) std::this_thread::yield();
    } else if (!Poll(deadline)) {
      return nullptr;
    }
  }
  auto reply = std::move(replies_.front());
  replies_.pop_front();
  return reply;
}

}  // namespace tokendraw::internal
