// The draw: the first kept token, in id order, whose running weight exceeds the target.
#ifndef KERNELS_CUDA_DRAW_CUH_
#define KERNELS_CUDA_DRAW_CUH_

#include <cstdint>

#include "kernels/cuda/cutoff.cuh"
#include "kernels/cuda/segments.cuh"

namespace tokendraw::cuda {

// The list serves one sample at a time, the segments one a warp.
inline constexpr int kMaxSamplesFromList = 4;

// The distribution drawn from.
struct Kept {
  float cutoff;
  uint64_t total;
  int32_t only_id = -1;      // a greedy output keeps this token alone
  int32_t first_token = -1;  // sample 0, if every block knows it
};

TD_DEVICE uint64_t TargetOf(int sample, uint64_t total) {
  return Portion(sample == 0 ? shared.first_random_bits : RandomBits(*shared.params, sample),
                 total);
}

TD_DEVICE void FillTokens(const Team& team, int32_t token) {
  if (team.rank != 0) return;
  const Results& results = *shared.results;
#pragma unroll 1
  for (int i = ThreadId(); i < results.num_samples; i += kThreads) results.tokens[i] = token;
}

TD_DEVICE Kept DrawFromList(const Team& team, int vocab, const Cutoff& cutoff,
                            const Weigher& weigher) {
  const auto item_at = [&](int i) {
    const Candidate candidate = shared.exposed.list[i];
    return Item{static_cast<uint32_t>(candidate.id),
                candidate.value >= cutoff.value ? weigher(candidate.value) : 0};
  };
  Kept kept{cutoff.value};
#pragma unroll 1
  for (int sample = shared.results->num_samples - 1; sample >= 0; --sample) {
    const Selected selected = Select(
        cutoff.listed, item_at, [&](uint64_t total) { return TargetOf(sample, total) + 1; },
        vocab - 1);
    kept.total = selected.total;
    kept.first_token = static_cast<int32_t>(selected.position);
    if (team.Leads()) shared.results->tokens[sample] = kept.first_token;
  }
  return kept;
}

TD_DEVICE Kept DrawFromRow(const Team& team, const Reader& reader, float cutoff,
                           const Weigher& weigher) {
  const auto mass_of = [&](Octet& octet) {
    octet.DropBelow(cutoff);
    return octet.Mass(weigher);
  };
  const Segments segments(team, reader, mass_of);
  // Only a row that is rewritten under the kernel can lose its maximum, or a segment its target.
  if (segments.total() == 0) FillTokens(team, 0);
#pragma unroll 1
  for (int sample = WarpId(); sample < shared.results->num_samples; sample += kWarps) {
    const uint64_t target = TargetOf(sample, segments.total());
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
    reader.Specialize<kHot>(
        [&](const Reader& self) { segments.Retrace(self, segment, weigh_each, find); });
    if (LaneId() == 0) shared.results->tokens[sample] = token;
  }
  return {cutoff, segments.total()};
}

TD_DEVICE Kept Draw(const Team& team, const Reader& reader, float max, const Cutoff& cutoff) {
  const Weigher weigher{max, shared.plan.draw_scale, shared.plan.probabilities};
  if (cutoff.listed > 0 && shared.results->num_samples <= kMaxSamplesFromList) {
    return DrawFromList(team, reader.vocab(), cutoff, weigher);
  }
  return DrawFromRow(team, reader, cutoff.value, weigher);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_DRAW_CUH_
