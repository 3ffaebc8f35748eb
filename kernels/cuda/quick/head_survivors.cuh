// Answers the questions of kernels/contract/chain.h from a short head, in one warp. That serves an
// output whose chain begins with top-k, since no later filter then looks below the head.
#ifndef KERNELS_CUDA_QUICK_HEAD_SURVIVORS_CUH_
#define KERNELS_CUDA_QUICK_HEAD_SURVIVORS_CUH_

#include "kernels/contract/chain.h"
#include "kernels/cuda/phases/short_head.cuh"
#include "kernels/cuda/phases/sums.cuh"

namespace tokendraw::cuda {

// The head's tokens have been compared.
class HeadSurvivors {
 public:
  TD_DEVICE HeadSurvivors(ShortHeadStorage& storage, float max, int count)
      : storage_(storage), max_(max), count_(count) {}

  template <typename Summand>
  TD_DEVICE Sums Sum(const Band& band, Summand add) const {
    ReducibleSums sums;
    storage_.ForEach<1>(count_, [&](const Entry& entry, const Standing&) {
      if (band.Holds(entry.token.value)) add(sums, entry.token.value);
    });
    return sums.OverWarp();
  }

  TD_DEVICE float KthLargest(const Band& band, int64_t k) const {
    if (band.high == max_)
      return LeastWhile(band, [&](Amount greater) { return greater.count() < k; });
    return CutFromTop(band, [](float) { return 1; }, k);
  }

  TD_DEVICE float CutAtWeight(const Band& band, const Weigher& weigher, uint64_t fraction) const {
    const uint64_t limit = MassLimit(fraction, Sum(band, Weights{weigher}).first);
    if (band.high < max_) return CutFromTop(band, weigher, limit);
    return LeastWhile(band, [&](Amount greater) { return greater.weight() < limit; });
  }

  TD_DEVICE float Radius(const Band& band, const Atypicality& distance, bool by_weight,
                         uint64_t limit, uint64_t /*weight*/) const {
    return Reach(
        band, distance, [&](float value) { return by_weight ? distance.weigher(value) : 1; },
        limit);
  }

 private:
  using Entry = ShortHeadStorage::Entry;
  using Standing = ShortHeadStorage::Standing;

  // The standings answer for a band that begins at the maximum.
  template <typename Holds>
  TD_DEVICE float LeastWhile(const Band& band, Holds holds) const {
    float least = band.high;
    storage_.ForEach(count_, [&](const Entry& entry, const Standing& standing) {
      if (band.Holds(entry.token.value) & holds(standing.greater))
        least = fminf(least, entry.token.value);
    });
    return FromKey(WarpMin(ToKey(least)));
  }

  template <typename AmountOf>
  TD_DEVICE float CutFromTop(const Band& band, AmountOf amount_of, uint64_t limit) const {
    return fmaxf(band.low, -Reach(band, [](float value) { return -value; }, amount_of, limit));
  }

  // The least position up to which the band amounts to the limit, or +inf.
  template <typename PositionOf, typename AmountOf>
  TD_DEVICE float Reach(const Band& band, PositionOf position_of, AmountOf amount_of,
                        uint64_t limit) const {
    Entry* items = storage_.reordered;
    __syncwarp();  // the last items are read before they are overwritten
    int count = 0;
#pragma unroll 1
    for (int first = 0; first < count_; first += 32) {
      const float value = storage_.entries[min(first + LaneId(), count_ - 1)].token.value;
      const bool inside = first + LaneId() < count_ && band.Holds(value);
      const uint32_t lanes = __ballot_sync(kAllLanes, inside);
      const int place = count + __popc(lanes & ((1U << LaneId()) - 1));
      if (inside) items[place] = {{position_of(value)}, {static_cast<uint64_t>(amount_of(value))}};
      count += __popc(lanes);
    }
    __syncwarp();  // the items are written before they are compared
    float least = kInfinity;
#pragma unroll 1
    for (int first = LaneId(); first < count; first += 64) {
      const float own[] = {items[first].token.value, items[min(first + 32, count - 1)].token.value};
      uint64_t within[2] = {};
#pragma unroll 8
      for (int i = 0; i < count; ++i) {
        const Entry item = items[i];
        if (item.token.value <= own[0]) within[0] += item.own.bits;
        if (item.token.value <= own[1]) within[1] += item.own.bits;
      }
      if (within[0] >= limit) least = fminf(least, own[0]);
      if (within[1] >= limit) least = fminf(least, own[1]);
    }
    return FromKey(WarpMin(ToKey(least)));
  }

  ShortHeadStorage& storage_;
  const float max_;
  const int count_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_HEAD_SURVIVORS_CUH_
