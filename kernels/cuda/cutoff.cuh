// The filters: from the plan to one cutoff on the value.
#ifndef KERNELS_CUDA_CUTOFF_CUH_
#define KERNELS_CUDA_CUTOFF_CUH_

#include <cstdint>

#include "kernels/cuda/head.cuh"
#include "kernels/cuda/search.cuh"

namespace tokendraw::cuda {

struct Cutoff {
  float value;
  int listed = 0;  // if not 0, the length of shared.exposed.list, which holds every kept token
};

// How many groups to try for a nucleus, whose size is not known beforehand.
inline constexpr int kNucleusGroups = kThreads * 5 / 8;

// What is known of the filters so far.
struct Filters {
  int top_k;  // 0 once `by_top_k` is its cutoff
  float by_top_k;
  float by_min_p;

  // Nothing below this value matters to top-k, or once that is known, to the kept set.
  TD_DEVICE float Floor() const {
    const Plan& plan = shared.plan;
    const bool sets_total = top_k > 0 && plan.top_p && plan.order != FilterOrder::kJoint &&
                            plan.order != FilterOrder::kMinPFirst;
    return sets_total ? kLowest : fmaxf(by_top_k, by_min_p);
  }

  // The least value in top-p's total.
  TD_DEVICE float CountedFrom() const {
    if (shared.plan.order == FilterOrder::kJoint) return kLowest;
    return shared.plan.order == FilterOrder::kMinPFirst ? fmaxf(by_top_k, by_min_p) : by_top_k;
  }
};

// The row's first tokens, from `bound` up.
struct Attempt {
  float bound;
  Head head{kListCapacity + 1, 0};
  bool weighed = false;  // whether the head's total is top-p's
  bool only_maxima = false;
};

TD_DEVICE Attempt TryHead(const Team& team, const Reader& reader, const Weigher& weigher,
                          const Filters& filters) {
  const Plan& plan = shared.plan;
  const float floor = filters.Floor();
  const float group_max = GroupMax(team);
  Attempt attempt{floor};
  if (filters.top_k > 0 || __syncthreads_count(group_max >= floor) > kNucleusGroups) {
    const auto flat = [&] {
      return __syncthreads_count(weigher(group_max) > kTopWeight / 64) > kNucleusGroups;
    };
    if (filters.top_k == 0 && (!plan.top_p || flat())) return attempt;
    attempt.bound = BoundOf(filters.top_k > 0 ? filters.top_k : kNucleusGroups, group_max, floor,
                            weigher.max, weigher.probabilities);
    attempt.only_maxima = filters.top_k > 0 && attempt.bound == weigher.max &&
                          __syncthreads_count(group_max == weigher.max) > kMaxHeadGroups;
    if (attempt.only_maxima) return attempt;
  }
  attempt.weighed = plan.top_p && (plan.order == FilterOrder::kJoint ||
                                   (filters.top_k == 0 && filters.CountedFrom() < attempt.bound));
  attempt.head =
      ListHead(team, reader, attempt.bound, attempt.weighed, weigher, filters.CountedFrom());
  return attempt;
}

// Whether the head holds every token that can be kept, whatever top-p makes of it.
TD_DEVICE bool Settles(const Attempt& attempt, const Filters& filters) {
  return attempt.head.listed() && (attempt.bound == filters.Floor() ||
                                   (filters.top_k > 0 && attempt.head.count >= filters.top_k));
}

// Right if it is not below the attempt's bound.
TD_DEVICE float CutoffInHead(const Attempt& attempt, const Weigher& weigher, Filters filters) {
  const int count = attempt.head.count;
  if (filters.top_k > 0) {
    filters.by_top_k =
        CutoffInList(count, weigher.max, attempt.bound, Depths::kLikelySpan, ByCount(),
                     [&](uint64_t) { return static_cast<uint64_t>(filters.top_k); });
  }
  const float cutoff = fmaxf(filters.by_top_k, filters.by_min_p);
  if (!shared.plan.top_p) return cutoff;
  const auto limit_of = [&](uint64_t listed) {
    return shared.plan.TopPLimit(attempt.weighed ? attempt.head.total : listed);
  };
  return fmaxf(cutoff, CutoffInList(count, weigher.max, filters.CountedFrom(), Depths::kLikelySpan,
                                    ByWeight{weigher}, limit_of));
}

TD_DEVICE Weigher FilterWeigher(float max) {
  return {max, shared.plan.filter_scale, shared.plan.probabilities};
}

TD_DEVICE Filters InitialFilters(float max) {
  return {shared.plan.top_k, kLowest, shared.plan.MinPCutoff(max)};
}

// Returns whether the attempt decides the cutoff.
TD_DEVICE bool Conclude(const Attempt& attempt, const Filters& filters, float max, Cutoff& cutoff) {
  if (attempt.only_maxima) {
    cutoff = {max};
    return true;
  }
  if (Settles(attempt, filters) || (filters.top_k == 0 && attempt.head.listed())) {
    cutoff = {CutoffInHead(attempt, FilterWeigher(max), filters), attempt.head.count};
    return cutoff.value >= attempt.bound;
  }
  cutoff = {filters.Floor()};
  return filters.top_k == 0 && !shared.plan.top_p;
}

// For a row whose head did not decide, or whose k is too large to try.
TD_DEVICE Cutoff SearchCutoff(const Team& team, float max) {
  Filters filters = InitialFilters(max);
  if (filters.top_k > 0) {
    filters.by_top_k = SearchByCount(team, max, filters.Floor(), filters.top_k);
    filters.top_k = 0;
    team.Sync();  // peers may still be reading what the search found
    Cutoff cutoff{};
    const Attempt attempt = TryHead(team, *shared_reader, FilterWeigher(max), filters);
    if (Conclude(attempt, filters, max, cutoff)) return cutoff;
  }
  return {fmaxf(filters.Floor(), SearchByWeight(team, filters.CountedFrom(), FilterWeigher(max)))};
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_CUTOFF_CUH_
