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

// The least value in top-p's total.
TD_DEVICE float CountedFrom(float by_top_k, float by_min_p) {
  if (shared.plan.order == FilterOrder::kJoint) return kLowest;
  return shared.plan.order == FilterOrder::kMinPFirst ? fmaxf(by_top_k, by_min_p) : by_top_k;
}

// Top-k's cutoff does not matter below this value.
TD_DEVICE float TopKFloor(float by_min_p) {
  const Plan& plan = shared.plan;
  const bool sets_total =
      plan.top_k > 0 && plan.top_p && plan.order != FilterOrder::kJoint && plan.order != FilterOrder::kMinPFirst;
  return sets_total ? kLowest : by_min_p;
}

TD_DEVICE Cutoff SearchCutoff(const Team& team, const Reader& reader, const Weigher& weigher,
                                      float by_min_p) {
  const Plan& plan = shared.plan;
  const float by_top_k =
      plan.top_k > 0 ? SearchByCount(team, reader, weigher.max, TopKFloor(by_min_p), plan.top_k)
                     : kLowest;
  const float cutoff = fmaxf(by_top_k, by_min_p);
  if (!plan.top_p) return {cutoff};
  return {fmaxf(cutoff, SearchByWeight(team, reader, CountedFrom(by_top_k, by_min_p), weigher))};
}

// Leaves `cutoff` unset if the head does not settle it.
TD_DEVICE bool TryHead(const Team& team, const Reader& reader, const RowTop& top,
                               const Weigher& weigher, float by_min_p, Cutoff& cutoff) {
  const Plan& plan = shared.plan;
  const float floor = TopKFloor(by_min_p);
  const float group_max = GroupMax(team, top);
  const bool small_k = plan.top_k > 0 && plan.top_k <= kMaxHeadGroups;
  const int groups = small_k ? plan.top_k : kNucleusGroups;
  float bound = floor;
  if (__syncthreads_count(group_max >= floor) > groups) {
    if (!small_k) {
      if (plan.top_k > 0 || !plan.top_p) return false;
      const bool flat = __syncthreads_count(weigher(group_max) > kTopWeight / 64) > groups;
      if (flat) return false;
    }
    bound = BoundOf(groups, group_max, floor, top.max);
    if (small_k && bound == top.max && __syncthreads_count(group_max == bound) > kMaxHeadGroups) {
      cutoff = {top.max};  // too many maxima to list, and nothing else is kept
      return true;
    }
  }

  const bool weigh_row = plan.top_p && (plan.order == FilterOrder::kJoint ||
                                        (plan.top_k == 0 && (bound > floor || CountedFrom(kLowest, by_min_p) < bound)));
  if (weigh_row && CountedFrom(kLowest, by_min_p) > kLowest) return false;
  const Head head = weigh_row ? ListAndWeigh(team, reader, bound, weigher)
                              : ListHead(team, reader, top, bound);
  if (!head.listed()) return false;

  float by_top_k = kLowest;
  if (plan.top_k > 0 && head.count > plan.top_k) {
    by_top_k = CutoffInList(head.count, top.max, bound, Depths::kLikelySpan, ByCount(),
                            [&](uint64_t) { return static_cast<uint64_t>(plan.top_k); });
  } else if (plan.top_k > 0) {
    by_top_k = bound;
  }
  float value = fmaxf(by_top_k, by_min_p);
  if (plan.top_p) {
    const auto limit_of = [&](uint64_t listed) { return plan.TopPLimit(weigh_row ? head.total : listed); };
    value = fmaxf(value, CutoffInList(head.count, top.max, CountedFrom(by_top_k, by_min_p),
                                      Depths::kLikelySpan, ByWeight{weigher}, limit_of));
  }
  cutoff = {value, static_cast<int>(head.count)};
  return value >= bound;
}

TD_DEVICE Cutoff FindCutoff(const Team& team, const Reader& reader, const RowTop& top) {
  const Plan& plan = shared.plan;
  if (top.max == kInfinity) return {kInfinity};
  if (plan.top_k == 0 && !plan.top_p && !plan.min_p) return {kLowest};
  const float by_min_p = plan.MinPCutoff(top.max);
  const Weigher weigher{top.max, plan.filter_scale, plan.probabilities};
  Cutoff cutoff{};
  if (TryHead(team, reader, top, weigher, by_min_p, cutoff)) return cutoff;
  return SearchCutoff(team, reader, weigher, by_min_p);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_CUTOFF_CUH_
