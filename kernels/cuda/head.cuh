// The short cut that nearly every language model's row takes: list the few tokens at the top, and
// settle everything among those.
//
// Threads of equal index form a group across the team. If k groups have a maximum from some bound
// up, so do k tokens, and only the threads that reach the bound need to be read again.
#ifndef KERNELS_CUDA_HEAD_CUH_
#define KERNELS_CUDA_HEAD_CUH_

#include <cstdint>

#include "kernels/cuda/select.cuh"
#include "kernels/cuda/tally.cuh"
#include "kernels/cuda/top.cuh"

namespace tokendraw::cuda {

// More groups than this leave too loose a bound.
inline constexpr int kMaxHeadGroups = kThreads * 3 / 4;

TD_DEVICE float GroupMax(const Team& team, const RowTop& top) {
  float max = top.thread_max;
  if (team.size == 1) return max;
#pragma unroll
  for (int peer = 0; peer < kMaxTeamSize; ++peer) {
    if (peer < team.size) max = fmaxf(max, *team.At(peer, &shared.exposed.thread_maxima[ThreadId()]));
  }
  return max;
}

// A value that at least `groups` tokens reach, given that so many groups reach `floor`.
TD_DEVICE float BoundOf(int groups, float group_max, float floor, float max) {
  const Depths depths{ToKey(max)};
  const Selected selected = Select(
      kThreads, [&](int) { return Item{depths.Of(group_max), group_max >= floor}; },
      [&](uint64_t) { return static_cast<uint64_t>(groups); }, Depths::kLikelySpan, groups / 4 + 8);
  return depths.ValueAt(selected.position);
}

struct Head {
  uint64_t total = 0;  // only from ListAndWeigh
  uint32_t count = 0;

  // Whether shared.exposed.list holds the tokens.
  TD_DEVICE bool listed() const { return count <= kListCapacity; }
  TD_DEVICE Head OverWarp() const { return {WarpSum(total), WarpSum(count)}; }
};

TD_DEVICE Head FinishHead(const Team& team, const Head& own) {
  const Head of_block = BlockReduce(own);
  if (ThreadId() == 0) shared.hot_count = 0;
  ExposeFound(team, of_block.count);
  const Head of_lane = team.Share(of_block);
  const Head head = of_lane.OverWarp();
  if (head.listed()) MergeFound(team, of_lane.count);
  return head;
}

// Lists the tokens from `bound` up. The whole block shares the reading for its hot threads.
TD_DEVICE Head ListHead(const Team& team, const Reader& reader, const RowTop& top,
                                float bound) {
  if (top.thread_max >= bound) shared.hot_threads[atomicAdd(&shared.hot_count, 1)] = ThreadId();
  __syncthreads();
  const int hot = shared.hot_count;
  Collector collector{bound, kInfinity};
  // Each hot thread gets `helpers` threads, which take its octets in turn.
  const int helpers = kThreads / max(hot, 1);
  if (ThreadId() < hot * helpers) {
    const int first = reader.begin() + shared.hot_threads[ThreadId() % hot] + ThreadId() / hot * kThreads;
    reader.Walk<kHot>([&](int step) { return first + step * helpers * kThreads; },
                [&](int, int first_id, const Octet& octet) {
                  if (octet.Max() >= bound) collector.Add(first_id, octet);
                });
  }
  return FinishHead(team, {0, collector.count});
}

// Lists the tokens from `bound` up, and weighs the whole row in the same pass.
TD_DEVICE Head ListAndWeigh(const Team& team, const Reader& reader, float bound,
                                          const Weigher& weigher) {
  Collector collector{bound, kInfinity};
  uint64_t total = 0;
  reader.ForEachOwn<kHot>([&](int, int first_id, const Octet& octet) {
    total += octet.Mass(weigher);
    if (octet.Max() >= bound) collector.Add(first_id, octet);
  });
  return FinishHead(team, {total, collector.count});
}

// The highest listed value that reaches the target with those above it, counting from `floor` up.
// `floor` if there is none.
template <typename Measure, typename TargetOf>
TD_DEVICE float CutoffInList(int count, float high, float floor, uint32_t likely_span,
                                     Measure measure, TargetOf target_of) {
  const Depths depths{ToKey(high)};
  const auto item_at = [&](int i) {
    const float value = shared.exposed.list[i].value;
    return Item{depths.Of(value), value >= floor ? measure(value) : 0};
  };
  const Selected selected = Select(count, item_at, target_of, likely_span);
  return selected.reached ? depths.ValueAt(selected.position) : floor;
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_HEAD_CUH_
