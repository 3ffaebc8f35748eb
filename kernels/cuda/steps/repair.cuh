// The scan knows nothing of lists and penalties. Mostly they only lower tokens, and the index's
// maxima are then still bounds. Where that is not enough, the groups concerned are read again.
#ifndef KERNELS_CUDA_STEPS_REPAIR_CUH_
#define KERNELS_CUDA_STEPS_REPAIR_CUH_

#include "kernels/cuda/steps/values.cuh"

namespace tokendraw::cuda {
namespace {

// A raw report on an adjusted row has maxima and sums of its own.
TD_DEVICE bool ReportsOnThisReading() {
  const Shared& s = Block();
  const bool adjusted = s.reading.masked || s.reading.edited;
  return ReportsByGroup() && !(adjusted && s.batch.wanted.logprob_kind == LogprobKind::kRaw);
}

TD_DEVICE bool NeedsRepair() {
  const Table& table = Block().table;
  return !kLean && ((IsEdited() && (table.restricts || table.raises)) ||
                    ((IsEdited() || IsProbabilities()) && ReportsOnThisReading()));
}

// A group is marked by a maximum of NaN. One that has it already may hold a NaN that is banned.
TD_DEVICE void MarkStaleGroups(bool reports) {
  const Shared& s = Block();
  float* maxima = Maxima();
  if (IsEdited()) {
    ForEachOwnId(s.task.controls.logit_bias_ids, [&](int position, uint32_t id) {
      if (s.task.controls.logit_bias_values[position].Real() > 0)
        atomicExch(&maxima[id / kGroup], NAN);
    });
    __syncthreads();
  }
  ForEachOwnGroup([&](int group) {
    bool stale = !(maxima[group] < kInfinity) || (reports && IsProbabilities());
    uint32_t open = ~0U;
    if (IsEdited()) {
      uint32_t touched = 0;
      open = 0;
      for (int word = kGroupWords * group; word < kGroupWords * (group + 1); ++word) {
        const uint32_t blocked = s.table.blocks ? BlockedBits()[word] : 0;
        touched |= blocked | EditedWord(word);
        open |= ~blocked;
      }
      stale |= touched != 0 && (reports || s.table.restricts || s.table.penalties_raise);
    }
    if (stale || open == 0) maxima[group] = open == 0 ? -kInfinity : NAN;
    if (open == 0 && s.layout.rough) RoughWeights()[group] = 0;
    if (open == 0 && reports) ReportMaxima()[group] = -kInfinity;
  });
  __syncthreads();
}

// Returns the index's maximum, which is NaN only if the row holds one.
TD_APART float Repair() {
  const Shared& s = Block();
  const bool reports = ReportsOnThisReading();
  const float rough_scale = !kLean && s.reading.raw ? 0 : RoughScale(s.task);
  const float report_scale = reports ? ReportScale() : 0;
  float* maxima = Maxima();
  MarkStaleGroups(reports);
  const auto stale = [&](int group) { return maxima[group] != maxima[group]; };
  ForEachGroup(stale, [&](int group, const GroupValues& values) {
    const float max = GroupMax(values);
    if (Lane() == 0) maxima[group] = max;
    if (rough_scale != 0) {
      const float rough = WarpSum(RoughSum(values, fmaxf(max, kLowest), rough_scale));
      if (Lane() == 0) RoughWeights()[group] = rough;
    }
    if (!reports) return;
    const GroupSums sums = SumGroup(values, {max, report_scale, IsProbabilities()});
    if (Lane() != 0) return;
    ReportMaxima()[group] = sums.max;
    ReportWeights()[group] = sums.weight;
    if (s.layout.report_halvings) ReportHalvings()[group] = sums.halvings;
  });
  __syncthreads();
  float max = -kInfinity;
  ForEachOwnGroup([&](int group) { max = MaxOrNan(max, maxima[group]); });
  return __syncthreads_or(max != max) ? NAN : BlockMax(max);
}

TD_DEVICE float MaxOfOwnGroups() {
  float max = -kInfinity;
  ForEachOwnGroup([&](int group) { max = MaxOrNan(max, Maxima()[group]); });
  return max;
}

// The first thing to ask of an index.
TD_DEVICE float IndexMax() {
  const float max = BlockMax(fminf(MaxOfOwnGroups(), kInfinity));  // NaN becomes +inf
  return __builtin_expect(max < kInfinity && !NeedsRepair(), true) ? max : Repair();
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STEPS_REPAIR_CUH_
