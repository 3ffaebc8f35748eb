// Phase 4, the cumulative draw: the first kept token, in id order, whose running weight exceeds a
// random target. If a list holds the kept set, that is a selection by id; otherwise it takes one
// pass over the row, by segments.
#ifndef KERNELS_CUDA_PHASES_DRAW_CUH_
#define KERNELS_CUDA_PHASES_DRAW_CUH_

#include "kernels/cuda/phases/cutoff.cuh"
#include "kernels/cuda/phases/setup.cuh"
#include "kernels/cuda/row/segments.cuh"

namespace tokendraw::cuda {

// The list serves one sample at a time, the segments one a warp.
inline constexpr int kMaxSamplesFromList = 4;

// Only one of the list and the segments is used, so they may share their memory.
struct DrawStorage {
  SelectStorage& bins;
  const CandidateList& list;
  SegmentStorage& segments;
};

// The distribution drawn from.
struct Kept {
  float cutoff;
  uint64_t total;
  int32_t only_id = -1;      // a greedy output keeps this token alone
  int32_t first_token = -1;  // sample 0, if every block knows it
};

TD_DEVICE uint64_t TargetOf(const TaskStorage& task, int sample, uint64_t total) {
  return Portion(task.WordsFor(sample).FirstTwo(), total);
}

TD_DEVICE void FillTokens(const Team& team, const View& tokens, int32_t token) {
#pragma unroll 1
  for (int i = ThreadId(); team.rank == 0 && i < tokens.size; i += kThreads) tokens.Set(i, token);
}

TD_DEVICE Kept DrawFromList(const DrawStorage& storage, const Team& team, const TaskStorage& task,
                            const Cutoff& cutoff, const Weigher& weigher) {
  const auto item_at = [&](int i) {
    const Candidate candidate = storage.list.tokens[i];
    return Item{static_cast<uint32_t>(candidate.id),
                candidate.value >= cutoff.value && candidate.value <= weigher.max
                    ? weigher(candidate.value)
                    : 0};
  };
  Kept kept{cutoff.value};
#pragma unroll 1
  for (int sample = task.num_samples() - 1; sample >= 0; --sample) {
    const auto target_of = [&](uint64_t total) { return TargetOf(task, sample, total) + 1; };
    const Selected selected =
        Select(storage.bins, team.block(), cutoff.listed, item_at, target_of, task.slice.vocab - 1);
    kept.total = selected.total;
    kept.first_token = static_cast<int32_t>(selected.position);
    if (team.Leads()) task.results.tokens.Set(sample, kept.first_token);
  }
  return kept;
}

TD_DEVICE Kept DrawFromRow(SegmentStorage& storage, const Team& team, const TaskStorage& task,
                           float cutoff, const Weigher& weigher) {
  const Segments segments(storage, team, task.reader(), [&](Octet& octet) {
    octet.DropBelow(cutoff);
    return octet.Mass(weigher);
  });
  // Only a row that is rewritten under the kernel can lose its maximum, or a segment its target.
  if (segments.total() == 0) FillTokens(team, task.results.tokens, 0);
#pragma unroll 1
  for (int sample = WarpId(); sample < task.num_samples(); sample += kWarps) {
    const uint64_t target = TargetOf(task, sample, segments.total());
    const int segment = segments.Locate(target);
    if (segment < 0) continue;
    int32_t token = 0;
    uint64_t through[8] = {};
    const auto weigh_each = [&](Octet& octet) {
      uint64_t mass = 0;
      octet.DropBelow(cutoff);
      octet.ForEachWeight(weigher, [&](int i, uint64_t weight) { through[i] = mass += weight; });
      return mass;
    };
    const auto find = [&](int id, const Octet&, uint64_t before, uint64_t amount) {
      const int lane = FirstLaneWhere(before + amount > target);
      if (lane < 0) return true;
#pragma unroll
      for (int i = 0; i < 7; ++i) id += through[i] <= target - before;
      token = FromLane(id, lane);
      return false;
    };
    task.reader().Specialize<kHot>(
        [&](const Reader& reader) { segments.Retrace(reader, segment, weigh_each, find); });
    if (LaneId() == 0) task.results.tokens.Set(sample, token);
  }
  return {cutoff, segments.total()};
}

TD_DEVICE Kept DrawCumulative(const DrawStorage& storage, const Team& team, const TaskStorage& task,
                              float max, const Cutoff& cutoff) {
  const Weigher weigher{max, task.plan.draw_scale, task.plan.probabilities};
  if (cutoff.listed > 0 && task.num_samples() <= kMaxSamplesFromList) {
    return DrawFromList(storage, team, task, cutoff, weigher);
  }
  return DrawFromRow(storage.segments, team, task, cutoff.value, weigher);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_DRAW_CUH_
