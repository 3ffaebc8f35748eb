// Phase 1, the scan: finds the row's maximum and where it first occurs.
//
// It is the only pass that must come from DRAM, so it also notes what makes later passes cheap:
// each thread's own maximum. A thread whose maximum is below some bound need not be asked again
// for the tokens above that bound.
#ifndef KERNELS_CUDA_PHASES_TOP_CUH_
#define KERNELS_CUDA_PHASES_TOP_CUH_

#include <cuda_bf16.h>

#include <type_traits>

#include "kernels/cuda/row/reader.cuh"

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

TD_DEVICE float MaxOrNan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || a > b ? a : b;
#endif
}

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

  // `earlier`: whether the octet comes before the best so far, and so wins a tie.
  TD_DEVICE void Add(int index, float octet_max, bool earlier) {
    second = fmaxf(second, fminf(max, octet_max));
    if (earlier ? octet_max >= max : octet_max > max) octet = index;
    max = MaxOrNan(max, octet_max);
  }
};

// The maximum of 16 bytes of elements, compared in pairs where they are 16 bits wide.
template <typename Packed>
TD_DEVICE float PackedMax(const uint4& words) {
  const auto* parts = reinterpret_cast<const Packed*>(&words);
  if constexpr (std::is_same_v<Packed, float>) {
    return MaxOrNan(MaxOrNan(parts[0], parts[1]), MaxOrNan(parts[2], parts[3]));
  } else {
    const Packed max =
        __hmax2_nan(__hmax2_nan(parts[0], parts[1]), __hmax2_nan(parts[2], parts[3]));
    return static_cast<float>(__hmax_nan(max.x, max.y));
  }
}

// The whole octets of a row without controls, with many loads in flight and nothing widened. It
// runs backwards, so that the next pass starts on what is still cached.
template <typename Packed>
TD_DEVICE void ScanWhole(const Slice& slice, int first, int last, ThreadPeak& peak) {
  constexpr int kWords = std::is_same_v<Packed, float> ? 2 : 1;
  constexpr int kOctets = 8 / kWords;
#pragma unroll 1
  for (; last >= first; last -= kOctets * kThreads) {
    const uint4* address = slice.Address(last);
    // A register that is only sometimes written would count as live from the kernel's start.
    uint4 words[kOctets][kWords] = {};
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      if (last - i * kThreads < first) continue;
#pragma unroll
      for (int j = 0; j < kWords; ++j)
        words[i][j] = LoadGlobal(address - i * kThreads * kWords + j);
    }
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      if (last - i * kThreads < first) break;
      float max = PackedMax<Packed>(words[i][0]);
      if (kWords == 2) max = MaxOrNan(max, PackedMax<Packed>(words[i][kWords - 1]));
      peak.Add(last - i * kThreads, max, true);
    }
  }
}

TD_DEVICE ThreadPeak Scan(const Reader& reader) {
  const Slice& slice = reader.slice;
  ThreadPeak peak;
  int rest = slice.begin + ThreadId();
  int after_whole = 0;
  if (slice.plain()) {
    const int first = max(slice.begin, slice.whole_begin);
    const int end = min(slice.end, slice.whole_begin + slice.whole_count);
    const int last = rest + ((end - 1 - rest) & -kThreads);
    if (slice.dtype == Dtype::kBf16) {
      ScanWhole<__nv_bfloat162>(slice, first, last, peak);
    } else if (slice.dtype == Dtype::kF16) {
      ScanWhole<__half2>(slice, first, last, peak);
    } else {
      ScanWhole<float>(slice, first, last, peak);
    }
    // Only partial octets are left: the row's first and last.
    after_whole = last + kThreads;
    if (rest >= first) rest = max(rest, after_whole);
  }
  if (rest >= slice.end || slice.FirstId(rest) >= slice.vocab) return peak;
  reader.Walk<kCold>(
      rest, [&](int index) { return max(index + kThreads, after_whole); },
      [&](int index, int, const Octet& octet) {
        float octet_max = octet.values[0];
#pragma unroll
        for (int i = 1; i < 8; ++i) octet_max = MaxOrNan(octet_max, octet.values[i]);
        peak.Add(index, octet_max, index < peak.octet);
      });
  return peak;
}

// Warps other than the first may do something else while the blocks of a team exchange.
template <typename Meanwhile = Nothing>
TD_DEVICE RowTop FindTop(TopStorage& storage, const Team& team, const Reader& reader,
                         Meanwhile meanwhile = {}) {
  const ThreadPeak own = Scan(reader);
  storage.maxima[ThreadId()] = own.max;
  storage.seconds[ThreadId()] = own.second;
  storage.steps[ThreadId()] = static_cast<unsigned>(own.octet - reader.slice.begin) / kThreads;
  team.block().Contribute(Peak{own.max != own.max ? INT32_MAX : ToKey(own.max), own.octet});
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
