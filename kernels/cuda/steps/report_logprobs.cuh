// Log-probabilities, ranks, the top N and the entropy.
#ifndef KERNELS_CUDA_STEPS_REPORT_LOGPROBS_CUH_
#define KERNELS_CUDA_STEPS_REPORT_LOGPROBS_CUH_

#include "kernels/contract/scores.h"
#include "kernels/contract/tidy.h"
#include "kernels/cuda/steps/report_kept.cuh"

namespace tokendraw::cuda {
namespace {

// From here on the row is read as it was sent. Returns its maximum.
TD_DEVICE float ReadRaw() {
  Shared& s = Block();
  __syncthreads();
  if (Thread() == 0) s.reading = {.maxima = s.layout.report_max, .raw = true}, s.list.from = NAN;
  __syncthreads();
  return IndexMax();
}

// The scan has weighed each group, so this reads only the index.
TD_DEVICE Sums SumByGroup(const Weigher& weigher) {
  const bool entropy = Block().batch.wanted.entropy;
  Sums sums;
  ForEachOwnGroup([&](int group) {
    const GroupSums own{ReportMaxima()[group], ReportWeights()[group],
                        entropy ? ReportHalvings()[group] : 0};
    own.AddTo(sums, weigher);
  });
  return {BlockSum(sums.first), entropy ? BlockSum(sums.second) : 0};
}

TD_APART int32_t RankOf(float value, float max) {
  if (!(value < max)) return 1;
  const Band greater{NextAbove(value), kInfinity};
  // Without edits, Collect's count is the answer even if the list cannot hold them.
  if (!ListFrom(greater.low) && !IsEdited() && !IsProbabilities()) return 1 + Block().list.size;
  uint32_t count = 0;
  ForEachIn(greater, [&](float, int) { ++count; });
  return 1 + static_cast<int32_t>(BlockSum(count));
}

// A few are put in order on their way out. Many are sorted where they lie, if anybody asks.
TD_DEVICE void WriteTop(const TokenSet& possible, const LogprobScorer& scorer) {
  Shared& s = Block();
  const View ids = s.task.results.top_ids;
  const View logprobs = s.task.results.top_logprobs;
  const bool few = ids.size <= kTopSize;
  const TokenSet top = Likeliest(possible, ids.size);
  ForEachIn<1>(top.band, [&](float value, int id) {
    if (!top.Holds(value, id)) return;
    const int place = atomicAdd(&s.top_size, 1);
    const Token token{scorer(value), id};
    if (few && place < ids.size) s.top[place] = token;
    if (!few) ids.Set(place, id), logprobs.Set(place, token.value);
  });
  __syncthreads();
  const int size = min(s.top_size, ids.size);
  ForEachOwn(ids.size, [&](int i) {
    if (i >= size) return ids.Set(i, -1), logprobs.Set(i, -kInfinity);
    if (!few) return;
    const Token own = s.top[i];
    int place = 0;
#pragma unroll 4
    for (int j = 0; j < size; ++j)
      place +=
          (s.top[j].value > own.value) | ((s.top[j].value == own.value) & (s.top[j].id < own.id));
    ids.Set(place, own.id);
    logprobs.Set(place, own.value);
  });
  if (few || !s.batch.wanted.tidy) return;
  __syncthreads();
  SortTop(ids, logprobs.As<float>(), Thread(), kThreads, [] { __syncthreads(); });
}

TD_APART void ReportLogprobs(const TokenSet kept, float max) {
  Shared& s = Block();
  const Results& results = s.task.results;
  const LogprobKind kind = s.batch.wanted.logprob_kind;
  const bool drawn = kind == LogprobKind::kDrawn;
  if (!drawn && !ReportsOnThisReading()) max = ReadRaw();
  const TokenSet possible = drawn ? kept : TokenSet{{LeastPossible(max), max}};
  const Weigher weigher{possible.band.high, ReportScale(), IsProbabilities()};
  const Sums sums = !drawn                   ? SumByGroup(weigher)
                    : s.batch.wanted.entropy ? SumKept(kept, Surprises{weigher})
                                             : SumKept(kept, Weights{weigher});
  // One thread makes it, because many GPUs are slow in float64.
  if (Thread() == 0) {
    s.scorer = {weigher, LogprobTemperature(kind, s.task.params), possible.band.low, sums.first};
    s.top_size = 0;
  }
  if (Thread() == 32 && results.entropies)
    results.entropies.Set(0, static_cast<float>(Surprises::Entropy(sums)));
  __syncthreads();
  if (results.top_ids) WriteTop(possible, s.scorer);

  // The samples, the target and the requested ids are all tokens to score.
  const int samples = results.tokens.size;
  const int ranked = samples + !!s.task.target_id;
  const auto token = [&](int i) -> int64_t {
    if (i == 0) return s.first_token;
    const View& list = i < samples  ? results.tokens
                       : i < ranked ? s.task.target_id
                                    : s.task.logprob_token_ids;
    const int64_t id = list[i - (i < samples ? 0 : i < ranked ? samples : ranked)].Integer();
    return id >= 0 && id < s.task.row.vocab ? id : -1;
  };
  ForEachOwn(ranked + s.task.logprob_token_ids.size, [&](int i) {
    const auto id = static_cast<int>(token(i));
    float score = i < ranked ? 0 : NAN;
    if (id >= 0)
      score = possible.IsGreedy() && id != possible.last_id ? -kInfinity : s.scorer(ValueAt(id));
    if (i < samples) return results.sampled_logprobs.Set(i, score);
    i < ranked ? results.target_logprobs.Set(0, score)
               : results.requested_logprobs.Set(i - ranked, score);
  });
#pragma unroll 1
  for (int i = results.ranks ? 0 : samples; i < (results.target_ranks ? ranked : samples); ++i) {
    // All threads must agree, also if the row is being rewritten.
    Token own{};
    if (Thread() == 0 && (own.id = static_cast<int>(token(i))) >= 0) own.value = ValueAt(own.id);
    own = Broadcast(Thread() == 0, own);
    const int32_t rank = own.id < 0 ? 0 : RankOf(own.value, max);
    if (Thread() == 0) i < samples ? results.ranks.Set(i, rank) : results.target_ranks.Set(0, rank);
  }
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STEPS_REPORT_LOGPROBS_CUH_
