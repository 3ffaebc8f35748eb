#include "kernels/capi/describe.h"

#include <algorithm>
#include <span>

#include "kernels/capi/columns.h"

namespace tokendraw {
namespace {

constexpr uint32_t kKnownFlags = 2 * TOKENDRAW_TIDY_RESULTS - 1;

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

absl::Status DescribeParams(const tokendraw_batch& given, Batch& batch) {
  TD_RETURN_IF_ERROR(Require("params", given.params));
  if (batch.slots && given.num_params > 1)
    batch.num_slots = std::min(batch.num_slots, given.num_params);
  TD_RETURN_IF_ERROR(
      ValidateOneOrEach("num_params", given.num_params, EntriesOf(batch, Role::kParam)));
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
  if (batch.slots && count > 1) batch.num_slots = std::min(batch.num_slots, count);
  TD_RETURN_IF_ERROR(ValidateOneOrEach("num_controls", count, EntriesOf(batch, Role::kControl)));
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
                  .tidy = (given.flags & TOKENDRAW_TIDY_RESULTS) != 0,
                  .max_kept = given.max_kept,
                  .top_n = given.top_n};
  const EachResult<const void*> arrays{
      given.tokens,       given.reasons,  given.probs,        given.kept_counts,
      given.kept_cutoffs, given.kept_ids, given.kept_probs,   given.sampled_logprobs,
      given.ranks,        given.top_ids,  given.top_logprobs, given.requested_logprobs};
  Wanted every = batch.wanted;
  every.kept = every.probs = true;
  const Results shapes = ShapeResults(every, batch.logits.width, batch.logprob_token_ids.width);
  for (int i = 0; i < kNumResults; ++i) {
    batch.results[i] = Column::Dense(arrays[i], shapes[i].dtype, Place::kDevice, shapes[i].size);
  }
  return absl::OkStatus();
}

// A result is wanted if it has room.
absl::Status InferWanted(Batch& batch) {
  const auto& results = batch.results;
  Wanted& wanted = batch.wanted;
  wanted.kept =
      results.kept_counts || results.kept_cutoffs || results.kept_ids || results.kept_probs;
  wanted.probs = !!results.probs;
  wanted.targets = results.target_logprobs || results.target_ranks;
  wanted.entropy = !!results.entropies;
  TD_RETURN_IF_ERROR(Require("target_ids", batch.target_ids.data, wanted.targets));
  TD_RETURN_IF_ERROR(Require("top_ids", results.top_ids.data, wanted.top_n > 0));
  TD_RETURN_IF_ERROR(Require("top_logprobs", results.top_logprobs.data, wanted.top_n > 0));
  TD_RETURN_IF_ERROR(
      Require("requested_logprobs", results.requested_logprobs.data, !!batch.logprob_token_ids));
  return Require("tokens", results.tokens.data);
}

}  // namespace

absl::Status Describe(const tokendraw_batch& given, bool argmax, DescribedCall& call) {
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
  TD_RETURN_IF_ERROR(Require("columns", given.columns, given.num_columns > 0));
  const std::span columns(given.columns, given.num_columns);
  TD_RETURN_IF_ERROR(DescribeCounts(columns, call.nodes, batch));
  if (!argmax && (given.params || columns.empty()))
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
  TD_RETURN_IF_ERROR(DescribeColumns(columns, batch));
  TD_RETURN_IF_ERROR(InferWanted(batch));
  if (argmax) {
    batch.common.temperature = 0;
    batch.params[TD_PARAM_INDEX(temperature)] = {};
  }
  return Validate(batch);
}

}  // namespace tokendraw
