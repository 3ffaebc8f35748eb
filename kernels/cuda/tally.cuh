// A pass that measures a row exactly against a window of values, and lists the tokens inside it.
#ifndef KERNELS_CUDA_TALLY_CUH_
#define KERNELS_CUDA_TALLY_CUH_

#include <cstdint>

#include "kernels/cuda/reader.cuh"

namespace tokendraw::cuda {

// Collects the values of [low, high] in shared.exposed.found. It counts on when that is full.
struct Collector {
  float low;
  float high;
  uint32_t count = 0;
  bool full = false;

  TD_DEVICE bool Holds(float value) const { return value >= low && value <= high; }

  TD_DEVICE void Add(int first_id, const Octet& octet) {
    int hits = 0;
#pragma unroll
    for (const float value : octet.values) hits += Holds(value);
    count += hits;
    if (hits == 0 || full) return;
    int slot = atomicAdd(&shared.found_count, hits);
    full = slot + hits > kListCapacity;
    if (full) return;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (Holds(octet.values[i])) shared.exposed.found[slot++] = {octet.values[i], first_id + i};
    }
  }
};

// Follows the block's reduction of its collectors' counts, and precedes the Share of it.
TD_DEVICE void ExposeFound(const Team& team, uint32_t block_count) {
  if (ThreadId() == 0) shared.found_count = 0;
  team.Expose(shared.exposed.found, min(block_count, uint32_t{kListCapacity}));
}

// Gives every block all that the team found, in shared.exposed.list. Lane r passes the count of
// block r, and the counts together fit.
TD_DEVICE void MergeFound(const Team& team, uint32_t count_of_lane) {
  static_assert(kMaxTeamSize <= kWarps);
  // The warps divide evenly among the blocks.
  const int peer = WarpId() & (team.size - 1);
  const int halvings = __ffs(team.size) - 1;
  const int count = static_cast<int>(FromLane(count_of_lane, peer));
  Candidate* to = shared.exposed.list + WarpSum(LaneId() < peer ? count_of_lane : 0);
  const Candidate* from = team.At(peer, shared.exposed.found);
  for (int i = 32 * (WarpId() >> halvings) + LaneId(); i < count; i += kThreads >> halvings) {
    to[i] = from[i];
  }
  __syncthreads();
}

// What a search adds up: tokens, for top-k.
struct ByCount {
  static constexpr bool kExact = true;

  TD_DEVICE uint64_t operator()(float value) const { return value > -kInfinity; }

  template <typename Visit>
  TD_DEVICE void ForEach(const Octet& octet, Visit visit) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) visit(i, uint32_t{octet.values[i] > -kInfinity});
  }
};

// Or their weights, for top-p.
struct ByWeight {
  static constexpr bool kExact = false;  // a histogram of counts only approximates it

  Weigher weigher;

  TD_DEVICE uint64_t operator()(float value) const { return weigher(value); }

  template <typename Visit>
  TD_DEVICE void ForEach(const Octet& octet, Visit visit) const {
    octet.ForEachWeight(weigher, visit);
  }
};

struct Tally {
  uint64_t total = 0;
  uint64_t above = 0;
  uint64_t below = 0;
  uint32_t inside_count = 0;
  Key inside_lowest = INT32_MAX;
  Key inside_highest = INT32_MIN;

  TD_DEVICE Tally OverWarp() const {
    return {WarpSum(total),        WarpSum(above),         WarpSum(below),
            WarpSum(inside_count), WarpMin(inside_lowest), WarpMax(inside_highest)};
  }
};

// Measures the values from `floor` up. Lane r gets the tally of block r.
template <typename Measure>
TD_DEVICE Tally TallyWindow(const Team& team, const Reader& reader, Measure measure,
                                    float floor, float low, float high) {
  Tally tally;
  Collector collector{low, high};
  float lowest = kInfinity;
  float highest = -kInfinity;
  reader.ForEachOwn<kHot>([&](int, int first_id, Octet& octet) {
    octet.DropBelow(floor);
    bool any_inside = false;
    measure.ForEach(octet, [&](int i, auto amount) {
      const float value = octet.values[i];
      tally.total += amount;
      if (value > high) tally.above += amount;
      if (value < low) tally.below += amount;
      any_inside |= collector.Holds(value);
    });
    if (!any_inside) return;
#pragma unroll
    for (const float value : octet.values) {
      if (!collector.Holds(value)) continue;
      lowest = fminf(lowest, value);
      highest = fmaxf(highest, value);
    }
    collector.Add(first_id, octet);
  });
  tally.inside_count = collector.count;
  tally.inside_lowest = ToKey(lowest);
  tally.inside_highest = ToKey(highest);
  tally = BlockReduce(tally);
  ExposeFound(team, tally.inside_count);
  return team.Share(tally);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TALLY_CUH_
