// One output's work, as every backend takes it. Plain data, valid on the host and the device.
#ifndef KERNELS_TASK_H_
#define KERNELS_TASK_H_

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define TD_SHARED __host__ __device__ __forceinline__
#else
#define TD_SHARED inline
#endif

namespace tokendraw {

inline constexpr int32_t kMaxVocab = 1 << 20;
inline constexpr int32_t kMaxSamples = 1 << 14;
inline constexpr int32_t kMaxOutputs = 1 << 20;

// The enums' numbers are those of sampler.proto and tokendraw.h.
enum class Dtype : int32_t { kF32 = 1, kF16, kBf16 };
enum class FilterOrder : int32_t { kDefault, kTopKFirst, kJoint, kMinPFirst, kTemperatureLast };
enum class LogprobKind : int32_t { kNone, kRaw, kAdjusted, kTempered, kDrawn };
enum class Reason : int32_t {
  kNone,
  kNanLogits,
  kNoCandidates,
  kInvalidProbability,
  kInvalidIndex,
  kInvalidParams,
};

TD_SHARED constexpr int ElementBytes(Dtype dtype) { return dtype == Dtype::kF32 ? 4 : 2; }

template <typename T>
TD_SHARED constexpr T CeilDiv(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

// Laid out as tokendraw_params.
struct Params {
  double temperature = 1;
  double top_p = 1;
  double min_p = 0;
  int64_t top_k = 0;
  uint64_t seed = 0;
  uint64_t offset = 0;
  uint32_t stream = 0;
  FilterOrder filter_order = FilterOrder::kDefault;
};

// The controls of 32 tokens, a bit each. Edits are stored in id order, so a token's edit is
// `first_edit` plus the edited bits below its own.
struct ControlWord {
  uint32_t allowed;
  uint32_t edited;
  uint32_t first_edit;
};

struct Edit {
  static constexpr uint32_t kSeen = 1U << 31;

  float bias;
  uint32_t history;  // kSeen if in the prompt or the output, plus its count in the output
};

struct Controls {
  const uint32_t* mask = nullptr;  // a grammar's, as it came
  const ControlWord* words = nullptr;
  const Edit* edits = nullptr;
  int32_t mask_words = 0;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
};

// Where an output's results go; null asks for none. tokendraw.h explains each.
struct Results {
  int32_t* tokens = nullptr;
  Reason* reason = nullptr;
  float* probs = nullptr;

  int32_t* kept_count = nullptr;
  float* kept_cutoff = nullptr;
  int32_t* kept_ids = nullptr;
  float* kept_probs = nullptr;

  float* sampled_logprobs = nullptr;
  int32_t* ranks = nullptr;
  int32_t* top_ids = nullptr;
  float* top_logprobs = nullptr;
  const int32_t* requested_ids = nullptr;
  float* requested_logprobs = nullptr;

  int32_t num_samples = 1;
  int32_t max_kept = 0;
  LogprobKind logprob_kind = LogprobKind::kNone;
  int32_t top_n = 0;
  int32_t num_requested = 0;

  TD_SHARED bool WantsKeptSet() const {
    return kept_count || kept_cutoff || kept_ids || kept_probs;
  }

  // The results of a later output, where each pointer starts an array over all outputs.
  TD_SHARED Results OfOutput(int64_t output, int32_t vocab) const {
    Results moved = *this;
    const auto advance = [output](auto*& pointer, int64_t each) {
      if (pointer) pointer += output * each;
    };
    advance(moved.tokens, num_samples);
    advance(moved.reason, 1);
    advance(moved.probs, vocab);
    advance(moved.kept_count, 1);
    advance(moved.kept_cutoff, 1);
    advance(moved.kept_ids, max_kept);
    advance(moved.kept_probs, max_kept);
    advance(moved.sampled_logprobs, num_samples);
    advance(moved.ranks, num_samples);
    advance(moved.top_ids, top_n);
    advance(moved.top_logprobs, top_n);
    advance(moved.requested_logprobs, num_requested);
    return moved;
  }
};

// Aligned to its element only.
struct Row {
  const void* data = nullptr;
  int32_t vocab = 0;
  Dtype dtype = Dtype::kF32;
  bool probabilities = false;
};

struct Task {
  Row row;
  Controls controls;
  Params params;
  Results results;
};

}  // namespace tokendraw

#endif  // KERNELS_TASK_H_
