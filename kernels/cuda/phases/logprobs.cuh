// Phase 5, reports: log-probabilities of the drawn tokens with their ranks, of named ids, and of
// the top N.
//
// A log-probability needs the total weight of its kind's distribution. The pass that takes it also
// lists a new head, which usually answers the ranks and the top N without reading the row again.
#ifndef KERNELS_CUDA_PHASES_LOGPROBS_CUH_
#define KERNELS_CUDA_PHASES_LOGPROBS_CUH_

#include "kernels/cuda/phases/draw.cuh"
#include "kernels/cuda/phases/sums.cuh"
#include "kernels/cuda/phases/top_n.cuh"

namespace tokendraw::cuda {

// A head of this size usually holds the drawn token too, whose rank then needs no pass.
inline constexpr int kRankGroups = 128;

// The segments are used once the head's list is done with, and may share its memory.
struct LogprobStorage {
  HeadStorage head;
  SegmentStorage& segments;
};

// Raw log-probabilities are of the row without its controls. That has another top, and may hold
// faults that a mask hid. Changes `slice`, and scans again.
TD_DEVICE RowTop SwitchToRaw(TopStorage& storage, const Team& team, Slice& slice,
                             const Adjustments& adjustments) {
  for (int step = Slice::kControls;; step = Slice::kDropFaults) {
    __syncthreads();  // nobody still reads the slice as it was
    if (ThreadId() == 0) slice.steps ^= step;
    __syncthreads();  // everybody reads it as it is now
    const RowTop top = FindTop(storage, team, {slice, adjustments});
    const bool faulty = CheckMax(top.max, slice.has(Slice::kProbabilities)) != Reason::kNone;
    if (!faulty || step == Slice::kDropFaults) return top;
  }
}

// Whether every block knows the drawn tokens without reading them back.
TD_DEVICE bool TokensKnown(const TaskStorage& task, const Kept& kept) {
  return kept.only_id >= 0 || (kept.first_token >= 0 && task.num_samples() == 1);
}

// Comes between the draw and the log-probabilities.
TD_DEVICE void PublishTokens(const Team& team, const TaskStorage& task, const Kept& kept) {
  if (!TokensKnown(task, kept)) __threadfence();  // this block's tokens, before the barrier
  team.Sync();  // no peer still reads what the next phase overwrites
  if (!TokensKnown(task, kept)) __threadfence();  // the barrier, before reading its peers' tokens
}

// `kth_largest(floor, k)` searches the row, for a top N that the head does not hold.
template <typename KthLargest>
TD_DEVICE void WriteLogprobs(const LogprobStorage& storage, const Team& team,
                             const TaskStorage& task, float max, const Kept& kept,
                             KthLargest kth_largest) {
  const Reader reader = task.reader();
  const Results& results = task.results;
  const CandidateList& list = storage.head.list;
  const int top_n = results.top_ids.size;
  const bool drawn = task.wanted.logprob_kind == LogprobKind::kDrawn;
  const float floor = drawn ? kept.cutoff : LeastPossible(max);
  const double temperature = LogprobTemperature(task.wanted.logprob_kind, task.params);
  const Weigher weigher{max, WeightScale(temperature), task.plan.probabilities};
  const float bound =
      BoundOf(storage.head.bins, team.block(), min(::max(top_n, kRankGroups), kMaxHeadGroups),
              fminf(storage.head.top.GroupMax(team), max), floor, max, weigher.probabilities);
  const Head head = ListHead(storage.head, team, reader, bound, !drawn, weigher, kLowest);
  const int listed = head.listed() ? head.count : 0;
  const Scoring score{{weigher, temperature, floor, drawn ? kept.total : head.total},
                      drawn ? kept.only_id : -1};

  const auto count_greater = [&](float value) -> uint64_t {
    uint32_t count = 0;
    // Ranks count the values above a ceiling too.
    Slice whole = task.slice;
    whole.steps &= ~Slice::kCeiling;
    if (listed > 0 && value >= bound && whole.steps == task.slice.steps) {
      for (int i = LaneId(); i < listed; i += 32) count += list.tokens[i].value > value;
      return WarpSum(count);
    }
    Reader{whole, task.adjustments}.ForEachOwn<kHot>([&](int, int, const Octet& octet) {
      count += octet.Sum([&](int, float other) { return uint32_t{other > value}; });
    });
    return team.Reduce(Sum{count}).value;
  };
  // The samples, and then the target.
#pragma unroll 1
  for (int turn = 0; turn < task.num_samples() + (task.target_id ? 1 : 0); ++turn) {
    const bool target = turn == task.num_samples();
    const View& logprobs = target ? results.target_logprobs : results.sampled_logprobs;
    const View& ranks = target ? results.target_ranks : results.ranks;
    const int32_t* written =
        results.tokens.As<int32_t>() + turn * ElementBytes(results.tokens.dtype) / 4;
    const int64_t token = target                    ? task.target_id[0].Integer()
                          : TokensKnown(task, kept) ? kept.first_token
                                                    : __ldcv(written);
    const bool known = token >= 0 && token < task.slice.vocab;
    const float value = known ? reader.ValueAt(token) : kInfinity;
    if (team.Leads()) logprobs.Set(target ? 0 : turn, known ? score(token, value) : 0);
    if (!ranks) continue;
    // One thread's reading decides for all, in case the row is being rewritten.
    const float agreed = FromKey(team.Reduce(Peak{team.Leads() ? ToKey(value) : INT32_MIN}).key);
    const auto rank = static_cast<int32_t>(1 + count_greater(agreed));
    if (team.Leads()) ranks.Set(target ? 0 : turn, known ? rank : 0);
  }
  if (task.wanted.entropy) {
    const Sums sums = score.only_id >= 0
                          ? Sums{kTopWeight}
                          : SumRow<kCold>(team, reader, {floor, max}, Surprises{weigher});
    if (team.Leads()) results.entropies.Set(0, static_cast<float>(Surprises::Entropy(sums)));
  }
  for (int i = team.rank * kThreads + ThreadId(); i < task.logprob_token_ids.size;
       i += team.size * kThreads) {
    const int64_t id = task.logprob_token_ids[i].Integer();
    const bool known = id >= 0 && id < task.slice.vocab;
    results.requested_logprobs.Set(i, known ? score(id, reader.ValueAt(id)) : NAN);
  }

  if (top_n == 0) return;
  if (score.only_id >= 0) {
    if (team.Leads()) WriteTop(results, 0, score.only_id, 0);
    PadTop(team, results, 1);
  } else if (listed > 0 && listed <= kThreads && (listed >= top_n || bound == floor)) {
    WriteTopFromList(list, team, listed, score, results);
  } else {
    WriteTopFromRow(storage.segments, team, reader, kth_largest(floor, top_n), score, results);
  }
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_LOGPROBS_CUH_
