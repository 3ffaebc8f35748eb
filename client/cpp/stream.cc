#include "client/cpp/stream.h"

#include <algorithm>

#include "client/cpp/requests.h"
#include "client/cpp/wire.h"

namespace tokendraw {

using namespace internal;

// A small step, as on a shared buffer, is over in about the time that an idle core takes to wake.
constexpr size_t kSmallStepBytes = 64 << 10;
constexpr absl::Duration kSpin = absl::Milliseconds(1);

Stream::Stream(Client& client) : channels_(*client.channels_) {}

Stream::~Stream() {
  wire_.reset();
  while (!steps_.empty()) Forget(steps_.begin()->first);
}

void Stream::Forget(Step id) {
  Pending& step = steps_.at(id);
  // A reply shows that the logits have left.
  const std::future<void> returned =
      step.result && step.result->ok() ? std::future<void>() : std::move(step.returned);
  steps_.erase(id);
  if (returned.valid()) channels_.Await(returned);
}

Stream::Step Stream::Send(v1::SampleRequest request) {
  return Start(std::move(request), nullptr, absl::OkStatus());
}

Stream::Step Stream::Send(const LogitsView& logits, v1::SampleRequest request) {
  const absl::StatusOr<size_t> bytes = DescribeLogits(logits, *request.mutable_logits());
  std::future<void> returned;
  if (bytes.ok()) returned = Lend(logits.data, *bytes, *request.mutable_logits());
  const Step id = Start(std::move(request), nullptr, bytes.status());
  steps_.at(id).returned = std::move(returned);
  return id;
}

Stream::Step Stream::Send(SharedBuffer& buffer, const LogitsView& logits,
                          v1::SampleRequest request) {
  const absl::Status described = buffer.Describe(logits, *request.mutable_logits());
  return Start(std::move(request), &buffer, described);
}

Stream::Step Stream::Start(v1::SampleRequest request, SharedBuffer* buffer,
                           const absl::Status& described) {
  const Step id = next_step_++;
  Pending& step =
      steps_.emplace(id, Pending{{}, buffer, Attempts(channels_.options())}).first->second;
  ChooseSeeds(request);
  step.message.set_id(id);
  *step.message.mutable_request() = std::move(request);
  if (!described.ok()) step.result = described;
  if (step.message.ByteSizeLong() > INT32_MAX) {
    step.result = absl::ResourceExhaustedError("the request is too large for gRPC");
  }
  SendUnsent();
  return id;
}

absl::Status Stream::Prepare(Pending& step) {
  if (step.buffer) {
    TD_RETURN_IF_ERROR(step.buffer->Renew());
    step.message.mutable_request()->mutable_logits()->mutable_shared()->set_buffer_id(
        step.buffer->id_);
  }
  const int64_t left_ms = absl::ToInt64Milliseconds(step.attempts.deadline() - absl::Now());
  step.message.set_timeout_ms(std::clamp<int64_t>(left_ms, 1, UINT32_MAX));
  return absl::OkStatus();
}

void Stream::SendUnsent() {
  const Connection& connection = channels_[0];
  for (auto& [id, step] : steps_) {
    while (!step.sent && !step.result) {
      if (!wire_) {
        if (absl::Status status = step.attempts.AwaitConnection(*connection.channel);
            !status.ok()) {
          step.result = std::move(status);
          break;
        }
        wire_ = std::make_unique<Wire>(*connection.stub);
      }
      const absl::Status prepared = Prepare(step);
      step.sent = prepared.ok();
      step.sent ? wire_->Write(step.message) : RetryOrFail(step, prepared);
    }
  }
}

void Stream::RetryOrFail(Pending& step, const absl::Status& failure, absl::Duration pushback) {
  step.sent = false;
  if (absl::Status final = step.attempts.Retry(failure, *channels_[0].channel, pushback);
      !final.ok()) {
    step.result = std::move(final);
  }
}

void Stream::Accept(v1::SampleStreamResponse& reply) {
  const auto found = steps_.find(reply.id());
  if (found == steps_.end()) return;
  Pending& step = found->second;
  if (reply.has_response()) {
    step.result = std::move(*reply.mutable_response());
    return;
  }
  const v1::Failure& failure = reply.failure();
  absl::Status status(static_cast<absl::StatusCode>(failure.code()), failure.message());
  if (status.ok()) status = absl::InternalError("the server's reply is empty");
  // If the lease has ended too, the server was restarted. If not, it is another server's.
  if (step.buffer && absl::IsNotFound(status) &&
      (!step.buffer->Renew().ok() ||
       step.buffer->id_ != step.message.request().logits().shared().buffer_id())) {
    status = absl::UnavailableError(status.message());
  }
  RetryOrFail(step, status, absl::Milliseconds(failure.retry_after_ms()));
}

void Stream::CloseWire() {
  wire_.reset();
  for (auto& [id, step] : steps_) step.sent = false;
}

absl::StatusOr<v1::SampleResponse> Stream::Receive(Step id) {
  const auto found = steps_.find(id);
  if (found == steps_.end()) return BadField("step", id, "one that was sent and not yet received");
  Pending& step = found->second;
  while (!step.result) {
    SendUnsent();
    if (step.result) break;
    auto reply =
        wire_->Read(step.attempts.deadline(),
                    step.message.ByteSizeLong() < kSmallStepBytes ? kSpin : absl::ZeroDuration());
    if (reply.ok() && *reply) {
      Accept(**reply);
      continue;
    }
    CloseWire();
    const absl::Status failure =
        reply.ok() ? absl::DeadlineExceededError("no reply in time") : reply.status();
    // gRPC ends the whole stream over one message that is too large, which the largest must be.
    const auto size = [](const auto& entry) {
      return entry.second.result ? 0 : entry.second.message.ByteSizeLong();
    };
    RetryOrFail(absl::IsResourceExhausted(failure)
                    ? std::ranges::max_element(steps_, {}, size)->second
                    : step,
                failure);
  }
  auto result = *std::move(step.result);
  Forget(id);
  return result;
}

}  // namespace tokendraw
