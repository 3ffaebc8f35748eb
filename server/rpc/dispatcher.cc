#include "server/rpc/dispatcher.h"

#include <algorithm>
#include <utility>

#include "grpcpp/impl/proto_utils.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "kernels/validate.h"
#include "server/logging.h"
#include "server/rpc/read_request.h"
#include "server/rpc/survey.h"
#include "server/rpc/write_response.h"

namespace tokendraw {
namespace {

bool IsLocal(std::string_view peer) {
  static constexpr std::string_view kPrefixes[] = {"unix:", "unix-abstract:", "ipv4:127.",
                                                   "ipv6:%5B::1%5D:", "ipv6:[::1]:"};
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return peer.starts_with(prefix); });
}

// A message that lives for as long as its job, which may outlast the answer.
struct Parsed {
  v1::SampleStreamRequest step;
  RequestStorage storage;
};

template <typename Message>
absl::Status Parse(grpc::ByteBuffer& bytes, Message& message) {
  if (grpc::SerializationTraits<Message>::Deserialize(&bytes, &message).ok()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("the request is not a ", message.GetTypeName()));
}

}  // namespace

struct Dispatcher::Exchange {
  Origin origin;
  Ticket ticket;
  Answer answer;
  Clock::time_point received = Clock::now();
  uint64_t step_id = 0;
  bool admitted = false;
};

Dispatcher::Ticket Dispatcher::NewTicket(const Origin& origin) const {
  return std::make_shared<Admission::Ticket>(parts_.admission, origin.peer);
}

absl::Status Dispatcher::Refuse(Refusal refusal) const {
  static constexpr const char* kMessages[] = {
      "the server is overloaded (--max_calls); retry",
      "the server is overloaded (--max_pending_bytes); retry",
      "the server is overloaded (--max_pending_work); retry", "the server is shutting down; retry"};
  parts_.metrics.CountRefusal(refusal);
  return absl::UnavailableError(kMessages[static_cast<int>(refusal)]);
}

absl::Status Dispatcher::Admit(Admission::Ticket& ticket, Load load) const {
  const std::optional<Refusal> refusal = ticket.Resize(load);
  return refusal ? Refuse(*refusal) : absl::OkStatus();
}

absl::Status Dispatcher::AdmitAnnounced(Admission::Ticket& ticket, uint64_t bytes) const {
  if (bytes > parts_.limits.max_request_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat("the request has ", bytes,
                                                     " bytes, but max_request_bytes is ",
                                                     parts_.limits.max_request_bytes));
  }
  if (bytes > 0) return Admit(ticket, {bytes, bytes / sizeof(float)});
  return Admit(ticket, {.bytes = std::min<uint64_t>(1 << 20, parts_.admission.small().bytes)});
}

void Dispatcher::Record(const Origin& origin, const absl::Status& status) const {
  parts_.metrics.CountCall(origin.method, status.code());
  if (!status.ok()) LogThrottled("a call from ", origin.peer, " failed: ", status.ToString());
}

absl::StatusOr<std::shared_ptr<const Region>> Dispatcher::Find(const Origin& origin,
                                                               const std::string& id) const {
  if (!parts_.regions) {
    return BadField("logits.shared", "set", "unset: this server runs without --shared_socket");
  }
  if (!IsLocal(origin.peer)) {
    return absl::PermissionDeniedError(
        "logits.shared is served only over loopback and Unix sockets");
  }
  return parts_.regions->Find(id);
}

void Dispatcher::Finish(Exchange& exchange, absl::StatusOr<v1::SampleResponse> result) const {
  exchange.ticket->Shrink({.bytes = result.ok() ? result->ByteSizeLong() : 0});
  Record(exchange.origin, result.status());
  // Refusals are instant, and would make latency look its best under overload.
  if (exchange.admitted) {
    const std::chrono::duration<double> elapsed = Clock::now() - exchange.received;
    parts_.metrics.TimeCall(exchange.origin.method, elapsed.count());
  }
  if (result.ok()) {
    for (const v1::RowError& error : result->errors()) {
      parts_.metrics.CountRowError(static_cast<Reason>(error.reason()));
    }
  }
  exchange.answer(exchange.step_id, std::move(result));
}

absl::Status Dispatcher::Start(grpc::ByteBuffer& bytes,
                               const std::shared_ptr<Exchange>& exchange) const {
  const Origin& origin = exchange->origin;
  const bool is_step = origin.method == Method::kStream;
  const uint64_t wire_bytes = bytes.Length();
  const Survey survey = [&] {
    grpc::ProtoBufferReader reader(&bytes);
    return SurveyRequest(reader, is_step);
  }();
  exchange->step_id = survey.step_id;
  TD_RETURN_IF_ERROR(
      ValidateRange("the number of params", survey.params, 0, RequestLimits::kMaxOutputs));
  const uint64_t held_bytes = std::max(wire_bytes, survey.parsed_bytes);
  TD_RETURN_IF_ERROR(Admit(*exchange->ticket, {held_bytes, wire_bytes / sizeof(float)}));

  const auto parsed = std::make_shared<Parsed>();
  v1::SampleStreamRequest& step = parsed->step;
  TD_RETURN_IF_ERROR(is_step ? Parse(bytes, step) : Parse(bytes, *step.mutable_request()));
  const auto find = [&](const std::string& id) { return Find(origin, id); };
  TD_ASSIGN_OR_RETURN(Request request,
                      ReadRequest(step.request(), parts_.limits, find, parsed->storage));

  const uint64_t fixed_bytes = FixedReplyBytes(request);
  const uint64_t kept_room = parts_.limits.max_reply_bytes - fixed_bytes;
  const uint64_t kept_bytes = std::min(kept_room, request.outputs * request.wanted.KeptBytes());
  TD_RETURN_IF_ERROR(Admit(*exchange->ticket, {held_bytes + fixed_bytes + kept_bytes,
                                               request.outputs * request.WorkPerOutput()}));
  exchange->admitted = true;
  const Logits& logits = request.logits;
  parts_.metrics.CountLogits(logits.transport, logits.rows * logits.RowBytes());

  Job::Options options{origin.peer, origin.deadline, origin.cancelled, parsed, kept_room};
  if (step.timeout_ms() > 0) {
    const auto timeout = std::chrono::milliseconds(step.timeout_ms());
    options.deadline = std::min(options.deadline, exchange->received + timeout);
  }
  auto done = [this, exchange, seeds = step.request().output().seed()](const absl::Status& status,
                                                                       const Job& job) {
    if (!status.ok()) return Finish(*exchange, status);
    Finish(*exchange, WriteResponse(job.request(), job.reply(), seeds));
  };
  auto job = std::make_shared<Job>(std::move(request), std::move(options), std::move(done));
  if (const auto& region = parsed->storage.region) {
    parts_.write_waiter.SubmitWhenWritten(std::move(job), *region);
  } else {
    parts_.scheduler.Submit(std::move(job));
  }
  return absl::OkStatus();
}

void Dispatcher::Dispatch(const Origin& origin, grpc::ByteBuffer& bytes, const Ticket& ticket,
                          Answer answer) const {
  const auto exchange = std::make_shared<Exchange>(origin, ticket, std::move(answer));
  if (const absl::Status status = Start(bytes, exchange); !status.ok()) {
    bytes.Clear();
    Finish(*exchange, status);
  }
}

}  // namespace tokendraw
