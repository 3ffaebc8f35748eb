// Phases 3 and 4 for the commonest case, a head of a few dozen tokens and one draw, finished in one
// block.
//
// A token passes top-k by the count of the tokens strictly greater, and top-p by their weight. With
// so few tokens it is quickest to compare each with all the others. Then the first warp filters and
// draws.
#ifndef KERNELS_CUDA_PHASES_SHORT_HEAD_CUH_
#define KERNELS_CUDA_PHASES_SHORT_HEAD_CUH_

#include "kernels/cuda/phases/cutoff.cuh"
#include "kernels/cuda/phases/race.cuh"
#include "kernels/cuda/phases/setup.cuh"

namespace tokendraw::cuda {

inline constexpr int kShortHead = 256;

// A count and a weight in one word, so that one addition serves both.
struct Amount {
  static constexpr uint64_t kOne = uint64_t{1} << 52;

  uint64_t bits;

  TD_DEVICE int count() const { return static_cast<int>(bits / kOne); }
  TD_DEVICE uint64_t weight() const { return bits % kOne; }
};

struct ShortHeadStorage {
  struct alignas(16) Entry {
    Candidate token;
    Amount own;
  };

  // How a token stands among the others.
  struct alignas(16) Standing {
    Amount greater;
    int32_t id_order;
    float score;  // a rough one, in a race
  };

  Entry entries[kShortHead];
  Standing standings[kShortHead];
  uint64_t weights_by_id[kShortHead];

  TD_DEVICE void Put(int index, const Candidate& token, const Filters& filters) {
    entries[index] = {token, {Amount::kOne + filters.weigher()(token.value)}};
  }
};

// Top-p's total, if it is more than the head's own. A race can do with a rough one.
struct RowTotal {
  bool given = false;
  uint64_t weight = 0;
  uint64_t margin = 0;
};

// Its entries are put before a __syncthreads.
class ShortHead {
 public:
  TD_DEVICE ShortHead(ShortHeadStorage& storage, const TaskStorage& task, const Filters& filters,
                      int count)
      : storage_(storage), task_(task), filters_(filters), count_(count) {}

  // For the block. The first warp gets the token, or -1 if the total was too rough to tell.
  TD_DEVICE int32_t Finish(const RowTotal& total) const {
    if (task_.plan.race) {
      Score();
      Measure<false>();
    } else {
      Measure<true>();
    }
    __syncthreads();  // every token's standing is written before the first warp reads them
    if (WarpId() != 0) return 0;
    uint64_t limit = Amount::kOne;
    if (task_.plan.top_p) limit = task_.plan.TopPLimit(total.given ? total.weight : OwnTotal());
    return task_.plan.race ? RaceKept(limit, total.margin) : DrawKept(limit);
  }

 private:
  using Entry = ShortHeadStorage::Entry;
  using Standing = ShortHeadStorage::Standing;

  // The last warps have the least to measure.
  TD_DEVICE void Score() const {
    const int index = kThreads - 1 - ThreadId();
    if (index >= count_) return;
    const Race race = task_.RaceOf(0);
    const Candidate token = storage_.entries[index].token;
    storage_.standings[index].score = race.RoughScore(race.Estimate(token.id, token.value));
  }

  // Four lanes share a token.
  template <bool kOrderIds>
  TD_DEVICE void Measure() const {
#pragma unroll 1
    for (int first = 8 * WarpId(); first < count_; first += 8 * kWarps) {
      const int index = first + LaneId() / 4;
      const Candidate own = storage_.entries[min(index, count_ - 1)].token;
      uint64_t greater = 0;
      int id_order = 0;
#pragma unroll 4
      for (int i = LaneId() % 4; i < count_; i += 4) {
        const Entry other = storage_.entries[i];
        if (other.token.value > own.value) greater += other.own.bits;
        if (kOrderIds) id_order += other.token.id < own.id;
      }
#pragma unroll
      for (int mask = 1; mask < 4; mask *= 2) {
        greater += __shfl_xor_sync(kAllLanes, greater, mask);
        if (kOrderIds) id_order += __shfl_xor_sync(kAllLanes, id_order, mask);
      }
      if (LaneId() % 4 != 0) continue;
      storage_.standings[index].greater = {greater};
      if (kOrderIds) storage_.standings[index].id_order = id_order;
    }
  }

  // The rest is for one warp. This calls visit(entry, standing) for the lane's tokens.
  template <typename Visit>
  TD_DEVICE void ForEach(Visit visit) const {
#pragma unroll 1
    for (int i = LaneId(); i < count_; i += 32) {
      const Entry entry = storage_.entries[i];
      const Standing standing = storage_.standings[i];
      visit(entry, standing);
    }
  }

  TD_DEVICE bool PassesTopK(const Standing& standing) const {
    return filters_.top_k == 0 || standing.greater.count() < filters_.top_k;
  }

  TD_DEVICE bool IsKept(const Entry& entry, const Standing& standing, uint64_t limit) const {
    return PassesTopK(standing) && standing.greater.weight() < limit &&
           entry.token.value >= filters_.by_min_p;
  }

  TD_DEVICE uint64_t OwnTotal() const {
    const float floor = filters_.CountedFrom();
    uint64_t total = 0;
    ForEach([&](const Entry& entry, const Standing& standing) {
      if (PassesTopK(standing) && entry.token.value >= floor) total += entry.own.weight();
    });
    return WarpSum(total);
  }

  // The winner among those that may be kept is the token, if it surely is.
  TD_DEVICE int32_t RaceKept(uint64_t limit, uint64_t margin) const {
    const Race race = task_.RaceOf(0);
    Leaders own;
    float least_sure = kInfinity;
    ForEach([&](const Entry& entry, const Standing& standing) {
      if (!IsKept(entry, standing, limit + margin)) return;
      own.Add(entry.token, standing.score);
      if (standing.greater.weight() + margin < limit)
        least_sure = fminf(least_sure, entry.token.value);
    });
    const Leaders leaders = own.OverWarp();
    Candidate winner{leaders.value, leaders.id};
    if (!leaders.Decide(race)) {
      Winner exact;
      ForEach([&](const Entry& entry, const Standing& standing) {
        if (IsKept(entry, standing, limit + margin))
          exact.Add(race, entry.token.id, entry.token.value);
      });
      exact = exact.OverWarp();
      // Only a row that is rewritten under the kernel can have no runner.
      winner = {exact.value, max(exact.id, 0)};
    }
    return margin == 0 || __any_sync(kAllLanes, least_sure <= winner.value) ? winner.id : -1;
  }

  // The first token, in id order, at which the running weight passes the target.
  TD_DEVICE int32_t DrawKept(uint64_t limit) const {
    const Plan& plan = task_.plan;
    const Weigher weigher{filters_.max, plan.draw_scale, plan.probabilities};
    const bool reweigh = plan.draw_scale != plan.filter_scale;
    ForEach([&](const Entry& entry, const Standing& standing) {
      const uint64_t weight = reweigh ? weigher(entry.token.value) : entry.own.weight();
      storage_.weights_by_id[standing.id_order] = IsKept(entry, standing, limit) ? weight : 0;
    });
    __syncwarp();  // the weights are in id order before they are summed
    const int each = CeilDiv<unsigned>(count_, 32);
    const int end = min(each * (LaneId() + 1), count_);
    uint64_t own = 0;
#pragma unroll 1
    for (int i = each * LaneId(); i < end; ++i) own += storage_.weights_by_id[i];
    uint64_t through = WarpRunningSum(own);
    const uint64_t target = Portion(task_.first_words.FirstTwo(), FromLane(through, 31));
    through -= own;
    uint32_t passed = 0;
#pragma unroll 1
    for (int i = each * LaneId(); i < end; ++i)
      passed += (through += storage_.weights_by_id[i]) <= target;
    const auto drawn = static_cast<int>(WarpSum(passed));
    // It stays 0 only in a row that is rewritten under the kernel, which can have no weight at all.
    int32_t token = 0;
    ForEach([&](const Entry& entry, const Standing& standing) {
      if (standing.id_order == drawn) token = entry.token.id;
    });
    return WarpMax(token);
  }

  ShortHeadStorage& storage_;
  const TaskStorage& task_;
  const Filters& filters_;
  const int count_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_SHORT_HEAD_CUH_
