// The short cut that nearly every language model's row takes: list the few tokens at the top, and
// settle everything among those.
//
// If k groups of threads have a maximum from some bound up, so do k tokens, and only the threads
// that reach the bound need to be read again.
#ifndef KERNELS_CUDA_HEAD_CUH_
#define KERNELS_CUDA_HEAD_CUH_

#include <cstdint>

#include "kernels/cuda/select.cuh"
#include "kernels/cuda/tally.cuh"
#include "kernels/cuda/top.cuh"

namespace tokendraw::cuda {

// More groups than this leave too loose a bound.
inline constexpr int kMaxHeadGroups = kThreads * 3 / 4;

// A value that about `groups` groups reach, and at least that many but for rounding; `floor` if
// too few reach even that.
TD_DEVICE float BoundOf(int groups, float group_max, float floor, float max, bool probabilities) {
  const int tolerance = groups / 4 + 16;
  // Bins of 1/24 suit a language model's logits, and a count needs one atomic for each of two
  // levels, which every warp can scan.
  if (!probabilities) {
    constexpr float kBinsPerUnit = 24;
    constexpr int kFine = kThreads / 32;
    if (group_max >= floor) {
      const auto bin = static_cast<unsigned>(fminf((max - group_max) * kBinsPerUnit, kThreads - 1));
      atomicAdd(&shared.bin_lower[bin], 1);
      atomicAdd(&shared.bin_upper[bin / kFine], 1);
    }
    __syncthreads();
    const uint32_t coarse_count = shared.bin_upper[LaneId()];
    const uint32_t through = WarpRunningSum(coarse_count);
    const int coarse = FirstLaneWhere(through >= groups);
    const uint32_t count = shared.bin_lower[::max(coarse, 0) * kFine + LaneId() % kFine];
    const uint32_t reached = FromLane(through - coarse_count, coarse) + WarpRunningSum(count);
    const int fine = FirstLaneWhere(reached >= groups);
    const int bin = coarse * kFine + fine;
    const bool tight = FromLane(reached, fine) <= groups + tolerance && bin < kThreads - 1;
    __syncthreads();
    shared.bin_lower[ThreadId()] = shared.bin_upper[ThreadId()] = 0;
    if (coarse < 0) return floor;
    if (tight) return fmaxf(floor, max - static_cast<float>(bin + 1) * (1 / kBinsPerUnit));
    __syncthreads();
  }
  const Depths depths{ToKey(max)};
  const Selected selected = Select(
      kThreads, [&](int) { return Item{depths.Of(group_max), group_max >= floor}; },
      [&](uint64_t) { return static_cast<uint64_t>(groups); }, Depths::kLikelySpan, tolerance);
  return selected.reached ? depths.ValueAt(selected.position) : floor;
}

struct Head {
  int count;
  uint64_t total;  // of the row, if it was weighed

  // Whether shared.exposed.list holds the tokens.
  TD_DEVICE bool listed() const { return count <= kListCapacity; }
};

// Most threads that reach the bound do so in one octet, which they read again. For any other, the
// whole warp reads all its octets, unless the warp has many such.
TD_DEVICE void CollectSparsely(const Reader& reader, float bound) {
  const bool hot = shared.thread_maxima[ThreadId()] >= bound;
  if (!__any_sync(kAllLanes, hot)) return;
  const bool spread = shared.thread_seconds[ThreadId()] >= bound;
  const uint32_t spread_lanes = __ballot_sync(kAllLanes, spread);
  reader.Specialize<kHot>([&](const Reader& self) {
    const bool each_its_own = __popc(spread_lanes) * kThreads >= self.end() - self.begin();
    uint32_t waiting = each_its_own ? 0 : spread_lanes;
    const int base = self.begin() + 32 * WarpId();
    int octet = self.end();
    if (spread ? each_its_own : hot) {
      octet = base + LaneId() + (spread ? 0 : shared.thread_steps[ThreadId()] * kThreads);
    }
    Collector collector;
#pragma unroll 1
    for (int stride = spread ? kThreads : self.end();; stride = 32 * kThreads) {
#pragma unroll 1
      for (; octet < self.end(); octet += stride) {
        collector.AddFrom(bound, self.FirstId(octet), self.Read(octet));
      }
      if (waiting == 0 || __any_sync(kAllLanes, collector.full())) return;
      octet = base + __ffs(waiting) - 1 + LaneId() * kThreads;
      waiting &= waiting - 1;
    }
  });
}

// Lists the tokens from `bound` up. With `weigh`, the same pass weighs the row from `floor` up.
TD_DEVICE Head ListHead(const Team& team, const Reader& reader, float bound, bool weigh,
                        const Weigher& weigher, float floor) {
  if (weigh) {
    Collector collector;
    uint64_t total = 0;
    reader.ForEachOwn<kHot>([&](int, int first_id, Octet& octet) {
      if (octet.Max() >= bound) collector.AddFrom(bound, first_id, octet);
      octet.DropBelow(floor);
      total += octet.Mass(weigher);
    });
    Team::Contribute(Sum{total});
  } else {
    CollectSparsely(reader, bound);
  }
  __syncthreads();
  ExposeFound(team, weigh && WarpId() == 0 ? Team::Contributed<Sum>().value : 0);
  team.Sync();
  const int count = MergeFound(team);
  return {count, weigh ? Team::Contributed<Sum>(team.size).value : 0};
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
