// Phase 5, reports: the N greatest tokens with their log-probabilities, ties going to the lower id.
#ifndef KERNELS_CUDA_PHASES_TOP_N_CUH_
#define KERNELS_CUDA_PHASES_TOP_N_CUH_

#include "kernels/contract/scores.h"
#include "kernels/cuda/row/candidates.cuh"
#include "kernels/cuda/row/segments.cuh"

namespace tokendraw::cuda {

struct Scoring {
  LogprobScorer scorer;
  int32_t only_id;  // the one possible token, or -1

  TD_DEVICE float operator()(int32_t id, float value) const {
    return only_id >= 0 && id != only_id ? -kInfinity : scorer(value);
  }
};

TD_DEVICE void WriteTop(const Results& results, int64_t place, int32_t id, float logprob) {
  results.top_ids.Set(place, id);
  results.top_logprobs.Set(place, logprob);
}

TD_DEVICE void PadTop(const Team& team, const Results& results, int filled) {
  for (int place = filled + team.rank * kThreads + ThreadId(); place < results.top_ids.size;
       place += team.size * kThreads) {
    WriteTop(results, place, -1, -kInfinity);
  }
}

// A warp of the first block ranks each listed token against all the others. `count` is at most
// kThreads, so that a lane can remember each rank that its warp finds.
TD_DEVICE void WriteTopFromList(const CandidateList& list, const Team& team, int count,
                                const Scoring& score, const Results& results) {
  const int top_n = results.top_ids.size;
  int own_rank = INT32_MAX;
#pragma unroll 1
  for (int turn = 0; team.rank == 0 && WarpId() + turn * kWarps < count; ++turn) {
    const Candidate token = list.tokens[WarpId() + turn * kWarps];
    int earlier = 0;
    // Most tokens are out of the top N after the first 32.
#pragma unroll 1
    for (int first = 0; first < count && earlier < top_n; first += 32) {
      const Candidate other = list.tokens[min(first + LaneId(), count - 1)];
      const bool before =
          other.value > token.value || (other.value == token.value && other.id < token.id);
      earlier += __popc(__ballot_sync(kAllLanes, before && first + LaneId() < count));
    }
    if (LaneId() == turn) own_rank = earlier;
  }
  if (own_rank < top_n) {
    const Candidate token = list.tokens[WarpId() + LaneId() * kWarps];
    WriteTop(results, own_rank, token.id, score(token.id, token.value));
  }
  PadTop(team, results, count);
}

// `cutoff` is the N-th largest value. The greater tokens come first, and ties fill what is left,
// both in id order. One running sum counts the two, in its low and its high half.
TD_DEVICE void WriteTopFromRow(SegmentStorage& storage, const Team& team, const Reader& reader,
                               float cutoff, const Scoring& score, const Results& results) {
  constexpr uint64_t kTie = uint64_t{1} << 32;
  const auto step_of = [&](int, float value) {
    return value == cutoff ? kTie : uint64_t{value > cutoff};
  };
  const auto counts_of = [&](const Octet& octet) { return octet.Sum(step_of); };
  // Padded first, so that no place stays unwritten if the row is rewritten meanwhile.
  PadTop(team, results, 0);
  __threadfence();  // with the exchange below: all padding lands before any block's tokens
  const Segments segments(storage, team, reader, counts_of);
  __threadfence();  // the other half of that
  const auto greater = static_cast<int>(segments.total() % kTie);
  const auto list_octet = [&](int first_id, const Octet& octet, uint64_t counts, uint64_t) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float value = octet.values[i];
      const int64_t place = value == cutoff ? greater + counts / kTie : counts % kTie;
      counts += step_of(i, value);
      if (value >= cutoff && place < results.top_ids.size) {
        WriteTop(results, place, first_id + i, score(first_id + i, value));
      }
    }
    return true;
  };
  for (int segment = WarpId(); segment < segments.count(); segment += kWarps) {
    if (segments.Before(segment) == segments.Before(segment + 1)) continue;
    segments.Retrace(reader, segment, counts_of, list_octet);
  }
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_TOP_N_CUH_
