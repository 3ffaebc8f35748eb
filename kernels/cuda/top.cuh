// The first pass, and the only one that must come from DRAM: the row's maximum, where it first
// occurs, and each thread's own maximum.
#ifndef KERNELS_CUDA_TOP_CUH_
#define KERNELS_CUDA_TOP_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/reader.cuh"

namespace tokendraw::cuda {

TD_DEVICE float MaxOrNan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float max;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(max) : "f"(a), "f"(b));
  return max;
#else
  return a != a || a > b ? a : b;
#endif
}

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

  TD_DEVICE void Add(int index, const Octet& values) {
    float octet_max = values.values[0];
#pragma unroll
    for (int i = 1; i < 8; ++i) octet_max = MaxOrNan(octet_max, values.values[i]);
    Add(index, octet_max, index < octet);
  }
};

template <typename Pair>
TD_DEVICE float PackedMax(const uint4& words) {
  const auto* pairs = reinterpret_cast<const Pair*>(&words);
  const Pair max = __hmax2_nan(__hmax2_nan(pairs[0], pairs[1]), __hmax2_nan(pairs[2], pairs[3]));
  return static_cast<float>(__hmax_nan(max.x, max.y));
}

template <>
TD_DEVICE float PackedMax<float>(const uint4& words) {
  const auto* values = reinterpret_cast<const float*>(&words);
  return MaxOrNan(MaxOrNan(values[0], values[1]), MaxOrNan(values[2], values[3]));
}

// The whole octets of a row without controls, with many loads in flight and nothing widened. It
// runs backwards, so that the next pass starts on what is still cached.
template <typename Packed>
TD_DEVICE void ScanWhole(const Reader& reader, int first, int last, ThreadPeak& peak) {
  constexpr int kWords = std::is_same_v<Packed, float> ? 2 : 1;
  constexpr int kOctets = 8 / kWords;
#pragma unroll 1
  for (; last >= first; last -= kOctets * kThreads) {
    const uint4* address = reader.Address(last);
    // A register that is only sometimes written would count as live from the kernel's start.
    uint4 words[kOctets][kWords] = {};
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      if (last - i * kThreads < first) continue;
#pragma unroll
      for (int j = 0; j < kWords; ++j) words[i][j] = __ldg(address - i * kThreads * kWords + j);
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
  ThreadPeak peak;
  int rest = reader.begin() + ThreadId();
  int after_whole = 0;
  if (reader.plain()) {
    const int first = max(reader.begin(), reader.whole_begin());
    const int end = min(reader.end(), reader.whole_end());
    const int last = rest + ((end - 1 - rest) & -kThreads);
    if (reader.dtype() == Dtype::kBf16) {
      ScanWhole<__nv_bfloat162>(reader, first, last, peak);
    } else if (reader.dtype() == Dtype::kF16) {
      ScanWhole<__half2>(reader, first, last, peak);
    } else {
      ScanWhole<float>(reader, first, last, peak);
    }
    // Only partial octets are left: the row's first and last.
    after_whole = last + kThreads;
    if (rest >= first) rest = max(rest, after_whole);
  }
  if (rest < reader.end() && reader.FirstId(rest) < reader.vocab()) {
    reader.Walk<kCold>(
        rest, [&](int octet) { return max(octet + kThreads, after_whole); },
        [&](int index, int, const Octet& octet) { peak.Add(index, octet); });
  }
  return peak;
}

// Threads whose index is equal modulo this form a group, so the team has kThreads groups.
TD_DEVICE int GroupsPerBlock(const Team& team) { return kThreads >> team.halvings(); }

TD_DEVICE void ExposeGroupMaxima(const Team& team) {
  const int groups = GroupsPerBlock(team);
  const int group = ThreadId();
  if (group < groups) {
    float max = -kInfinity;
#pragma unroll
    for (int i = 0; i < kMaxTeamSize; ++i) {
      max = fmaxf(max, shared.thread_maxima[static_cast<unsigned>(group + i * groups) % kThreads]);
    }
    team.Expose(&shared.exposed.group_maxima[group], max);
  }
}

// A different group's for each thread.
TD_DEVICE float GroupMax(const Team& team) {
  if (team.size == 1) return shared.thread_maxima[ThreadId()];
  const int group = ThreadId() & (GroupsPerBlock(team) - 1);
  return *team.At((ThreadId() << team.halvings()) / unsigned{kThreads},
                  &shared.exposed.group_maxima[group]);
}

struct RowTop {
  float max;  // NaN if the row holds one
  int32_t octet;
};

// Warps other than the first may do something else while the blocks of a team exchange.
template <typename Meanwhile = Nothing>
TD_DEVICE RowTop FindTop(const Team& team, const Reader& reader, Meanwhile meanwhile = {}) {
  const ThreadPeak own = Scan(reader);
  shared.thread_maxima[ThreadId()] = own.max;
  shared.thread_seconds[ThreadId()] = own.second;
  shared.thread_steps[ThreadId()] = static_cast<unsigned>(own.octet - reader.begin()) / kThreads;
  Team::Contribute(Peak{own.max != own.max ? INT32_MAX : ToKey(own.max), own.octet});
  __syncthreads();
  if (team.size > 1) {
    ExposeGroupMaxima(team);
    __syncthreads();
  }
  const Peak peak = team.ReduceContributed<Peak>(meanwhile);
  return {FromKey(peak.key), peak.octet};
}

// For a whole warp.
TD_DEVICE int32_t FirstMaximum(const Reader& reader, const RowTop& top) {
  const int first = reader.FirstId(top.octet);
  const int id = min(max(first + LaneId() % 8, 0), reader.vocab() - 1);
  return FromLane(id, max(FirstLaneWhere(reader.ValueAt(id) == top.max), 0));
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TOP_CUH_
