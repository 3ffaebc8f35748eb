// Phase 2: lists the head, the few tokens at the top of the row. For a language model's row the
// head nearly always holds the whole kept set, so everything can be settled among those.
//
// The bound of the head comes from the scan. If k groups of threads have a maximum from some value
// up, then so do at least k tokens; and only the threads that reach it need to read again.
#ifndef KERNELS_CUDA_PHASES_HEAD_CUH_
#define KERNELS_CUDA_PHASES_HEAD_CUH_

#include "kernels/cuda/phases/measures.cuh"
#include "kernels/cuda/phases/top.cuh"

namespace tokendraw::cuda {

// More groups than this leave too loose a bound.
inline constexpr int kMaxHeadGroups = kThreads * 3 / 4;

struct HeadStorage {
  const TopStorage& top;
  SelectStorage& bins;
  FoundStorage& found;
  CandidateList& list;  // holds the head on return
};

// A value that about `groups` groups reach, and at least that many but for rounding; `floor` if
// too few reach even that. Each thread brings one group's maximum.
TD_DEVICE float BoundOf(SelectStorage& bins, Block& block, int groups, float group_max, float floor,
                        float max, bool probabilities) {
  const int tolerance = groups / 4 + 16;
  // A histogram with bins of 1/24 suits a language model's logits. It has a coarse and a fine
  // level, each small enough that every warp can scan it for itself.
  if (!probabilities) {
    constexpr float kBinsPerUnit = 24;
    constexpr int kFine = kThreads / 32;
    if (group_max >= floor) {
      const auto bin = static_cast<unsigned>(fminf((max - group_max) * kBinsPerUnit, kThreads - 1));
      atomicAdd(&bins.lower[bin], 1);
      atomicAdd(&bins.upper[bin / kFine], 1);
    }
    __syncthreads();  // every group is counted before the bins are read
    const uint32_t coarse_count = bins.upper[LaneId()];
    const uint32_t through = WarpRunningSum(coarse_count);
    const int coarse = FirstLaneWhere(through >= groups);
    const uint32_t count = bins.lower[::max(coarse, 0) * kFine + LaneId() % kFine];
    const uint32_t reached = FromLane(through - coarse_count, coarse) + WarpRunningSum(count);
    const int fine = FirstLaneWhere(reached >= groups);
    const int bin = coarse * kFine + fine;
    const bool tight = FromLane(reached, fine) <= groups + tolerance && bin < kThreads - 1;
    __syncthreads();  // every warp has read the bins before they are cleared
    bins.lower[ThreadId()] = bins.upper[ThreadId()] = 0;
    if (coarse < 0) return floor;
    if (tight) return fmaxf(floor, max - static_cast<float>(bin + 1) * (1 / kBinsPerUnit));
    __syncthreads();  // the bins are clear before Select fills them
  }
  const Depths depths{ToKey(max)};
  const Selected selected = Select(
      bins, block, kThreads, [&](int) { return Item{depths.Of(group_max), group_max >= floor}; },
      [&](uint64_t) { return static_cast<uint64_t>(groups); }, Depths::kLikelySpan, tolerance);
  return selected.reached ? depths.ValueAt(selected.position) : floor;
}

struct Head {
  int count;
  uint64_t total;  // of the row, if it was weighed

  // Whether the tokens fitted into the list.
  TD_DEVICE bool listed() const { return count <= kListCapacity; }
};

// Most threads that reach the bound do so in one octet, which they read again. For any other, the
// whole warp reads all its octets, unless the warp has many such.
TD_DEVICE void CollectSparsely(const TopStorage& top, FoundStorage& found, const Reader& reader,
                               float bound) {
  const bool hot = top.maxima[ThreadId()] >= bound;
  if (!__any_sync(kAllLanes, hot)) return;
  const bool spread = top.seconds[ThreadId()] >= bound;
  const uint32_t spread_lanes = __ballot_sync(kAllLanes, spread);
  reader.Specialize<kHot>([&](const Reader& self) {
    const Slice& slice = self.slice;
    const bool each_its_own = __popc(spread_lanes) * kThreads >= slice.end - slice.begin;
    uint32_t waiting = each_its_own ? 0 : spread_lanes;
    const int base = slice.begin + 32 * WarpId();
    int index = slice.end;
    if (spread ? each_its_own : hot) {
      index = base + LaneId() + (spread ? 0 : top.steps[ThreadId()] * kThreads);
    }
    Collector collector{found};
#pragma unroll 1
    for (int stride = spread ? kThreads : slice.end;; stride = 32 * kThreads) {
#pragma unroll 1
      for (; index < slice.end; index += stride) {
        collector.AddFrom(bound, slice.FirstId(index), self.Read(index));
      }
      if (waiting == 0 || __any_sync(kAllLanes, collector.full)) return;
      index = base + __ffs(waiting) - 1 + LaneId() * kThreads;
      waiting &= waiting - 1;
    }
  });
}

// Lists the tokens from `bound` up. With `weigh`, the same pass weighs the row from `floor` up.
TD_DEVICE Head ListHead(const HeadStorage& storage, const Team& team, const Reader& reader,
                        float bound, bool weigh, const Weigher& weigher, float floor) {
  if (weigh) {
    Collector collector{storage.found};
    uint64_t total = 0;
    reader.ForEachOwn<kHot>([&](int, int first_id, Octet& octet) {
      if (octet.Max() >= bound) collector.AddFrom(bound, first_id, octet);
      octet.DropBelow(floor);
      total += octet.Mass(weigher);
    });
    team.block().Contribute(Sum{total});
  } else {
    CollectSparsely(storage.top, storage.found, reader, bound);
  }
  __syncthreads();  // the block's candidates and weights are complete before they are summed up
  storage.found.Expose(team, weigh && WarpId() == 0 ? team.block().Contributed<Sum>().value : 0);
  team.Sync();  // every block's candidates are written before any block reads them
  const int count = storage.found.Gather(team, storage.list);
  return {count, weigh ? team.block().Contributed<Sum>(team.size).value : 0};
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_HEAD_CUH_
