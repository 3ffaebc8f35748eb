#include "kernels/cuda/describe.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "kernels/controls.h"
#include "kernels/validate.h"

namespace tokendraw::cuda {
namespace {

constexpr uint32_t kKnownFlags = 2 * TOKENDRAW_STREAM_WORKSPACE - 1;

size_t Aligned(size_t bytes) { return CeilDiv<size_t>(bytes, 8) * 8; }

int64_t Outputs(const tokendraw_batch& batch) {
  return batch.indices ? batch.num_indices : batch.rows;
}

int64_t Stride(const tokendraw_batch& batch) {
  return batch.row_stride == 0 ? batch.vocab : batch.row_stride;
}

ControlLists ListsOf(const tokendraw_controls& controls) {
  const auto ids = [](const tokendraw_ids& list) { return std::span(list.ids, list.count); };
  return {ids(controls.biased),        {controls.biases, controls.biased.count},
          ids(controls.allowed),       ids(controls.banned),
          ids(controls.prompt),        ids(controls.output),
          controls.repetition_penalty, controls.frequency_penalty,
          controls.presence_penalty};
}

size_t HostParamsBytes(const tokendraw_batch& batch) {
  const bool staged = !(batch.flags & TOKENDRAW_DEVICE_PARAMS) && batch.num_params > 1;
  return staged ? batch.num_params * sizeof(Params) : 0;
}

size_t IndexBytes(const tokendraw_batch& batch) {
  return batch.flags & TOKENDRAW_INT64_INDICES ? 8 : 4;
}

size_t HostIndicesBytes(const tokendraw_batch& batch) {
  const bool staged = batch.indices && !(batch.flags & TOKENDRAW_DEVICE_INDICES);
  return staged ? batch.num_indices * IndexBytes(batch) : 0;
}

// A misaligned access would end the caller's CUDA context.
absl::Status ValidatePointer(const char* field, const void* pointer, size_t alignment,
                             bool needed) {
  if (!pointer && needed) return BadField(field, "NULL", "set");
  if (reinterpret_cast<uintptr_t>(pointer) % alignment == 0) return absl::OkStatus();
  return BadField(field, "misaligned", "a multiple of ", alignment);
}

absl::Status ValidateOneOrEach(const char* field, int64_t count, int64_t outputs) {
  if (count == 1 || count == outputs) return absl::OkStatus();
  return BadField(field, count, "1 or the number of outputs, ", outputs);
}

absl::Status ValidateRows(const tokendraw_batch& batch) {
  if (batch.flags & ~kKnownFlags) return BadField("flags", batch.flags, "bits of tokendraw.h");
  TD_RETURN_IF_ERROR(
      ValidateRange("dtype", batch.dtype, TOKENDRAW_DTYPE_F32, TOKENDRAW_DTYPE_BF16));
  TD_RETURN_IF_ERROR(ValidateRange("rows", batch.rows, 1, kMaxOutputs));
  TD_RETURN_IF_ERROR(ValidateRange("vocab", batch.vocab, 1, kMaxVocab));
  TD_RETURN_IF_ERROR(ValidateRange("row_stride", Stride(batch), batch.vocab, int64_t{1} << 40));
  TD_RETURN_IF_ERROR(
      ValidatePointer("indices", batch.indices, IndexBytes(batch), batch.num_indices != 0));
  TD_RETURN_IF_ERROR(ValidateRange("num_indices", Outputs(batch), 1, kMaxOutputs));
  if (HostIndicesBytes(batch) == 0) return absl::OkStatus();
  const auto check = [&](const auto* indices) {
    return ValidateIndices("indices", std::span(indices, batch.num_indices), batch.rows);
  };
  return IndexBytes(batch) == 8 ? check(static_cast<const int64_t*>(batch.indices))
                                : check(static_cast<const int32_t*>(batch.indices));
}

absl::Status ValidateSettings(const tokendraw_batch& batch) {
  const bool probabilities = batch.flags & TOKENDRAW_PROBABILITIES;
  TD_RETURN_IF_ERROR(ValidatePointer("params", batch.params, alignof(Params), true));
  TD_RETURN_IF_ERROR(ValidateOneOrEach("num_params", batch.num_params, Outputs(batch)));
  for (int64_t i = 0; !(batch.flags & TOKENDRAW_DEVICE_PARAMS) && i < batch.num_params; ++i) {
    const auto status = ValidateParams(std::bit_cast<Params>(batch.params[i]), probabilities);
    if (!status.ok()) return Prefixed(absl::StrCat("params[", i, "]."), status);
  }
  if (batch.num_controls != 0) {
    TD_RETURN_IF_ERROR(ValidatePointer("controls", batch.controls, 1, true));
    TD_RETURN_IF_ERROR(ValidateOneOrEach("num_controls", batch.num_controls, Outputs(batch)));
  }
  for (int64_t i = 0; i < batch.num_controls; ++i) {
    const tokendraw_controls& given = batch.controls[i];
    for (const tokendraw_ids& list :
         {given.biased, given.allowed, given.banned, given.prompt, given.output}) {
      TD_RETURN_IF_ERROR(ValidatePointer("a list's ids in controls", list.ids, 4, list.count > 0));
    }
    TD_RETURN_IF_ERROR(
        ValidatePointer("biases in controls", given.biases, 4, given.biased.count > 0));
    const auto status =
        ValidateControls(ListsOf(given), static_cast<int32_t>(batch.vocab), probabilities);
    if (!status.ok()) return Prefixed(absl::StrCat("controls[", i, "]."), status);
  }
  if (!batch.mask) return absl::OkStatus();
  TD_RETURN_IF_ERROR(ValidateRange("mask_words", batch.mask_words, 1, INT32_MAX));
  return ValidateOneOrEach("mask_rows", batch.mask_rows, Outputs(batch));
}

absl::Status ValidateResults(const tokendraw_batch& batch) {
  TD_RETURN_IF_ERROR(ValidateRange("num_samples", batch.num_samples, 0, kMaxSamples));
  TD_RETURN_IF_ERROR(ValidateRange("max_kept", batch.max_kept, 0, INT32_MAX));
  TD_RETURN_IF_ERROR(ValidateRange("top_n", batch.top_n, 0, batch.vocab));
  TD_RETURN_IF_ERROR(ValidateRange("num_requested", batch.num_requested, 0, kMaxVocab));
  const bool scores = batch.sampled_logprobs || batch.ranks || batch.top_n || batch.num_requested;
  TD_RETURN_IF_ERROR(
      ValidateRange("logprob_kind", batch.logprob_kind, scores, TOKENDRAW_LOGPROB_DRAWN));
  for (const DeviceArgument& array : DeviceArguments(batch)) {
    TD_RETURN_IF_ERROR(ValidatePointer(array.field, array.pointer, array.alignment, array.needed));
  }
  return absl::OkStatus();
}

Results ResultsOf(const tokendraw_batch& batch) {
  return {.tokens = batch.tokens,
          .reason = reinterpret_cast<Reason*>(batch.reasons),
          .probs = batch.probs,
          .kept_count = batch.kept_counts,
          .kept_cutoff = batch.kept_cutoffs,
          .kept_ids = batch.kept_ids,
          .kept_probs = batch.kept_probs,
          .sampled_logprobs = batch.sampled_logprobs,
          .ranks = batch.ranks,
          .top_ids = batch.top_ids,
          .top_logprobs = batch.top_logprobs,
          .requested_ids = batch.requested_ids,
          .requested_logprobs = batch.requested_logprobs,
          .num_samples = std::max(static_cast<int32_t>(batch.num_samples), 1),
          .max_kept = static_cast<int32_t>(batch.max_kept),
          .logprob_kind = static_cast<LogprobKind>(batch.logprob_kind),
          .top_n = static_cast<int32_t>(batch.top_n),
          .num_requested = static_cast<int32_t>(batch.num_requested)};
}

}  // namespace

std::array<DeviceArgument, 18> DeviceArguments(const tokendraw_batch& batch) {
  return {{{"logits", batch.logits, true,
            static_cast<size_t>(ElementBytes(static_cast<Dtype>(batch.dtype)))},
           {"params", batch.flags & TOKENDRAW_DEVICE_PARAMS ? batch.params : nullptr},
           {"indices", batch.flags & TOKENDRAW_DEVICE_INDICES ? batch.indices : nullptr},
           {"mask", batch.mask, batch.mask_words != 0},
           {"tokens", batch.tokens, true},
           {"reasons", batch.reasons},
           {"probs", batch.probs},
           {"kept_counts", batch.kept_counts},
           {"kept_cutoffs", batch.kept_cutoffs},
           {"kept_ids", batch.kept_ids},
           {"kept_probs", batch.kept_probs},
           {"sampled_logprobs", batch.sampled_logprobs},
           {"ranks", batch.ranks},
           {"top_ids", batch.top_ids, batch.top_n > 0},
           {"top_logprobs", batch.top_logprobs, batch.top_n > 0},
           {"requested_ids", batch.requested_ids, batch.num_requested > 0},
           {"requested_logprobs", batch.requested_logprobs, batch.num_requested > 0},
           {"workspace", batch.workspace, false, 16}}};
}

absl::Status ValidateBatch(const tokendraw_batch& batch) {
  TD_RETURN_IF_ERROR(ValidateRows(batch));
  TD_RETURN_IF_ERROR(ValidateSettings(batch));
  return ValidateResults(batch);
}

BatchShape ShapeOf(const tokendraw_batch& batch) {
  return {Outputs(batch), batch.vocab * ElementBytes(static_cast<Dtype>(batch.dtype))};
}

size_t StagedBytes(const tokendraw_batch& batch) {
  size_t bytes = HostParamsBytes(batch) + Aligned(HostIndicesBytes(batch));
  for (const tokendraw_controls& controls : std::span(batch.controls, batch.num_controls)) {
    bytes += sizeof(Controls) +
             Aligned(PackedBytes(ListsOf(controls), static_cast<int32_t>(batch.vocab)));
  }
  return bytes;
}

size_t MaxStagedBytes(const tokendraw_options& options) {
  constexpr size_t kRounding = sizeof(ControlWord) + 8;
  constexpr size_t kPerOutput = sizeof(Params) + sizeof(int64_t) + sizeof(Controls) + kRounding;
  return options.max_outputs * kPerOutput + options.max_control_bytes;
}

Work DescribeWork(const tokendraw_batch& batch, std::byte* host, const std::byte* device) {
  size_t used = 0;
  const auto take = [&](size_t bytes) { return std::exchange(used, used + Aligned(bytes)); };
  const auto stage = [&](const void* array, size_t bytes) -> const void* {
    if (bytes == 0) return array;
    const size_t offset = take(bytes);
    std::memcpy(host + offset, array, bytes);
    return device + offset;
  };
  const auto vocab = static_cast<int32_t>(batch.vocab);
  const auto dtype = static_cast<Dtype>(batch.dtype);
  Work work{.rows = batch.rows,
            .stride_bytes = Stride(batch) * ElementBytes(dtype),
            .indices = stage(batch.indices, HostIndicesBytes(batch)),
            .int64_indices = IndexBytes(batch) == 8,
            .params_step = batch.num_params > 1,
            .controls_step = batch.num_controls > 1,
            .mask_step = batch.mask && batch.mask_rows > 1 ? batch.mask_words : 0};
  work.first = {
      .row = {batch.logits, vocab, dtype, (batch.flags & TOKENDRAW_PROBABILITIES) != 0},
      .controls = {.mask = batch.mask, .mask_words = static_cast<int32_t>(batch.mask_words)},
      .results = ResultsOf(batch)};
  if (batch.flags & TOKENDRAW_DEVICE_PARAMS || batch.num_params > 1) {
    work.params = static_cast<const Params*>(stage(batch.params, HostParamsBytes(batch)));
  } else {
    work.first.params = std::bit_cast<Params>(*batch.params);
  }
  if (batch.num_controls == 0) return work;

  const size_t table = take(batch.num_controls * sizeof(Controls));
  work.controls = reinterpret_cast<const Controls*>(device + table);
  for (int64_t i = 0; i < batch.num_controls; ++i) {
    const ControlLists lists = ListsOf(batch.controls[i]);
    const size_t offset = take(PackedBytes(lists, vocab));
    reinterpret_cast<Controls*>(host + table)[i] =
        PackControls(lists, vocab, host + offset, device + offset);
  }
  return work;
}

}  // namespace tokendraw::cuda
