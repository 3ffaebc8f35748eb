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
  int32_t octet = INT32_MAX;

  // Octets come in ascending order.
  TD_DEVICE void Add(int index, float octet_max) {
    if (octet_max > max) octet = index;
    max = MaxOrNan(max, octet_max);
  }

  TD_DEVICE void Add(int index, const Octet& values) {
    float octet_max = values.values[0];
#pragma unroll
    for (int i = 1; i < 8; ++i) octet_max = MaxOrNan(octet_max, values.values[i]);
    Add(index, octet_max);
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

// The whole octets of a row without controls, with many loads in flight and nothing widened.
template <typename Packed>
TD_DEVICE void ScanWhole(const Reader& reader, int first, int end, ThreadPeak& peak) {
  constexpr int kWords = std::is_same_v<Packed, float> ? 2 : 1;
  constexpr int kOctets = 8 / kWords;
  for (; first < end; first += kOctets * kThreads) {
    const uint4* address = reader.Address(first);
    // A register that is only sometimes written would count as live from the kernel's start.
    uint4 words[kOctets][kWords] = {};
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      if (first + i * kThreads >= end) continue;
#pragma unroll
      for (int j = 0; j < kWords; ++j) words[i][j] = __ldg(address + i * kThreads * kWords + j);
    }
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      if (first + i * kThreads >= end) break;
      float max = PackedMax<Packed>(words[i][0]);
      if (kWords == 2) max = MaxOrNan(max, PackedMax<Packed>(words[i][kWords - 1]));
      peak.Add(first + i * kThreads, max);
    }
  }
}

TD_DEVICE ThreadPeak ScanPlain(const Reader& reader) {
  ThreadPeak peak;
  int first = reader.begin() + ThreadId();
  const int last = reader.OctetOf(reader.vocab() - 1);
  const int end = min(reader.end(), reader.Whole(last) ? last + 1 : last);
  const bool owns_last = last >= first && last < reader.end() && (last - first) % kThreads == 0;
  if (first == 0 && first < end && !reader.Whole(0)) {
    peak.Add(0, reader.Read(0));
    first += kThreads;
  }
  if (reader.dtype() == Dtype::kBf16) {
    ScanWhole<__nv_bfloat162>(reader, first, end, peak);
  } else if (reader.dtype() == Dtype::kF16) {
    ScanWhole<__half2>(reader, first, end, peak);
  } else {
    ScanWhole<float>(reader, first, end, peak);
  }
  if (owns_last && !reader.Whole(last)) peak.Add(last, reader.Read(last));
  return peak;
}

TD_DEVICE ThreadPeak ScanAdjusted(const Reader& reader) {
  ThreadPeak peak;
  reader.ForEachOwn<kCold>([&](int index, int, const Octet& octet) { peak.Add(index, octet); });
  return peak;
}

struct RowTop {
  float max;  // NaN if the row holds one
  int32_t octet;
  float thread_max;
};

TD_DEVICE RowTop FindTop(const Team& team, const Reader& reader) {
  const ThreadPeak own = reader.plain() ? ScanPlain(reader) : ScanAdjusted(reader);
  shared.exposed.thread_maxima[ThreadId()] = own.max;
  team.Expose(shared.exposed.thread_maxima, kThreads);
  const Peak peak = team.Reduce(Peak{own.max != own.max ? INT32_MAX : ToKey(own.max), own.octet});
  return {FromKey(peak.key), peak.octet, own.max};
}

TD_DEVICE int32_t FirstMaximum(const Reader& reader, const RowTop& top) {
  const Octet octet = reader.Read(top.octet);
  int first = 0;
#pragma unroll
  for (int i = 7; i >= 0; --i) first = octet.values[i] == top.max ? i : first;
  return max(reader.FirstId(top.octet) + first, 0);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TOP_CUH_
