// Top-k and top-p ask one question with two measures: going down from the maximum, at which value
// does the count, or the weight, reach a limit? Here are the measures, and the answer for a list.
#ifndef KERNELS_CUDA_PHASES_MEASURES_CUH_
#define KERNELS_CUDA_PHASES_MEASURES_CUH_

#include "kernels/cuda/row/candidates.cuh"

namespace tokendraw::cuda {

struct ByCount {
  using Amount = uint32_t;
  static constexpr bool kExact = true;

  TD_DEVICE uint64_t operator()(float value) const { return value > -kInfinity; }

  template <typename Visit>
  TD_DEVICE void ForEach(const Octet& octet, Visit visit) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) visit(i, uint32_t{octet.values[i] > -kInfinity});
  }
};

struct ByWeight : Weigher {
  using Amount = uint64_t;
  static constexpr bool kExact = false;  // a histogram of counts only approximates it

  template <typename Visit>
  TD_DEVICE void ForEach(const Octet& octet, Visit visit) const {
    octet.ForEachWeight(*this, visit);
  }
};

// Positions for Select, by falling value: how many floats lie between a value and the top.
struct Depths {
  // Four octaves, at one bf16 value a bin.
  static constexpr uint32_t kLikelySpan = (1U << 25) - 1;

  Key top;

  TD_DEVICE uint32_t Of(float value) const { return static_cast<uint32_t>(top) - ToKey(value); }
  TD_DEVICE float ValueAt(uint32_t depth) const {
    return FromKey(static_cast<Key>(static_cast<uint32_t>(top) - depth));
  }
};

// The highest listed value that reaches target_of(total) with those above it, counting from `floor`
// up. `floor` if there is none.
template <typename Measure, typename TargetOf>
TD_DEVICE float CutoffInList(SelectStorage& bins, Block& block, const CandidateList& list,
                             int count, float high, float floor, Measure measure,
                             TargetOf target_of, uint32_t likely_span = Depths::kLikelySpan) {
  const Depths depths{ToKey(high)};
  const auto item_at = [&](int i) {
    const float value = list.tokens[i].value;
    return Item{depths.Of(value), value >= floor ? measure(value) : 0};
  };
  const Selected selected = Select(bins, block, count, item_at, target_of, likely_span);
  return selected.reached ? depths.ValueAt(selected.position) : floor;
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_MEASURES_CUH_
