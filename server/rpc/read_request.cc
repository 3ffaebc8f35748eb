#include "server/rpc/read_request.h"

#include <algorithm>

#include "absl/numeric/int128.h"
#include "absl/random/random.h"
#include "kernels/validate.h"

namespace tokendraw {
namespace {

template <typename T>
std::span<const T> SpanOf(const google::protobuf::RepeatedField<T>& field) {
  return {field.data(), static_cast<size_t>(field.size())};
}

absl::StatusOr<Dtype> ReadDtype(const v1::Logits& logits) {
  const v1::Dtype dtype = logits.dtype();
  const std::string name = v1::Dtype_IsValid(dtype) ? v1::Dtype_Name(dtype) : absl::StrCat(dtype);
  if (dtype == v1::DTYPE_F64) {
    return BadField("logits.dtype", name,
                    "DTYPE_F32, DTYPE_F16 or DTYPE_BF16: narrowing float64 would invent ties");
  }
  if (!logits.values().empty()) {
    if (dtype == v1::DTYPE_UNSPECIFIED || dtype == v1::DTYPE_F32) return Dtype::kF32;
    return BadField("logits.dtype", name, "DTYPE_F32 or unset with `values`");
  }
  if (dtype < v1::DTYPE_F32 || dtype > v1::DTYPE_BF16) {
    return BadField("logits.dtype", name, "DTYPE_F32, DTYPE_F16 or DTYPE_BF16");
  }
  return static_cast<Dtype>(dtype);
}

// `given` units hold the rows, with or without the last row's padding.
absl::Status CheckSize(const char* field, uint64_t given, size_t unit, const Logits& logits) {
  const absl::uint128 padded = absl::uint128(logits.rows) * logits.stride_bytes / unit;
  const absl::uint128 least = padded - (logits.stride_bytes - logits.RowBytes()) / unit;
  if (given >= least && given <= padded) return absl::OkStatus();
  return BadField(field, given, least, least == padded ? "" : absl::StrCat(" to ", padded), " for ",
                  logits.rows, " rows of ", logits.shape.vocab);
}

absl::Status ReadShared(const v1::SharedRange& shared, const RequestLimits& limits,
                        const FindRegion& find_region, RequestStorage& storage, Logits& logits) {
  TD_ASSIGN_OR_RETURN(storage.region, find_region(shared.buffer_id()));
  const absl::uint128 extent =
      absl::uint128(logits.rows - 1) * logits.stride_bytes + logits.RowBytes();
  TD_ASSIGN_OR_RETURN(
      const auto range,
      storage.region->Range(shared.offset(),
                            static_cast<uint64_t>(std::min(extent, absl::uint128(UINT64_MAX))),
                            ElementBytes(logits.shape.dtype)));
  if (logits.rows * logits.RowBytes() > limits.max_request_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("logits.shared names ", logits.rows * logits.RowBytes(),
                     " bytes, but max_request_bytes is ", limits.max_request_bytes));
  }
  logits.bytes.Append(range);
  logits.transport = storage.region->on_device() ? Transport::kCudaIpc : Transport::kSharedMemory;
  return absl::OkStatus();
}

absl::StatusOr<Logits> ReadLogits(const v1::Logits& message, const RequestLimits& limits,
                                  const FindRegion& find_region, RequestStorage& storage) {
  const int sources = !message.values().empty() + !message.data().empty() + message.has_shared();
  if (sources != 1) {
    return BadField("logits", sources == 0 ? "empty" : "given more than once",
                    "in exactly one of `values`, `data` and `shared`");
  }
  const bool shapeless = !message.values().empty() && message.rows() <= 1 && message.vocab() == 0;
  const int64_t vocab = shapeless ? message.values_size() : int64_t{message.vocab()};
  const bool one_row = message.rows() == 0 && message.values_size() == vocab;
  Logits logits{.rows = one_row ? 1 : message.rows()};
  TD_ASSIGN_OR_RETURN(const Dtype dtype, ReadDtype(message));
  TD_RETURN_IF_ERROR(ValidateRange("logits.vocab", vocab, 1, kMaxVocab));
  TD_RETURN_IF_ERROR(ValidateRange("logits.rows", logits.rows, 1, INT32_MAX));
  const uint64_t stride = message.row_stride() == 0 ? vocab : message.row_stride();
  TD_RETURN_IF_ERROR(ValidateRange("logits.row_stride", stride, vocab, int64_t{1} << 40));
  logits.shape = {nullptr, static_cast<int32_t>(vocab), dtype, message.probabilities()};
  logits.stride_bytes = stride * ElementBytes(dtype);

  if (message.has_shared()) {
    TD_RETURN_IF_ERROR(ReadShared(message.shared(), limits, find_region, storage, logits));
  } else if (message.values().empty()) {
    TD_RETURN_IF_ERROR(CheckSize("the size of logits.data", message.data().size(), 1, logits));
    for (const std::string_view chunk : message.data().Chunks()) {
      logits.bytes.Append(std::as_bytes(std::span(chunk)));
    }
  } else {
    TD_RETURN_IF_ERROR(CheckSize("the number of logits.values", message.values_size(), 4, logits));
    logits.bytes.Append(std::as_bytes(SpanOf(message.values())));
  }
  return logits;
}

uint64_t FreshSeed() {
  thread_local absl::BitGen generator;
  return absl::Uniform<uint64_t>(generator);
}

// `storage` has reserved room for every bias, so the spans stay valid.
absl::StatusOr<OutputSettings> ReadSettings(const v1::Params& message, const Row& shape,
                                            RequestStorage& storage) {
  const size_t first_bias = storage.biased.size();
  for (const auto& [id, bias] : message.logit_bias()) {
    storage.biased.push_back(id);
    storage.biases.push_back(bias);
  }
  const OutputSettings settings{
      .params = {.temperature = message.has_temperature() ? message.temperature() : 1,
                 .top_p = message.has_top_p() ? message.top_p() : 1,
                 .min_p = message.min_p(),
                 .top_k = message.top_k(),
                 .seed = message.has_seed() ? message.seed() : FreshSeed(),
                 .offset = message.offset(),
                 .stream = message.stream(),
                 .filter_order = static_cast<FilterOrder>(message.filter_order())},
      .controls = {
          .biased = std::span(storage.biased).subspan(first_bias),
          .biases = std::span(storage.biases).subspan(first_bias),
          .allowed = SpanOf(message.allowed_token_ids()),
          .banned = SpanOf(message.banned_token_ids()),
          .prompt = SpanOf(message.prompt_token_ids()),
          .output = SpanOf(message.output_token_ids()),
          .repetition_penalty = message.has_repetition_penalty() ? message.repetition_penalty() : 1,
          .frequency_penalty = message.frequency_penalty(),
          .presence_penalty = message.presence_penalty()}};
  TD_RETURN_IF_ERROR(ValidateParams(settings.params, shape.probabilities));
  TD_RETURN_IF_ERROR(ValidateControls(settings.controls, shape.vocab, shape.probabilities));
  return settings;
}

absl::Status ReadAllSettings(const v1::SampleRequest& message, RequestStorage& storage,
                             Request& request) {
  const int entries = message.params_size();
  if (entries > 1 && entries != request.outputs) {
    return BadField("the number of params", entries, "0, 1 or one for each of the ",
                    request.outputs, " outputs");
  }
  size_t biases = 0;
  for (const v1::Params& params : message.params()) biases += params.logit_bias().size();
  storage.biased.reserve(biases);
  storage.biases.reserve(biases);
  for (int i = 0; i < std::max(entries, 1); ++i) {
    const v1::Params& params = entries > 0 ? message.params(i) : v1::Params::default_instance();
    const auto settings = ReadSettings(params, request.logits.shape, storage);
    if (!settings.ok()) return Prefixed(absl::StrCat("params[", i, "]."), settings.status());
    request.settings.push_back(*settings);
  }
  return absl::OkStatus();
}

absl::Status ReadMask(const v1::TokenMask& mask, Request& request) {
  const int64_t rows = mask.rows() == 0 ? request.outputs : mask.rows();
  if (rows != 1 && rows != request.outputs) {
    return BadField("mask.rows", rows, "1 or the number of outputs, ", request.outputs);
  }
  if (mask.data().empty() || mask.data().size() % (4 * rows) != 0) {
    return BadField("the size of mask.data", mask.data().size(),
                    "whole 32-bit words, at least one, for each of its ", rows, " rows");
  }
  request.masks = std::as_bytes(std::span(mask.data()));
  request.mask_bytes = mask.data().size() / rows;
  return absl::OkStatus();
}

absl::StatusOr<Wanted> ReadWanted(const v1::SampleRequest& message, int32_t vocab) {
  TD_RETURN_IF_ERROR(ValidateRange("num_samples", message.num_samples(), 0, kMaxSamples));
  const v1::Output& output = message.output();
  const auto clamped = [vocab](int64_t count) {
    return static_cast<int32_t>(std::min<int64_t>(count, vocab));
  };
  Wanted wanted{.num_samples = std::max(static_cast<int32_t>(message.num_samples()), 1),
                .kept = output.kept()};
  if (output.has_max_kept() && !output.kept()) {
    return BadField("output.max_kept", output.max_kept(), "unset without output.kept");
  }
  if (wanted.kept) wanted.max_kept = output.has_max_kept() ? clamped(output.max_kept()) : vocab;
  if (!output.has_logprobs()) return wanted;

  const v1::LogprobOptions& logprobs = output.logprobs();
  const int kind = logprobs.kind();
  TD_RETURN_IF_ERROR(ValidateRange("output.logprobs.kind", kind, 0, v1::LogprobKind_MAX));
  wanted.logprob_kind = kind == 0 ? LogprobKind::kRaw : static_cast<LogprobKind>(kind);
  wanted.top_n = clamped(logprobs.top_n());
  wanted.requested_ids = SpanOf(logprobs.token_ids());
  TD_RETURN_IF_ERROR(ValidateRange("the number of output.logprobs.token_ids",
                                   wanted.requested_ids.size(), 0, kMaxVocab));
  TD_RETURN_IF_ERROR(ValidateIndices("output.logprobs.token_ids", wanted.requested_ids, vocab));
  return wanted;
}

}  // namespace

uint64_t FixedReplyBytes(const Request& request) {
  // A failed output's tokens are -1, which takes ten bytes on the wire, and it has a message.
  constexpr uint64_t kPerOutput = 128;
  return request.outputs *
         (kPerOutput + request.wanted.FixedBytes() + 6 * request.wanted.num_samples);
}

absl::StatusOr<Request> ReadRequest(const v1::SampleRequest& message, const RequestLimits& limits,
                                    const FindRegion& find_region, RequestStorage& storage) {
  Request request{.indices = SpanOf(message.indices())};
  TD_ASSIGN_OR_RETURN(request.logits, ReadLogits(message.logits(), limits, find_region, storage));
  request.outputs = request.indices.empty() ? request.logits.rows : message.indices_size();
  TD_RETURN_IF_ERROR(
      ValidateRange(request.indices.empty() ? "logits.rows" : "the number of indices",
                    request.outputs, 1, RequestLimits::kMaxOutputs));
  TD_RETURN_IF_ERROR(ValidateIndices("indices", request.indices, request.logits.rows));
  TD_RETURN_IF_ERROR(ReadAllSettings(message, storage, request));
  if (message.has_mask()) TD_RETURN_IF_ERROR(ReadMask(message.mask(), request));
  TD_ASSIGN_OR_RETURN(request.wanted, ReadWanted(message, request.logits.shape.vocab));
  if (FixedReplyBytes(request) > limits.max_reply_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the reply could take ", FixedReplyBytes(request), " bytes, but max_reply_bytes is ",
        limits.max_reply_bytes, "; lower num_samples or top_n, or send fewer rows"));
  }
  return request;
}

}  // namespace tokendraw
