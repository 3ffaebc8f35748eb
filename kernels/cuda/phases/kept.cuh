// Phase 5, reports: the kept set, as a list by ascending id or as dense probabilities.
#ifndef KERNELS_CUDA_PHASES_KEPT_CUH_
#define KERNELS_CUDA_PHASES_KEPT_CUH_

#include "kernels/contract/scores.h"
#include "kernels/cuda/phases/draw.cuh"

namespace tokendraw::cuda {

// A token's place in the list is the count of kept tokens before it, which is a running sum.
TD_DEVICE void WriteKeptSet(SegmentStorage& storage, const Team& team, const Reader& reader,
                            const Kept& kept, const Weigher& weigher, const Results& results,
                            int64_t max_kept) {
  const auto list = [&](int64_t place, int32_t id, float probability) {
    results.kept_ids.Set(place, id);
    results.kept_probs.Set(place, probability);
  };
  const auto summarize = [&](int32_t count, float least) {
    results.kept_counts.Set(0, count);
    results.kept_cutoffs.Set(0, least);
  };
  if (kept.only_id >= 0) {
    if (!team.Leads()) return;
    list(0, kept.only_id, 1);
    return summarize(1, kept.cutoff);
  }
  float least = kInfinity;
  const auto count_of = [&](const Octet& octet) {
    return octet.Sum([&](int, float value) {
      if (value >= kept.cutoff) least = fminf(least, value);
      return uint32_t{value >= kept.cutoff};
    });
  };
  const auto list_octet = [&](int first_id, const Octet& octet, uint64_t place, uint64_t) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float value = octet.values[i];
      if (value >= kept.cutoff)
        list(place++, first_id + i, Probability(weigher(value), kept.total));
    }
    return true;
  };
  const Segments segments(storage, team, reader, count_of);
  for (int segment = WarpId(); segment < segments.count(); segment += kWarps) {
    const uint64_t end = segments.Before(segment + 1);
    if (segments.Before(segment) == end || segments.Before(segment) >= max_kept) continue;
    const uint64_t reached = segments.Retrace(reader, segment, count_of, list_octet);
    // A row that is rewritten meanwhile must not leave an earlier batch's bytes in the list.
    for (uint64_t place = reached + LaneId(); place < end; place += 32) list(place, 0, 0);
  }
  const Key key = -team.Reduce(Peak{-ToKey(least)}).key;
  if (team.Leads()) summarize(static_cast<int32_t>(segments.total()), FromKey(key));
}

// All zeros but for a 1 at `id`, if that is a token.
TD_DEVICE void WriteOneHot(const Team& team, const View& probs, int32_t id) {
  for (int i = team.rank * kThreads + ThreadId(); i < probs.size; i += team.size * kThreads) {
    probs.Set(i, i == id ? 1.0F : 0.0F);
  }
}

TD_DEVICE void WriteProbs(const Team& team, const Reader& reader, const Kept& kept,
                          const Weigher& weigher, const View& probs) {
  if (kept.only_id >= 0) return WriteOneHot(team, probs, kept.only_id);
  reader.ForEachOwn<kCold>([&](int index, int first_id, Octet& octet) {
    octet.Map([&](int, float value) {
      return value >= kept.cutoff ? Probability(weigher(value), kept.total) : 0;
    });
    const float* values = octet.values;
    auto* out = reinterpret_cast<float4*>(probs.As<float>() + first_id);
    if (reader.slice.Whole(index) && reinterpret_cast<uintptr_t>(out) % 16 == 0) {
      out[0] = {values[0], values[1], values[2], values[3]};
      out[1] = {values[4], values[5], values[6], values[7]};
      return;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (first_id + i >= 0) probs.Set(first_id + i, values[i]);
    }
  });
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_KEPT_CUH_
