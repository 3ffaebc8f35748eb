// Reports the kept set: as a list, or as dense probabilities.
#ifndef KERNELS_CUDA_KEPT_CUH_
#define KERNELS_CUDA_KEPT_CUH_

#include <cstdint>

#include "kernels/cuda/draw.cuh"
#include "kernels/scores.h"

namespace tokendraw::cuda {

struct Least {
  Key key = INT32_MAX;

  TD_DEVICE Least OverWarp() const { return {WarpMin(key)}; }
};

TD_DEVICE void ListKept(int64_t slot, int32_t id, float probability) {
  const Results& results = *shared.results;
  if (slot >= results.max_kept) return;
  if (results.kept_ids) results.kept_ids[slot] = id;
  if (results.kept_probs) results.kept_probs[slot] = probability;
}

TD_DEVICE void SummarizeKept(int32_t count, float least) {
  if (shared.results->kept_count) *shared.results->kept_count = count;
  if (shared.results->kept_cutoff) *shared.results->kept_cutoff = least;
}

TD_DEVICE void WriteKeptSet(const Team& team, const Reader& reader, const Kept& kept,
                            const Weigher& weigher) {
  if (kept.only_id >= 0) {
    if (!team.Leads()) return;
    ListKept(0, kept.only_id, 1);
    return SummarizeKept(1, kept.cutoff);
  }
  float least = kInfinity;
  const auto count_of = [&](const Octet& octet) {
    uint32_t count = 0;
#pragma unroll
    for (const float value : octet.values) {
      if (!(value >= kept.cutoff)) continue;
      ++count;
      least = fminf(least, value);
    }
    return count;
  };
  const Segments segments(team, reader, count_of);
  for (int segment = WarpId(); segment < segments.count(); segment += kWarps) {
    const uint64_t before = segments.Before(segment);
    if (before == segments.Before(segment + 1) || before >= shared.results->max_kept) continue;
    const uint64_t reached = segments.Retrace(
        reader, segment, count_of, [&](int first_id, const Octet& octet, uint64_t slot, uint64_t) {
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            const float value = octet.values[i];
            if (!(value >= kept.cutoff)) continue;
            ListKept(slot++, first_id + i, Probability(weigher(value), kept.total));
          }
          return true;
        });
    // A row that is rewritten meanwhile must not leave an earlier batch's bytes in the list.
    for (uint64_t slot = reached + LaneId(); slot < segments.Before(segment + 1); slot += 32) {
      ListKept(slot, 0, 0);
    }
  }
  const Key key = team.Reduce(Least{ToKey(least)}).key;
  if (team.Leads()) SummarizeKept(static_cast<int32_t>(segments.total()), FromKey(key));
}

// All zeros but for a 1 at `id`, if that is a token.
TD_DEVICE void WriteOneHot(const Team& team, int vocab, int32_t id) {
  for (int i = team.rank * kThreads + ThreadId(); i < vocab; i += team.size * kThreads) {
    shared.results->probs[i] = i == id ? 1 : 0;
  }
}

TD_DEVICE void WriteProbs(const Team& team, const Reader& reader, const Kept& kept,
                          const Weigher& weigher) {
  if (kept.only_id >= 0) return WriteOneHot(team, reader.vocab(), kept.only_id);
  reader.ForEachOwn<kCold>([&](int index, int first_id, const Octet& octet) {
    float probs[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float value = octet.values[i];
      probs[i] = value >= kept.cutoff ? Probability(weigher(value), kept.total) : 0;
    }
    float* out = shared.results->probs + first_id;
    if (reader.Whole(index) && reinterpret_cast<uintptr_t>(out) % 16 == 0) {
      reinterpret_cast<float4*>(out)[0] = {probs[0], probs[1], probs[2], probs[3]};
      reinterpret_cast<float4*>(out)[1] = {probs[4], probs[5], probs[6], probs[7]};
      return;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (first_id + i >= 0 && first_id + i < reader.vocab()) out[i] = probs[i];
    }
  });
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_KEPT_CUH_
