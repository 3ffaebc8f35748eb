#include "kernels/validate.h"

#include <cmath>

#include "kernels/arithmetic.h"

namespace tokendraw {
namespace {

absl::Status ValidateFraction(std::string_view field, double value) {
  return value >= 0 && value <= 1 ? absl::OkStatus() : BadField(field, value, "in [0, 1]");
}

absl::Status ValidatePenalty(std::string_view field, float value, float off, bool probabilities) {
  if (!std::isfinite(value)) return BadField(field, value, "finite");
  if (probabilities && value != off) return BadField(field, value, off, " for probabilities");
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateParams(const Params& params, bool probabilities) {
  if (!std::isfinite(params.temperature) || params.temperature < 0) {
    return BadField("temperature", params.temperature, "finite and at least 0");
  }
  if (probabilities && params.temperature != 0 && params.temperature != 1) {
    return BadField("temperature", params.temperature, "0 or 1 for probabilities");
  }
  TD_RETURN_IF_ERROR(ValidateFraction("top_p", params.top_p));
  TD_RETURN_IF_ERROR(ValidateFraction("min_p", params.min_p));
  if (params.top_k < -1) return BadField("top_k", params.top_k, "positive, or 0 or -1 for off");
  return ValidateRange("filter_order", static_cast<int>(params.filter_order), 0,
                       static_cast<int>(FilterOrder::kTemperatureLast));
}

absl::Status ValidateControls(const ControlLists& lists, int32_t vocab, bool probabilities) {
  if (probabilities && !lists.biased.empty()) {
    return BadField("logit_bias", "set", "empty for probabilities; use banned_token_ids");
  }
  for (size_t i = 0; i < lists.biased.size(); ++i) {
    TD_RETURN_IF_ERROR(ValidateRange("logit_bias key", lists.biased[i], 0, vocab - 1));
    if (!(lists.biases[i] < kInfinity)) {
      return BadField(absl::StrCat("logit_bias[", lists.biased[i], "]"), lists.biases[i],
                      "finite or -inf");
    }
  }
  TD_RETURN_IF_ERROR(ValidateIndices("allowed_token_ids", lists.allowed, vocab));
  TD_RETURN_IF_ERROR(ValidateIndices("banned_token_ids", lists.banned, vocab));
  TD_RETURN_IF_ERROR(ValidateIndices("prompt_token_ids", lists.prompt, vocab));
  TD_RETURN_IF_ERROR(ValidateIndices("output_token_ids", lists.output, vocab));
  if (lists.repetition_penalty <= 0) {
    return BadField("repetition_penalty", lists.repetition_penalty, "above 0");
  }
  TD_RETURN_IF_ERROR(
      ValidatePenalty("repetition_penalty", lists.repetition_penalty, 1, probabilities));
  TD_RETURN_IF_ERROR(
      ValidatePenalty("frequency_penalty", lists.frequency_penalty, 0, probabilities));
  return ValidatePenalty("presence_penalty", lists.presence_penalty, 0, probabilities);
}

}  // namespace tokendraw
