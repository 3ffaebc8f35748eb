// Phases 3 and 4 for the commonest case, a head of a few dozen tokens and one draw, finished in one
// block with one barrier.
//
// A token passes top-k by the count of the tokens strictly greater, and top-p by their weight. With
// so few tokens it is quickest to compare each with all the others. Every warp holds the whole head
// in registers and measures a few tokens against it; then the first warp filters and draws.
#ifndef KERNELS_CUDA_PHASES_SHORT_HEAD_CUH_
#define KERNELS_CUDA_PHASES_SHORT_HEAD_CUH_

#include "kernels/cuda/phases/cutoff.cuh"
#include "kernels/cuda/phases/race.cuh"
#include "kernels/cuda/phases/setup.cuh"

namespace tokendraw::cuda {

inline constexpr int kShortHead = 128;

// How a token stands among the others.
struct alignas(16) Standing {
  uint64_t greater_weight;
  int32_t greater_count;
  int32_t id_order;
};

struct ShortHeadStorage {
  Candidate list[kShortHead];  // the start of the CandidateList
  union {
    Standing standings[kShortHead];
    uint64_t weights_by_id[kShortHead];
  };
  float scores[kShortHead];  // rough ones, in a race
};

template <int kPerLane>
class ShortHead {
 public:
  TD_DEVICE ShortHead(ShortHeadStorage& storage, int count) : storage_(storage), count_(count) {
    ForEach([&](int i, int index) {
      tokens_[i] = index < count ? storage.list[index] : Candidate{-kInfinity, INT32_MAX};
    });
  }

  template <typename RaceExactly>
  TD_DEVICE void Finish(const Attempt& attempt, const Filters& filters, const TaskStorage& task,
                        RaceExactly race_exactly) {
    const Plan& plan = filters.plan;
    const View& token = task.results.tokens;
    // In a race the last warps work out the scores instead, which takes about as long.
    const int measuring = plan.race ? kWarps - kPerLane : kWarps;
    if (WarpId() < measuring) {
      Weigh(filters.weigher());
      MeasureOwnTokens(plan.top_p, measuring);
    } else if (const int index = ThreadId() - 32 * measuring; index < count_) {
      const Race race = task.RaceOf(0);
      storage_.scores[index] =
          race.RoughScore(race.Estimate(storage_.list[index].id, storage_.list[index].value));
    }
    __syncthreads();  // every token's standing is written before the first warp reads them
    if (WarpId() != 0) return;

    Standing standings[kPerLane] = {};
    bool kept[kPerLane];
    uint64_t counted = 0;
    ForEach([&](int i, int index) {
      if (index < count_) standings[i] = storage_.standings[index];
      kept[i] =
          index < count_ && (filters.top_k == 0 || standings[i].greater_count < filters.top_k);
      if (kept[i] && tokens_[i].value >= filters.CountedFrom()) counted += weights_[i];
    });
    uint64_t limit = UINT64_MAX;
    if (plan.top_p) limit = plan.TopPLimit(attempt.weighed ? attempt.head.total : WarpSum(counted));
    ForEach([&](int i, int) {
      kept[i] &= standings[i].greater_weight < limit && tokens_[i].value >= filters.by_min_p;
    });
    if (plan.race) {
      Leaders own;
      float least = kInfinity;
      ForEach([&](int i, int index) {
        if (kept[i])
          own.Add(tokens_[i], storage_.scores[index]), least = fminf(least, tokens_[i].value);
      });
      const Leaders leaders = own.OverWarp();
      if (!leaders.Decide(task.RaceOf(0)))
        return race_exactly(count_, FromKey(WarpMin(ToKey(least))));
      if (LaneId() == 0) token.Set(0, leaders.id);
      return;
    }
    if (plan.draw_scale != plan.filter_scale)
      Weigh({filters.max, plan.draw_scale, plan.probabilities});
    __syncwarp();  // the standings are read before the weights take their place
    ForEach([&](int i, int index) {
      storage_.weights_by_id[index < count_ ? standings[i].id_order : index] =
          kept[i] ? weights_[i] : 0;
    });
    __syncwarp();  // the weights are in id order before they are scanned
    const int drawn = DrawnPlace(task.first_words.FirstTwo());
    ForEach([&](int i, int index) {
      if (index < count_ && standings[i].id_order == drawn) token.Set(0, tokens_[i].id);
    });
  }

 private:
  // Calls visit(register, index in the list) for this lane's tokens.
  template <typename Visit>
  TD_DEVICE static void ForEach(Visit visit) {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) visit(i, 32 * i + LaneId());
  }

  TD_DEVICE void Weigh(const Weigher& weigher) {
    ForEach([&](int i, int) { weights_[i] = weigher(tokens_[i].value); });
  }

  TD_DEVICE void MeasureOwnTokens(bool weights, int warps) const {
#pragma unroll 2
    for (int index = WarpId(); index < count_; index += warps) {
      const Candidate own = storage_.list[index];
      uint32_t orders = 0;  // of the value in the high half, of the id in the low
      uint64_t weight = 0;
      ForEach([&](int i, int) {
        const bool greater = tokens_[i].value > own.value;
        orders += (greater ? 1U << 16 : 0) + (tokens_[i].id < own.id);
        if (greater) weight += weights_[i];
      });
      orders = WarpSum(orders);
      weight = weights ? WarpSum(weight) : 0;
      if (LaneId() != 0) continue;
      storage_.standings[index] = {weight, static_cast<int32_t>(orders >> 16),
                                   static_cast<int32_t>(orders & 0xFFFF)};
    }
  }

  // The place, in id order, at which the running weight passes the target.
  TD_DEVICE int DrawnPlace(uint64_t random_bits) const {
    uint64_t through[kPerLane];
    uint64_t own = 0;
    ForEach(
        [&](int i, int) { through[i] = own += storage_.weights_by_id[kPerLane * LaneId() + i]; });
    const uint64_t running = WarpRunningSum(own);
    const uint64_t target = Portion(random_bits, FromLane(running, 31));
    uint32_t passed = 0;
    ForEach([&](int i, int) { passed += running - own + through[i] <= target; });
    // Only a row that is rewritten under the kernel can have no weight at all.
    return min(static_cast<int>(WarpSum(passed)), count_ - 1);
  }

  ShortHeadStorage& storage_;
  int count_;
  Candidate tokens_[kPerLane];
  uint64_t weights_[kPerLane];
};

TD_DEVICE bool IsShortHead(const Attempt& attempt, const Filters& filters) {
  return attempt.head.count > 0 && attempt.head.count <= kShortHead && Settles(attempt, filters);
}

// For one block. Its first warp calls race_exactly(count, cutoff) if a race is close.
template <typename RaceExactly>
TD_DEVICE void FinishShortHead(ShortHeadStorage& storage, const Attempt& attempt,
                               const Filters& filters, const TaskStorage& task,
                               RaceExactly race_exactly) {
  const int count = attempt.head.count;
  if (count <= 64) return ShortHead<2>(storage, count).Finish(attempt, filters, task, race_exactly);
  ShortHead<4>(storage, count).Finish(attempt, filters, task, race_exactly);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_SHORT_HEAD_CUH_
