// Phase 1, the scan: finds the row's maximum and where it first occurs.
//
// It is the only pass that must come from DRAM, so it also notes what makes later passes cheap:
// each thread's own maximum. A thread whose maximum is below some bound need not be asked again
// for the tokens above that bound.
#ifndef KERNELS_CUDA_PHASES_TOP_CUH_
#define KERNELS_CUDA_PHASES_TOP_CUH_

#include "kernels/cuda/row/scan.cuh"

namespace tokendraw::cuda {

// Valid until the next FindTop.
struct TopStorage {
  // Of each thread's octets: the highest maximum, which of them has it, and the next highest.
  float maxima[kThreads];
  uint16_t steps[kThreads];
  float seconds[kThreads];
  // A team has kThreads groups, whatever its size: a block's threads whose index is equal modulo
  // its share of them form one.
  float group_maxima[kThreads / 2];

  // A different group's for each thread.
  TD_DEVICE float GroupMax(const Team& team) const {
    if (team.size == 1) return maxima[ThreadId()];
    const int group = ThreadId() & ((kThreads >> team.halvings()) - 1);
    return *team.At((ThreadId() << team.halvings()) / unsigned{kThreads}, &group_maxima[group]);
  }
};

struct RowTop {
  float max;  // NaN if the row holds one
  int32_t octet;
};

// A reducible maximum with its first octet.
struct Peak {
  Key key = INT32_MIN;  // INT32_MAX, which is a NaN's key, if the row holds any
  int32_t octet = INT32_MAX;

  TD_DEVICE Peak OverWarp() const {
    const Key highest = WarpMax(key);
    return {highest, WarpMin(key == highest ? octet : INT32_MAX)};
  }
};

struct ThreadPeak {
  float max = -kInfinity;
  float second = -kInfinity;
  int32_t octet = INT32_MAX;

  TD_DEVICE void Add(int index, float octet_max) {
    second = fmaxf(second, fminf(max, octet_max));
    if (octet_max > max || (octet_max == max && index < octet)) octet = index;
    max = MaxOrNan(max, octet_max);
  }
  TD_DEVICE Peak AsPeak() const { return {max != max ? INT32_MAX : ToKey(max), octet}; }
};

// Warps other than the first run `meanwhile` during the exchange.
template <typename Meanwhile = Nothing>
TD_DEVICE RowTop FindTop(TopStorage& storage, const Team& team, const Reader& reader,
                         Meanwhile meanwhile = {}) {
  ThreadPeak own;
  Scan(reader, [&](int index, float max) { own.Add(index, max); });
  storage.maxima[ThreadId()] = own.max;
  storage.seconds[ThreadId()] = own.second;
  storage.steps[ThreadId()] = static_cast<unsigned>(own.octet - reader.slice.begin) / kThreads;
  team.block().Contribute(own.AsPeak());
  __syncthreads();  // the threads' maxima are written before groups and the block combine them
  if (team.size > 1) {
    const int groups = kThreads >> team.halvings();
    if (ThreadId() < groups) {
      float max = -kInfinity;
#pragma unroll
      for (unsigned i = 0; i < kMaxTeamSize; ++i) {
        max = fmaxf(max, storage.maxima[(ThreadId() + i * groups) % kThreads]);
      }
      team.Expose(&storage.group_maxima[ThreadId()], max);
    }
    __syncthreads();  // the groups' maxima are written before the exchange publishes them
  }
  const Peak peak = team.ReduceContributed<Peak>(meanwhile);
  return {FromKey(peak.key), peak.octet};
}

// The lowest id among the maxima. For a whole warp.
TD_DEVICE int32_t FirstMaximum(const Reader& reader, const RowTop& top) {
  const int first = reader.slice.FirstId(top.octet);
  const int id = min(max(first + LaneId() % 8, 0), reader.slice.vocab - 1);
  return FromLane(id, max(FirstLaneWhere(reader.ValueAt(id) == top.max), 0));
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_TOP_CUH_
