// The reports on the kept set.
#ifndef KERNELS_CUDA_STEPS_REPORT_KEPT_CUH_
#define KERNELS_CUDA_STEPS_REPORT_KEPT_CUH_

#include "kernels/cuda/steps/draw.cuh"

namespace tokendraw::cuda {
namespace {

// These two say something of every token.
TD_DEVICE void ClearDenseResults() {
  const Results& results = Block().task.results;
  ForEachOwn(results.probs.size, [to = results.probs.As<float>()](int id) { to[id] = 0; });
  ForEachOwn(results.kept_mask.size,
             [to = results.kept_mask.As<uint32_t>()](int word) { to[word] = 0; });
}

// With the weight of the kept set as the first.
template <typename Summand>
TD_DEVICE Sums SumKept(const TokenSet& kept, const Summand& summand) {
  if (kept.IsGreedy()) return {.first = kTopWeight, .count = 1, .least = kept.band.low};
  return SumIn(kept.band, summand);
}

// By ascending id, so a token's place is the number before it in its group and before its group.
TD_DEVICE void ListKept(const TokenSet& listed, const Weigher& weigher, uint64_t total) {
  const Results& results = Block().task.results;
  TallyGroups(listed, [](float) { return 1; });
  ForEachGroupFrom(listed.band.low, [&](int group, const GroupValues& values) {
    int64_t before = static_cast<int64_t>(Tallies()[group]);
#pragma unroll 1
    for (int i = 0; i < GroupValues::kSize; ++i) {
      const uint32_t held = __ballot_sync(kAllLanes, listed.Holds(values[i], values.id(i)));
      if (held >> Lane() & 1) {
        const int64_t place = before + __popc(held & ((1U << Lane()) - 1));
        results.kept_ids.Set(place, values.id(i));
        results.kept_probs.Set(place, Probability(weigher(values[i]), total));
      }
      before += __popc(held);
    }
  });
}

TD_APART void ReportKeptSet() {
  const TokenSet kept = Block().kept;
  const Results& results = Block().task.results;
  const Wanted& wanted = Block().task.wanted;
  const Weigher weigher = DrawWeigher(kept.band);
  const uint64_t total =
      wanted.probs || wanted.max_kept > 0 ? SumKept(kept, Weights{weigher}).first : 0;
  if (wanted.probs || wanted.kept_mask) {
    ClearDenseResults();
    __syncthreads();
    ForEachGroupFrom(kept.band.low, [&](int, const GroupValues& values) {
#pragma unroll 1
      for (int i = 0; i < GroupValues::kSize; ++i) {
        const bool held = kept.Holds(values[i], values.id(i));
        const uint32_t word = __ballot_sync(kAllLanes, held);
        if (Lane() == 0) results.kept_mask.Set(values.id(i) / 32, static_cast<int32_t>(word));
        if (held && wanted.probs)
          results.probs.Set(values.id(i), Probability(weigher(values[i]), total));
      }
    });
  }
  if (!wanted.kept) return;
  const Sums extremes = SumKept(kept, Extremes{});
  if (Thread() == 0) {
    results.kept_counts.Set(0, static_cast<int32_t>(extremes.count));
    results.kept_cutoffs.Set(0, extremes.least);
  }
  if (wanted.max_kept == 0) return;
  // A row that is rewritten meanwhile may list fewer than were counted, and must not leave in the
  // gaps what an earlier call put there.
  ForEachOwn(min(static_cast<int>(wanted.max_kept), static_cast<int>(extremes.count)),
             [&](int place) {
               results.kept_ids.Set(place, 0);
               results.kept_probs.Set(place, 0.0F);
             });
  ListKept(
      wanted.max_kept < extremes.count ? Likeliest(kept, static_cast<int>(wanted.max_kept)) : kept,
      weigher, total);
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STEPS_REPORT_KEPT_CUH_
