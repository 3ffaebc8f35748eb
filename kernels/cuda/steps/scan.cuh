// The one read of the whole row, by the whole team. It sums up each group in the index, under the
// grammar's mask but without the other controls.
#ifndef KERNELS_CUDA_STEPS_SCAN_CUH_
#define KERNELS_CUDA_STEPS_SCAN_CUH_

#include "kernels/cuda/steps/memory.cuh"
#include "kernels/cuda/steps/strand.cuh"
#include "kernels/cuda/team/team.cuh"

namespace tokendraw::cuda {
namespace {

using RowTeam = Team<kInScratch>;

// Top-p over a whole row needs its total weight, and a rough one nearly always does. This returns
// the halvings for each unit of a logit, or 0 if there are to be no rough weights.
TD_DEVICE float RoughScale(const Task& task) {
  const Params& params = task.params;
  const FilterOrder order = params.filter_order;
  const auto given = static_cast<float>(params.temperature);
  const float temperature = order == FilterOrder::kTemperatureLast && given > 0 ? 1 : given;
  const bool narrowed = (params.top_k > 0 && params.top_k < task.row.vocab) ||
                        (order == FilterOrder::kMinPFirst && params.min_p > 0);
  const bool wanted = params.top_p < 1 && (order == FilterOrder::kJoint || !narrowed);
  const bool possible = !IsProbabilities() && temperature > 0x1p-20F && temperature < 0x1p20F;
  return wanted && possible ? __fdividef(1.44269504F, temperature) : 0;
}

// How far a sum of rough weights can be from the contract's: this share, and a unit for each token.
inline constexpr float kRoughError = 0x1p-15F;

// `max` weighs 1.
TD_DEVICE float RoughWeight(float value, float max, float scale) {
  return RoughExp2((value - max) * scale);
}

template <typename Values>
TD_DEVICE float RoughSum(const Values& values, float max, float scale) {
  float sums[2] = {};
  TD_UNROLL
  for (int i = 0; i < Values::kSize; ++i) sums[i % 2] += RoughWeight(values[i], max, scale);
  return sums[0] + sums[1];
}

TD_DEVICE bool ReportsByGroup() {
  const LogprobKind kind = Block().batch.wanted.logprob_kind;
  return !kLean && kind != LogprobKind::kNone && kind != LogprobKind::kDrawn;
}

TD_DEVICE float ReportScale() {
  const Shared& s = Block();
  const double temperature = LogprobTemperature(s.batch.wanted.logprob_kind, s.task.params);
  return temperature == 1 ? WeightScale(1) : WeightScale(temperature);  // the first is a constant
}

// These two take a group from the lanes that hold its Values.
template <typename Values>
TD_DEVICE float GroupMax(const Values& values) {
  return ReduceLanes<Values::kLanes>(values.Max(), MaxOrNan);
}

template <typename Values>
TD_DEVICE GroupSums SumGroup(const Values& values, const Weigher& weigher) {
  Sums sums;
  const auto add_all = [&](auto add) {
    TD_UNROLL
    for (int i = 0; i < Values::kSize; ++i) add(sums, values[i]);
  };
  const auto total = [](uint64_t own) { return static_cast<float>(SumLanes<Values::kLanes>(own)); };
  if (!Block().batch.wanted.entropy)
    return add_all(Weights{weigher}), GroupSums{weigher.max, total(sums.first)};
  return add_all(Surprises{weigher}), GroupSums{weigher.max, total(sums.first), total(sums.second)};
}

// The warps of the blocks that scan take turns at the row, a strand for each lane.
struct Turns {
  int first;  // the thread's first strand
  int step;

  TD_DEVICE explicit Turns(const RowTeam& team) {
    const int idle = team.size() >= kLeastTeamWithIdleFirst;
    const int blocks = team.size() - idle;
    first = team.rank() < idle ? kMaxVocab : 32 * (Warp() * blocks + team.rank() - idle) + Lane();
    step = kThreads * blocks;
  }
};

TD_DEVICE void PrefetchStrand(const Row& row, int strand) {
  if (strand * kStrandBytes < row.vocab * (row.dtype == Dtype::kF32 ? 4 : 2))
    Prefetch(static_cast<const char*>(row.data) + strand * kStrandBytes);
}

template <typename Word>
TD_DEVICE void ScanAs(const RowTeam& team, const Layout& layout) {
  using Values = Strand<Word>;
  const Shared& s = Block();
  const Row row = s.task.row;
  const int groups = s.groups;
  const View mask = kLean ? View{} : s.task.mask;
  const float rough_scale = layout.rough ? RoughScale(s.task) : 0;
  // For probabilities, Repair does this.
  const bool reports = ReportsByGroup() && !IsProbabilities();
  const bool masks_last = s.batch.wanted.logprob_kind == LogprobKind::kRaw;
  const float report_scale = reports ? ReportScale() : 0;
  const Turns turns(team);
#pragma unroll 1
  for (int turn = turns.first; (turn - Lane()) / Values::kLanes < groups; turn += turns.step) {
    const int group = min(turn / Values::kLanes, groups - 1);
    const int first = group * kGroup + Lane() % Values::kLanes * Values::kSize;
    Values values(row, first);
    const uint32_t allowed = Values::Part(MaskWord(mask, first / 32), first);
    PrefetchStrand(row, turn + turns.step);
    const bool negative =
        IsProbabilities() && __any_sync(kAllLanes, values.HasSign() && first < row.vocab);

    if (mask && !(reports && masks_last)) values.Keep(allowed);
    float max = GroupMax(values);
    GroupSums report{};
    if (reports) report = SumGroup(values, {max, report_scale, false});
    if (mask && reports && masks_last) values.Keep(allowed), max = GroupMax(values);
    if (IsProbabilities()) max = negative ? NAN : max > 0 || max != max ? max : -kInfinity;
    float rough = 0;
    if (rough_scale != 0)
      rough = SumLanes<Values::kLanes>(RoughSum(values, fmaxf(max, kLowest), rough_scale));

    if (Lane() % Values::kLanes != 0 || turn / Values::kLanes >= groups) continue;
    const auto send = [&](int32_t array, float word) {
      team.Send(ArrayAt<float>(array) + group, word);
    };
    send(0, max);
    if (layout.rough) send(layout.rough, rough);
    if (kLean || !layout.report_max) continue;
    send(layout.report_max, report.max);
    send(layout.report_weight, report.weight);
    if (layout.report_halvings) send(layout.report_halvings, report.halvings);
  }
}

// Returns true in the block that is to finish, once it has the whole index.
TD_DEVICE bool Scan(const RowTeam& team, const Layout& layout) {
  team.AwaitOpen();
  WithWord(Block().task.row.dtype, [&](auto word) { ScanAs<decltype(word)>(team, layout); });
  const int arrays = 1 + !!layout.rough + 2 * !!layout.report_max + !!layout.report_halvings;
  return team.HandOver(arrays * Block().groups * sizeof(float));
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STEPS_SCAN_CUH_
