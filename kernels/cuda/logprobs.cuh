// Log-probabilities: of the drawn tokens with their ranks, of the top N, and of named ids.
#ifndef KERNELS_CUDA_LOGPROBS_CUH_
#define KERNELS_CUDA_LOGPROBS_CUH_

#include <cstdint>

#include "kernels/cuda/draw.cuh"
#include "kernels/scores.h"

namespace tokendraw::cuda {

// A head of this size usually holds the drawn token too, whose rank then needs no pass.
inline constexpr int kRankGroups = 128;

struct Scoring {
  LogprobScorer scorer;
  int32_t only_id;

  TD_DEVICE float operator()(int32_t id, float value) const {
    return only_id >= 0 && id != only_id ? -kInfinity : scorer(value);
  }
};

TD_DEVICE void WriteTop(int slot, int32_t id, float logprob) {
  if (slot >= shared.results->top_n) return;
  shared.results->top_ids[slot] = id;
  shared.results->top_logprobs[slot] = logprob;
}

TD_DEVICE void PadTop(const Team& team, int64_t filled) {
  for (int64_t slot = filled + team.rank * kThreads + ThreadId(); slot < shared.results->top_n;
       slot += team.size * kThreads) {
    WriteTop(static_cast<int>(slot), -1, -kInfinity);
  }
}

// A warp of the first block ranks each listed token against all the others.
TD_DEVICE void WriteTopFromList(const Team& team, int count, const Scoring& score) {
  int own_rank = INT32_MAX;
#pragma unroll 1
  for (int turn = 0; team.rank == 0 && WarpId() + turn * kWarps < count; ++turn) {
    const Candidate token = shared.exposed.list[WarpId() + turn * kWarps];
    int earlier = 0;
    // Most tokens are out of the top N after the first 32.
#pragma unroll 1
    for (int first = 0; first < count && earlier < shared.results->top_n; first += 32) {
      const Candidate other = shared.exposed.list[min(first + LaneId(), count - 1)];
      const bool before =
          other.value > token.value || (other.value == token.value && other.id < token.id);
      earlier += __popc(__ballot_sync(kAllLanes, before && first + LaneId() < count));
    }
    if (LaneId() == turn) own_rank = earlier;
  }
  if (own_rank < shared.results->top_n) {
    const Candidate token = shared.exposed.list[WarpId() + LaneId() * kWarps];
    WriteTop(own_rank, token.id, score(token.id, token.value));
  }
  PadTop(team, count);
}

TD_DEVICE void WriteTopFromRow(const Team& team, const Reader& reader, float max, float floor,
                               const Scoring& score) {
  // Padded first, so that no slot stays unwritten if the row is rewritten meanwhile.
  PadTop(team, 0);
  __threadfence();
  const float cutoff = SearchByCount(team, max, floor, shared.results->top_n);
  // Greater tokens count in the low half, and ties, which fill what is left, in the high half.
  constexpr uint64_t kTie = uint64_t{1} << 32;
  const auto step_of = [&](float value) {
    return value == cutoff ? kTie : uint64_t{value > cutoff};
  };
  const auto counts_of = [&](const Octet& octet) {
    uint64_t counts = 0;
#pragma unroll
    for (const float value : octet.values) counts += step_of(value);
    return counts;
  };
  const Segments segments(team, reader, counts_of);
  __threadfence();
  const auto greater = static_cast<int>(segments.total() % kTie);
  for (int segment = WarpId(); segment < segments.count(); segment += kWarps) {
    if (segments.Before(segment) == segments.Before(segment + 1)) continue;
    segments.Retrace(reader, segment, counts_of,
                     [&](int first_id, const Octet& octet, uint64_t counts, uint64_t) {
#pragma unroll
                       for (int i = 0; i < 8; ++i) {
                         const float value = octet.values[i];
                         const auto slot = static_cast<int>(
                             value == cutoff ? greater + counts / kTie : counts % kTie);
                         counts += step_of(value);
                         if (value >= cutoff && slot < shared.results->top_n) {
                           shared.results->top_ids[slot] = first_id + i;
                           shared.results->top_logprobs[slot] = score(first_id + i, value);
                         }
                       }
                       return true;
                     });
  }
}

TD_DEVICE uint64_t CountGreater(const Team& team, const Reader& reader, float value, int listed,
                                float bound) {
  uint32_t count = 0;
  if (listed > 0 && value >= bound) {
    for (int i = LaneId(); i < listed; i += 32) count += shared.exposed.list[i].value > value;
    return WarpSum(count);
  }
  reader.ForEachOwn<kHot>([&](int, int, const Octet& octet) {
#pragma unroll
    for (const float other : octet.values) count += other > value;
  });
  return team.Reduce(Sum{count}).value;
}

// Without its controls, a row has another top, and may hold faults that a mask hid.
TD_DEVICE RowTop SwitchToRaw(const Team& team) {
  Reader& reader = *shared_reader;
  for (int step = Reader::kControls;; step = Reader::kDropFaults) {
    __syncthreads();
    if (ThreadId() == 0) reader.Toggle(step);
    __syncthreads();
    const RowTop top = FindTop(team, reader);
    const bool faulty = CheckMax(top.max, reader.has(Reader::kProbabilities)) != Reason::kNone;
    if (!faulty || step == Reader::kDropFaults) return top;
  }
}

TD_DEVICE void WriteLogprobs(const Team& team, RowTop top, const Kept& kept) {
  const Reader& reader = *shared_reader;
  const Results& results = *shared.results;
  const bool tokens_known =
      kept.only_id >= 0 || (kept.first_token >= 0 && results.num_samples == 1);
  // Lets every block read the tokens, and write over what its peers were reading.
  if (!tokens_known) __threadfence();
  team.Sync();
  if (!tokens_known) __threadfence();
  if (results.logprob_kind == LogprobKind::kRaw && reader.has(Reader::kControls)) {
    top = SwitchToRaw(team);
  }

  const bool drawn = results.logprob_kind == LogprobKind::kDrawn;
  const float floor = drawn ? kept.cutoff : LeastPossible(top.max);
  const double temperature = LogprobTemperature(results.logprob_kind, *shared.params);
  const Weigher weigher{top.max, WeightScale(temperature), reader.has(Reader::kProbabilities)};
  const int groups = min(max(results.top_n, kRankGroups), kMaxHeadGroups);
  const float bound = BoundOf(groups, GroupMax(team), floor, top.max, weigher.probabilities);
  const Head head = ListHead(team, reader, bound, !drawn, weigher, kLowest);
  const int listed = head.listed() ? head.count : 0;
  const Scoring score{{weigher, temperature, floor, drawn ? kept.total : head.total},
                      drawn ? kept.only_id : -1};

#pragma unroll 1
  for (int sample = 0; sample < results.num_samples; ++sample) {
    const int32_t token = tokens_known ? kept.first_token : __ldcv(results.tokens + sample);
    const float value = reader.ValueAt(min(max(token, 0), reader.vocab() - 1));
    if (results.sampled_logprobs && team.Leads())
      results.sampled_logprobs[sample] = score(token, value);
    if (!results.ranks) continue;
    // One thread's reading decides for all, in case the row is being rewritten.
    const float agreed = FromKey(team.Reduce(Peak{team.Leads() ? ToKey(value) : INT32_MIN}).key);
    const uint64_t greater = CountGreater(team, reader, agreed, listed, bound);
    if (team.Leads()) results.ranks[sample] = static_cast<int32_t>(1 + greater);
  }
  for (int i = team.rank * kThreads + ThreadId(); i < results.num_requested;
       i += team.size * kThreads) {
    const int32_t id = results.requested_ids[i];
    results.requested_logprobs[i] =
        id >= 0 && id < reader.vocab() ? score(id, reader.ValueAt(id)) : nanf("");
  }

  if (results.top_n == 0) return;
  if (score.only_id >= 0) {
    if (team.Leads()) WriteTop(0, score.only_id, 0);
    PadTop(team, 1);
  } else if (listed > 0 && listed <= kThreads && (listed >= results.top_n || bound == floor)) {
    WriteTopFromList(team, listed, score);
  } else {
    WriteTopFromRow(team, reader, top.max, floor, score);
  }
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_LOGPROBS_CUH_
