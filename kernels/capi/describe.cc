#include "kernels/capi/describe.h"

#include <algorithm>
#include <span>

namespace tokendraw {
namespace {

constexpr uint32_t kKnownFlags = 2 * TOKENDRAW_STREAM_WORKSPACE - 1;

absl::Status Require(const char* field, const void* pointer, bool needed = true) {
  return pointer || !needed ? absl::OkStatus() : BadField(field, "NULL", "set");
}

Place PlaceOf(const tokendraw_batch& given, uint32_t device_flag) {
  return given.flags & device_flag ? Place::kDevice : Place::kHost;
}

// One member of each of `count` structs, of which `member` is the first's.
template <typename Struct>
Column MemberColumn(const void* member, Dtype dtype, int64_t count, Place place = Place::kHost) {
  return {member, sizeof(Struct), 1, dtype, place, count > 1};
}

// One value on the host travels in the batch itself, and needs no staging.
void SetParamColumn(Batch& batch, int index, const Column& column) {
  if (column.each || column.place == Place::kDevice) {
    batch.params[index] = column;
  } else {
    SetParam(batch.common, index, column[0][0]);
  }
}

absl::Status DescribeParams(const tokendraw_batch& given, Batch& batch) {
  TD_RETURN_IF_ERROR(Require("params", given.params));
  TD_RETURN_IF_ERROR(ValidateOneOrEach("num_params", given.num_params, batch.outputs));
#define TD_TAKE(name, dtype)                                                              \
  SetParamColumn(                                                                         \
      batch, TD_PARAM_INDEX(name),                                                        \
      MemberColumn<tokendraw_params>(&given.params->name, Dtype::dtype, given.num_params, \
                                     PlaceOf(given, TOKENDRAW_DEVICE_PARAMS)))
  TD_TAKE(temperature, kF64);
  TD_TAKE(top_p, kF64);
  TD_TAKE(min_p, kF64);
  TD_TAKE(top_k, kI64);
  TD_TAKE(seed, kU64);
  TD_TAKE(offset, kU64);
  TD_TAKE(stream, kU32);
  TD_TAKE(filter_order, kI32);
#undef TD_TAKE
  return absl::OkStatus();
}

absl::Status DescribeControls(const tokendraw_batch& given, DescribedCall& call) {
  Batch& batch = call.batch;
  const int64_t count = given.num_controls;
  TD_RETURN_IF_ERROR(Require("controls", given.controls));
  TD_RETURN_IF_ERROR(ValidateOneOrEach("num_controls", count, batch.outputs));
  const tokendraw_controls& first = *given.controls;
  const auto take_penalty = [&](int index, const float& penalty) {
    SetParamColumn(batch, index, MemberColumn<tokendraw_controls>(&penalty, Dtype::kF32, count));
  };
  take_penalty(TD_PARAM_INDEX(repetition_penalty), first.repetition_penalty);
  take_penalty(TD_PARAM_INDEX(frequency_penalty), first.frequency_penalty);
  take_penalty(TD_PARAM_INDEX(presence_penalty), first.presence_penalty);
  for (const tokendraw_controls& controls : std::span(given.controls, count)) {
    call.biases.push_back({controls.biases, controls.biased.count});
  }
  const auto list = [&](const tokendraw_ids& ids) {
    return Column::Ragged(&ids, count, Dtype::kI32, sizeof(tokendraw_controls));
  };
  batch.controls = {.logit_bias_ids = list(first.biased),
                    .logit_bias_values = Column::Ragged(call.biases.data(), count, Dtype::kF32),
                    .allowed_token_ids = list(first.allowed),
                    .banned_token_ids = list(first.banned),
                    .prompt_token_ids = list(first.prompt),
                    .output_token_ids = list(first.output)};
  return absl::OkStatus();
}

absl::Status DescribeResults(const tokendraw_batch& given, Batch& batch) {
  TD_RETURN_IF_ERROR(ValidateRange("num_requested", given.num_requested, 0, kMaxVocab));
  TD_RETURN_IF_ERROR(Require("requested_ids", given.requested_ids, given.num_requested > 0));
  if (given.num_requested > 0) {
    batch.logprob_token_ids = {given.requested_ids, 0, static_cast<int32_t>(given.num_requested),
                               Dtype::kI32, Place::kDevice};
  }
  batch.wanted = {.num_samples = given.num_samples == 0 ? 1 : given.num_samples,
                  .logprob_kind = static_cast<LogprobKind>(given.logprob_kind),
                  .max_kept = given.max_kept,
                  .top_n = given.top_n};
  const EachResult<const void*> arrays{
      given.tokens,       given.reasons,  given.probs,        given.kept_counts,
      given.kept_cutoffs, given.kept_ids, given.kept_probs,   given.sampled_logprobs,
      given.ranks,        given.top_ids,  given.top_logprobs, given.requested_logprobs};
  batch.wanted.kept =
      arrays.kept_counts || arrays.kept_cutoffs || arrays.kept_ids || arrays.kept_probs;
  batch.wanted.probs = arrays.probs != nullptr;
  const Results shapes = batch.Shapes();
  for (int i = 0; i < kNumResults; ++i) {
    batch.results[i] = Column::Dense(arrays[i], shapes[i].dtype, Place::kDevice, shapes[i].size);
  }
  TD_RETURN_IF_ERROR(Require("top_ids", given.top_ids, given.top_n > 0));
  TD_RETURN_IF_ERROR(Require("top_logprobs", given.top_logprobs, given.top_n > 0));
  TD_RETURN_IF_ERROR(
      Require("requested_logprobs", given.requested_logprobs, given.num_requested > 0));
  return Require("tokens", given.tokens);
}

}  // namespace

absl::Status Describe(const tokendraw_batch& given, DescribedCall& call) {
  Batch& batch = call.batch;
  if (given.flags & ~kKnownFlags) return BadField("flags", given.flags, "bits of tokendraw.h");
  TD_RETURN_IF_ERROR(DescribeLogits(
      given.logits, Place::kDevice,
      {given.dtype, given.rows, given.vocab, static_cast<uint64_t>(given.row_stride)}, batch));
  batch.probabilities = given.flags & TOKENDRAW_PROBABILITIES;
  TD_RETURN_IF_ERROR(Require("indices", given.indices, given.num_indices != 0));
  if (given.indices) {
    const Dtype dtype = given.flags & TOKENDRAW_INT64_INDICES ? Dtype::kI64 : Dtype::kI32;
    batch.indices = Column::Dense(given.indices, dtype, PlaceOf(given, TOKENDRAW_DEVICE_INDICES));
    batch.outputs = given.num_indices;
  }
  TD_RETURN_IF_ERROR(DescribeParams(given, batch));
  if (given.num_controls != 0) TD_RETURN_IF_ERROR(DescribeControls(given, call));
  TD_RETURN_IF_ERROR(Require("mask", given.mask, given.mask_words != 0));
  if (given.mask) {
    TD_RETURN_IF_ERROR(ValidateRange("mask_words", given.mask_words, 1, INT32_MAX));
    TD_RETURN_IF_ERROR(ValidateOneOrEach("mask_rows", given.mask_rows, batch.outputs));
    batch.mask = Column::Dense(given.mask, Dtype::kU32, Place::kDevice,
                               static_cast<int32_t>(given.mask_words));
    batch.mask.each = given.mask_rows > 1;
  }
  TD_RETURN_IF_ERROR(DescribeResults(given, batch));
  return Validate(batch);
}

tokendraw_batch AsArgmax(tokendraw_batch given) {
  static constexpr tokendraw_params kGreedy{};
  given.params = &kGreedy;
  given.num_params = 1;
  given.flags &= ~TOKENDRAW_DEVICE_PARAMS;
  return given;
}

}  // namespace tokendraw
