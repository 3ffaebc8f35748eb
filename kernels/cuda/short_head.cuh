// The commonest case, finished in one block with one barrier: a head of a few dozen tokens, and
// one draw. Every warp holds the whole head, and measures a few tokens against all the others.
#ifndef KERNELS_CUDA_SHORT_HEAD_CUH_
#define KERNELS_CUDA_SHORT_HEAD_CUH_

#include <cstdint>

#include "kernels/cuda/cutoff.cuh"

namespace tokendraw::cuda {

template <int kPerLane>
class ShortHead {
 public:
  TD_DEVICE explicit ShortHead(int count) : count_(count) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int index = 32 * i + LaneId();
      tokens_[i] = index < count ? shared.exposed.list[index] : Candidate{-kInfinity, INT32_MAX};
    }
  }

  // A token passes top-k and top-p by the count and the weight of those strictly greater.
  TD_DEVICE void Finish(float max, const Attempt& attempt, const Filters& filters) {
    const Plan& plan = shared.plan;
    Weigh({max, plan.filter_scale, plan.probabilities});
    MeasureOwnTokens(plan.top_p);
    __syncthreads();
    if (WarpId() != 0) return;

    Standing standings[kPerLane] = {};
    bool kept[kPerLane];
    uint64_t counted = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const bool listed = 32 * i + LaneId() < count_;
      if (listed) standings[i] = Standings()[32 * i + LaneId()];
      kept[i] = listed && (filters.top_k == 0 || standings[i].greater_count < filters.top_k);
      if (kept[i] && tokens_[i].value >= filters.CountedFrom()) counted += weights_[i];
    }
    uint64_t limit = UINT64_MAX;
    if (plan.top_p) limit = plan.TopPLimit(attempt.weighed ? attempt.head.total : WarpSum(counted));
    if (plan.draw_scale != plan.filter_scale) Weigh({max, plan.draw_scale, plan.probabilities});
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      kept[i] =
          kept[i] && standings[i].greater_weight < limit && tokens_[i].value >= filters.by_min_p;
    }
    __syncwarp();
    Draw(standings, kept);
  }

 private:
  struct alignas(16) Standing {
    uint64_t greater_weight;
    int32_t greater_count;
    int32_t id_order;
  };

  // The list's unused end.
  TD_DEVICE static Standing* Standings() {
    return reinterpret_cast<Standing*>(shared.exposed.list + 32 * kPerLane);
  }

  TD_DEVICE void Weigh(const Weigher& weigher) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) weights_[i] = weigher(tokens_[i].value);
  }

  TD_DEVICE void MeasureOwnTokens(bool weights) const {
#pragma unroll 2
    for (int index = WarpId(); index < count_; index += kWarps) {
      const Candidate own = shared.exposed.list[index];
      uint32_t orders = 0;  // of the value in the high half, of the id in the low
      uint64_t weight = 0;
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        const bool greater = tokens_[i].value > own.value;
        orders += (greater ? 1U << 16 : 0) + (tokens_[i].id < own.id);
        if (greater) weight += weights_[i];
      }
      orders = WarpSum(orders);
      weight = weights ? WarpSum(weight) : 0;
      if (LaneId() == 0) {
        Standings()[index] = {weight, static_cast<int32_t>(orders >> 16),
                              static_cast<int32_t>(orders & 0xFFFF)};
      }
    }
  }

  // Puts the kept weights in id order, and scans them.
  TD_DEVICE void Draw(const Standing (&standings)[kPerLane], const bool (&kept)[kPerLane]) const {
    auto* by_id = reinterpret_cast<uint64_t*>(Standings());
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int index = 32 * i + LaneId();
      by_id[index < count_ ? standings[i].id_order : index] = kept[i] ? weights_[i] : 0;
    }
    __syncwarp();
    uint64_t through[kPerLane];
    uint64_t own = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) through[i] = own += by_id[kPerLane * LaneId() + i];
    const uint64_t running = WarpRunningSum(own);
    const uint64_t target = Portion(shared.first_random_bits, FromLane(running, 31));
    uint32_t passed = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) passed += running - own + through[i] <= target;
    // Only a row that is rewritten under the kernel can have no weight at all.
    const int drawn = min(static_cast<int>(WarpSum(passed)), count_ - 1);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (32 * i + LaneId() < count_ && standings[i].id_order == drawn) {
        *shared.results->tokens = tokens_[i].id;
      }
    }
  }

  int count_;
  Candidate tokens_[kPerLane];
  uint64_t weights_[kPerLane];
};

TD_DEVICE bool IsShortHead(const Attempt& attempt, const Filters& filters) {
  const int count = attempt.head.count;
  return shared.tokens_only && count > 0 && count <= 128 && Settles(attempt, filters);
}

TD_DEVICE void FinishShortHeadAndLeave(const Team& team, float max, const Attempt& attempt,
                                       const Filters& filters) {
  const int count = attempt.head.count;
  team.Leave([&] {
    if (team.rank != 0) return;
    if (count <= 64) return ShortHead<2>(count).Finish(max, attempt, filters);
    ShortHead<4>(count).Finish(max, attempt, filters);
  });
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_SHORT_HEAD_CUH_
