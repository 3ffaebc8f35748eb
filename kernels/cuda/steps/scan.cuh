// The one read of the whole row, by the whole team. It sums up each group in the index, under the
// grammar's mask but without the other controls.
#ifndef KERNELS_CUDA_STEPS_SCAN_CUH_
#define KERNELS_CUDA_STEPS_SCAN_CUH_

#include "kernels/contract/scores.h"
#include "kernels/cuda/steps/memory.cuh"
#include "kernels/cuda/steps/strand.cuh"
#include "kernels/cuda/team/team.cuh"

namespace tokendraw::cuda {
namespace {

using RowTeam = Team<kInScratch>;

// Top-p over a whole row needs its total weight, and a rough one nearly always does. This returns
// the halvings for each unit of a logit, or 0 if there are to be no rough weights.
TD_DEVICE float RoughScale(const Task& task) {
  const Params params = task.params;
  const auto order = static_cast<FilterOrder>(static_cast<int32_t>(params.filter_order));
  const auto given = static_cast<float>(params.temperature);
  const float temperature = (order == FilterOrder::kTemperatureLast) & (given > 0) ? 1 : given;
  const bool narrowed = ((params.top_k > 0) & (params.top_k < task.row.vocab)) |
                        ((order == FilterOrder::kMinPFirst) & (params.min_p > 0));
  const bool wanted = (params.top_p < 1) & ((order == FilterOrder::kJoint) | !narrowed);
  const bool possible = !IsProbabilities() & (temperature > 0x1p-20F) & (temperature < 0x1p20F);
  return wanted & possible ? __fdividef(1.44269504F, temperature) : 0;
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

TD_DEVICE float ReportScale(const Task& task) {
  const double temperature = LogprobTemperature(task.wanted.logprob_kind, task.params);
  return temperature == 1 ? WeightScale(1) : WeightScale(temperature);  // the first is a constant
}

// These two take a group from the lanes that hold its Values.
template <typename Values>
TD_DEVICE float GroupMax(const Values& values) {
  return ReduceLanes<Values::kLanes>(values.Max(), MaxOrNan);
}

template <typename Values>
TD_DEVICE GroupSums SumGroup(Values& values, const Weigher& weigher, bool entropy) {
  Sums sums;
  const auto total = [](uint64_t own) { return static_cast<float>(SumLanes<Values::kLanes>(own)); };
  if (!entropy) {
    values.ForEach([&](float value) { Weights{weigher}(sums, value); });
    return {weigher.max, total(sums.first)};
  }
  values.ForEach([&](float value) { Surprises{weigher}(sums, value); });
  return {weigher.max, total(sums.first), total(sums.second)};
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

TD_DEVICE void PrefetchStrand(const void* row, int row_bytes, int strand) {
  if (strand * kStrandBytes < row_bytes)
    Prefetch(static_cast<const char*>(row) + strand * kStrandBytes);
}

// The row is on its way while the block sets up.
TD_DEVICE void PrefetchFirstTurns(const void* row, int row_bytes, const RowTeam& team) {
  const Turns turns(team);
  TD_UNROLL
  for (int i = 0; i < kTurnsAhead; ++i)
    PrefetchStrand(row, row_bytes, turns.first + i * turns.step);
}

template <typename Word>
TD_DEVICE void ScanAs(const RowTeam& team, const Layout& layout) {
  using Values = Strand<Word>;
  const Task& task = Block().task;
  const Row row = task.row;
  const unsigned strands = Block().groups * Values::kLanes;
  const View mask = kLean ? View{} : task.mask;
  const float rough_scale = layout.rough ? RoughScale(task) : 0;
  // For probabilities, Repair does this.
  const bool reports = ReportsByGroup() && !IsProbabilities();
  const bool masks_last = reports && task.wanted.logprob_kind == LogprobKind::kRaw;
  const float report_scale = reports ? ReportScale(task) : 0;
  const bool probabilities = IsProbabilities();
  const Turns turns(team);
  float* slot = GroupMaxima() + turns.first / Values::kLanes;
#pragma unroll 1
  for (unsigned turn = turns.first; (turn & ~31) < strands;
       turn += turns.step, slot += turns.step / Values::kLanes) {
    const int group = min(turn, strands - 1) / Values::kLanes;
    PrefetchStrand(row.data, row.vocab * (kStrandBytes / Values::kSize),
                   turn + kTurnsAhead * turns.step);
    const uint4 words = mask ? MaskWords(mask, group) : uint4{};
    Values values(row, group);
    const uint32_t allowed = mask ? values.Allowed(words) : 0;
    const bool negative = probabilities && values.HasSign();

    float max = 0;
    GroupSums report{};
    // A raw report comes before the mask, and any other after it.
#pragma unroll 1
    for (bool masks = mask && !masks_last, sums = reports;; masks = true, sums = false) {
      if (masks) values.Keep(allowed);
      max = GroupMax(values);
      if (sums) report = SumGroup(values, {max, report_scale, false}, task.wanted.entropy);
      if (masks || !mask) break;
    }
    if (probabilities)
      max = ReduceLanes<Values::kLanes>(negative ? NAN : max == 0 ? -kInfinity : max, MaxOrNan);
    float rough = 0;
    if (rough_scale != 0)
      rough = SumLanes<Values::kLanes>(RoughSum(values, fmaxf(max, kLowest), rough_scale));

    if (turn % Values::kLanes != 0 || turn >= strands) continue;
    const auto send = [&](int32_t array, float word) {
      team.Send(reinterpret_cast<float*>(reinterpret_cast<std::byte*>(slot) + array), word);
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
