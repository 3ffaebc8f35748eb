#include "server/rpc/write_response.h"

namespace tokendraw {
namespace {

const char* Explain(Reason reason) {
  if (reason == Reason::kNanLogits) return "the row holds a NaN";
  if (reason == Reason::kInvalidProbability) return "a probability is negative or infinite";
  return "no token is possible: every one is masked, -inf or of probability 0";
}

template <typename From, typename To>
void Copy(const std::vector<From>& from, google::protobuf::RepeatedField<To>* to) {
  to->Assign(from.begin(), from.end());
}

void WriteDetails(const Wanted& wanted, const OutputDetails& from, v1::Details& details) {
  if (wanted.kept) {
    v1::Kept& kept = *details.mutable_kept();
    kept.set_count(from.kept_count);
    kept.set_cutoff(from.kept_cutoff);
    Copy(from.kept_ids, kept.mutable_token_ids());
    Copy(from.kept_probs, kept.mutable_probs());
  }
  if (wanted.Logprobs()) {
    v1::Logprobs& logprobs = *details.mutable_logprobs();
    Copy(from.sampled_logprobs, logprobs.mutable_sampled());
    Copy(from.ranks, logprobs.mutable_ranks());
    Copy(from.top_ids, logprobs.mutable_top_token_ids());
    Copy(from.top_logprobs, logprobs.mutable_top());
    Copy(from.requested_logprobs, logprobs.mutable_requested());
  }
}

}  // namespace

v1::SampleResponse WriteResponse(const Request& request, const Reply& reply, bool report_seeds) {
  v1::SampleResponse response;
  Copy(reply.tokens, response.mutable_token_ids());
  for (int64_t output = 0; output < request.outputs; ++output) {
    if (const Reason reason = reply.reasons[output]; reason != Reason::kNone) {
      v1::RowError& error = *response.add_errors();
      error.set_row(output);
      error.set_reason(static_cast<v1::Reason>(reason));
      error.set_message(Explain(reason));
    }
    if (reply.details.empty() && !report_seeds) continue;
    v1::Details& details = *response.add_details();
    if (!reply.details.empty()) WriteDetails(request.wanted, reply.details[output], details);
    if (report_seeds) {
      const Params params = request.ParamsOf(output);
      details.set_seed(params.seed);
      details.set_stream(params.stream);
    }
  }
  return response;
}

v1::Failure WriteFailure(const absl::Status& status) {
  v1::Failure failure;
  failure.set_code(status.raw_code());
  failure.set_message(status.message());
  if (absl::IsUnavailable(status)) failure.set_retry_after_ms(kPushbackMs);
  return failure;
}

}  // namespace tokendraw
