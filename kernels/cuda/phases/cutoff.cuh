// Phase 3, the filters: from the plan to one cutoff on the value.
//
// Min-p's cutoff follows from the maximum. For top-k and top-p we first make an attempt with the
// head, and search the whole row (search.cuh) only if the head turns out not to hold the answer.
#ifndef KERNELS_CUDA_PHASES_CUTOFF_CUH_
#define KERNELS_CUDA_PHASES_CUTOFF_CUH_

#include "kernels/contract/plan.h"
#include "kernels/cuda/phases/head.cuh"

namespace tokendraw::cuda {

struct Cutoff {
  float value;
  int listed = 0;  // if not 0, the length of the list, which holds every kept token
};

// How many groups to try for a nucleus, whose size is not known beforehand.
inline constexpr int kNucleusGroups = kThreads * 5 / 8;

// What is known of the filters so far.
struct Filters {
  const Plan& plan;
  float max;
  int top_k = plan.top_k;  // 0 once `by_top_k` is its cutoff
  float by_top_k = kLowest;
  float by_min_p = plan.MinPCutoff(max);

  TD_DEVICE Weigher weigher() const { return {max, plan.filter_scale, plan.probabilities}; }

  // Nothing below this value matters to top-k, or once that is known, to the kept set.
  TD_DEVICE float Floor() const {
    const bool sets_total = top_k > 0 && plan.top_p && plan.order != FilterOrder::kJoint &&
                            plan.order != FilterOrder::kMinPFirst;
    return sets_total ? kLowest : fmaxf(by_top_k, by_min_p);
  }

  // The least value in top-p's total.
  TD_DEVICE float CountedFrom() const {
    if (plan.order == FilterOrder::kJoint) return kLowest;
    return plan.order == FilterOrder::kMinPFirst ? fmaxf(by_top_k, by_min_p) : by_top_k;
  }
};

// The row's first tokens, from `bound` up.
struct Attempt {
  float bound;
  Head head{kListCapacity + 1, 0};
  bool weighed = false;      // whether the head's total is top-p's
  bool only_maxima = false;  // so many tokens tie at the top that top-k keeps no other
};

TD_DEVICE Attempt TryHead(const HeadStorage& storage, const Team& team, const Reader& reader,
                          const Filters& filters) {
  const Plan& plan = filters.plan;
  const Weigher weigher = filters.weigher();
  const float floor = filters.Floor();
  const float group_max = storage.top.GroupMax(team);
  // Each count is a vote of the groups; the barrier in it orders nothing else.
  const auto groups_where = [](bool condition) { return __syncthreads_count(condition); };
  Attempt attempt{floor};
  if (filters.top_k > 0 || groups_where(group_max >= floor) > kNucleusGroups) {
    // In a flat row the nucleus is far longer than any list.
    const auto flat = [&] {
      return groups_where(weigher(group_max) > kTopWeight / 64) > kNucleusGroups;
    };
    if (filters.top_k == 0 && (!plan.top_p || flat())) return attempt;
    attempt.bound =
        BoundOf(storage.bins, team.block(), filters.top_k > 0 ? filters.top_k : kNucleusGroups,
                group_max, floor, filters.max, plan.probabilities);
    attempt.only_maxima = filters.top_k > 0 && attempt.bound == filters.max &&
                          groups_where(group_max == filters.max) > kMaxHeadGroups;
    if (attempt.only_maxima) return attempt;
  }
  attempt.weighed = plan.top_p && (plan.order == FilterOrder::kJoint ||
                                   (filters.top_k == 0 && filters.CountedFrom() < attempt.bound));
  attempt.head = ListHead(storage, team, reader, attempt.bound, attempt.weighed, weigher,
                          filters.CountedFrom());
  return attempt;
}

// Whether the head holds every token that can be kept, whatever top-p makes of it.
TD_DEVICE bool Settles(const Attempt& attempt, const Filters& filters) {
  return attempt.head.listed() && (attempt.bound == filters.Floor() ||
                                   (filters.top_k > 0 && attempt.head.count >= filters.top_k));
}

// Right if it is not below the attempt's bound.
TD_DEVICE float CutoffInHead(const HeadStorage& storage, Block& block, const Attempt& attempt,
                             Filters filters) {
  const auto cut = [&](float floor, auto measure, auto target_of) {
    return CutoffInList(storage.bins, block, storage.list, attempt.head.count, filters.max, floor,
                        measure, target_of);
  };
  if (filters.top_k > 0) {
    filters.by_top_k = cut(attempt.bound, ByCount(), [&](uint64_t) { return filters.top_k; });
  }
  const float cutoff = fmaxf(filters.by_top_k, filters.by_min_p);
  if (!filters.plan.top_p) return cutoff;
  const auto limit_of = [&](uint64_t listed) {
    return filters.plan.TopPLimit(attempt.weighed ? attempt.head.total : listed);
  };
  return fmaxf(cutoff, cut(filters.CountedFrom(), ByWeight{filters.weigher()}, limit_of));
}

// Returns whether the attempt decides the cutoff.
TD_DEVICE bool Conclude(const HeadStorage& storage, Block& block, const Attempt& attempt,
                        const Filters& filters, Cutoff& cutoff) {
  if (Settles(attempt, filters) || (filters.top_k == 0 && attempt.head.listed())) {
    cutoff = {CutoffInHead(storage, block, attempt, filters), attempt.head.count};
    return cutoff.value >= attempt.bound;
  }
  cutoff = {attempt.only_maxima ? filters.max : filters.Floor()};
  return attempt.only_maxima || (filters.top_k == 0 && !filters.plan.top_p);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_CUTOFF_CUH_
