// A pass that measures a row exactly against a window of values, and lists the tokens inside it.
#ifndef KERNELS_CUDA_TALLY_CUH_
#define KERNELS_CUDA_TALLY_CUH_

#include <cstdint>

#include "kernels/cuda/reader.cuh"

namespace tokendraw::cuda {

// Adds values to shared.exposed.found, until that is full.
class Collector {
 public:
  // `wanted` has a bit for each of the octet's values. Few are set, so a loop beats unrolling.
  template <typename Visit>
  TD_DEVICE void Add(int first_id, const Octet& octet, uint32_t wanted, Visit visit) {
    if (wanted == 0) return;
    int slot = full_ ? kListCapacity : atomicAdd(&shared.found_count, __popc(wanted));
    full_ = slot > kListCapacity || full_;
    for (; wanted != 0; wanted &= wanted - 1, ++slot) {
      const int index = __ffs(wanted) - 1;
      const float value = octet.At(index);
      if (slot < kListCapacity) shared.exposed.found[slot] = {value, first_id + index};
      visit(value);
    }
  }

  TD_DEVICE void AddFrom(float bound, int first_id, const Octet& octet) {
    if (full_) return;
    uint32_t wanted = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) wanted |= octet.values[i] >= bound ? 1U << i : 0;
    Add(first_id, octet, wanted, [](float) {});
  }

  TD_DEVICE bool full() const { return full_; }

 private:
  bool full_ = false;
};

// Follows the collectors and a __syncthreads, and precedes a Sync.
TD_DEVICE void ExposeFound(const Team& team, uint64_t total) {
  if (ThreadId() == 0) {
    team.Expose(&shared.exposed.found_summary, Found{total, shared.found_count});
    shared.found_count = shared.list_count = 0;
  }
  if (!team.mirrors) return;
  __syncthreads();
  team.ExposeAll(shared.exposed.found, min(shared.exposed.found_summary.count, kListCapacity));
}

// Gives every block all that the team found, in shared.exposed.list and in no order, if it fits.
// Returns the count, and contributes each block's total as a Sum.
TD_DEVICE int MergeFound(const Team& team) {
  static_assert(kMaxTeamSize <= kWarps);
  // The warps divide evenly among the blocks.
  const int peer = WarpId() & (team.size - 1);
  const Candidate* from = team.At(peer, shared.exposed.found);
  int first = 32 * (WarpId() >> team.halvings());
  // Loaded before the count is known, to spare a round trip.
  Candidate candidate = from[first + LaneId()];
  const Found found = *team.At(peer, &shared.exposed.found_summary);
  if (first == 0 && LaneId() == 0) {
    As<Sum>(shared.partials[peer]) = {found.total};
    if (found.count > kListCapacity) atomicAdd(&shared.list_count, kListCapacity + 1);
  }
#pragma unroll 1
  while (first < found.count && found.count <= kListCapacity) {
    const int count = min(found.count - first, 32);
    const int slot =
        FromLane(LaneId() == 0 ? atomicAdd(&shared.list_count, count) : 0, 0) + LaneId();
    if (LaneId() < count && slot < kListCapacity) shared.exposed.list[slot] = candidate;
    first += kThreads >> team.halvings();
    if (first < found.count) candidate = from[first + LaneId()];
  }
  __syncthreads();
  return shared.list_count;
}

// What a search adds up: tokens, for top-k.
struct ByCount {
  using Amount = uint32_t;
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
  using Amount = uint64_t;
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

// Measures the values from `floor` up, and exposes those in [low, high].
template <typename Measure>
TD_DEVICE Tally TallyWindow(const Team& team, const Reader& reader, Measure measure, float floor,
                            float low, float high) {
  typename Measure::Amount total = 0;
  typename Measure::Amount above = 0;
  typename Measure::Amount below = 0;
  uint32_t inside_count = 0;
  float lowest = kInfinity;
  float highest = -kInfinity;
  Collector collector;
  reader.ForEachOwn<kHot>([&](int, int first_id, Octet& octet) {
    octet.DropBelow(floor);
    uint32_t inside = 0;
    measure.ForEach(octet, [&](int i, auto amount) {
      const bool is_above = octet.values[i] > high;
      const bool is_below = !(octet.values[i] >= low);
      total += amount;
      if (is_above) above += amount;
      if (is_below) below += amount;
      if (!is_above && !is_below) inside |= 1U << i;
    });
    inside_count += __popc(inside);
    // In a row of ties, every octet would otherwise take the slow loop.
    if (inside == 0xFF && collector.full()) {
#pragma unroll
      for (const float value : octet.values) lowest = fminf(lowest, value);
      highest = fmaxf(highest, octet.Max());
      return;
    }
    collector.Add(first_id, octet, inside, [&](float value) {
      lowest = fminf(lowest, value);
      highest = fmaxf(highest, value);
    });
  });
  __syncthreads();
  Team::Contribute(Tally{total, above, below, inside_count, ToKey(lowest), ToKey(highest)});
  ExposeFound(team, 0);
  __syncthreads();
  return team.ReduceContributed<Tally>();
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TALLY_CUH_
