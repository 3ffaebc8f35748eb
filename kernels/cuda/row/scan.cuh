// The fastest way through a slice, for a pass that does little with each octet.
#ifndef KERNELS_CUDA_ROW_SCAN_CUH_
#define KERNELS_CUDA_ROW_SCAN_CUH_

#include <cuda_bf16.h>

#include <type_traits>

#include "kernels/cuda/row/reader.cuh"

namespace tokendraw::cuda {

TD_DEVICE float MaxOrNan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || a > b ? a : b;
#endif
}

TD_DEVICE float MaxOrNan(const Octet& octet) {
  float max = octet.values[0];
#pragma unroll
  for (int i = 1; i < 8; ++i) max = MaxOrNan(max, octet.values[i]);
  return max;
}

template <typename Packed>
inline constexpr Dtype kDtypeOf = std::is_same_v<Packed, float>     ? Dtype::kF32
                                  : std::is_same_v<Packed, __half2> ? Dtype::kF16
                                                                    : Dtype::kBf16;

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

template <typename Packed>
TD_DEVICE float StoredMax(const Stored& stored) {
  const float max = PackedMax<Packed>(stored.low);
  return std::is_same_v<Packed, float> ? MaxOrNan(max, PackedMax<Packed>(stored.high)) : max;
}

// The whole tiles of a row without controls, with many loads in flight. It runs backwards, so that
// the next pass starts on what is still cached.
template <typename Packed, typename Visit>
TD_DEVICE void ScanWhole(Slice slice, int first, int last, Visit visit) {
  constexpr int kWords = std::is_same_v<Packed, float> ? 2 : 1;
  constexpr int kOctets = 8 / kWords;
  slice.dtype = kDtypeOf<Packed>;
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
      visit(last - i * kThreads, StoredMax<Packed>({words[i][0], words[i][kWords - 1]}));
    }
  }
}

// For one thread: has the block's share of the row's end, where every scan starts, come to L2. That
// cache is coherent, so this may come before AwaitEarlierKernels.
TD_DEVICE void PrefetchForScan(const Row& row, const Seat& seat) {
#if __CUDA_ARCH__ >= 900
  const int bytes = row.vocab << (row.dtype == Dtype::kF32 ? 2 : 1);
  // A grid that fills the GPU is slowed by more than what its blocks load first.
  const int most = gridDim.x <= 64 ? 64 << 10 : 32 << 10;
  const int share = min((bytes - 16) >> seat.halvings(), most) & -16;
  const uintptr_t end = (reinterpret_cast<uintptr_t>(row.data) + bytes) / 16 * 16;
  if (share <= 0) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(end - (seat.rank + 1) * share),
               "r"(share));
#endif
}

// Calls visit(octet's index, its maximum or NaN) for each of the thread's own octets, in no order,
// and for the lanes of a warp together. The long part comes last, so that nothing else needs
// registers meanwhile.
template <typename Visit>
TD_DEVICE void Scan(const Reader& reader, Visit visit) {
  const Slice& slice = reader.slice;
  const int own = slice.begin + ThreadId();
  const int first = max(slice.begin, slice.whole_begin * kTileOctets);
  const int end = min(slice.end, (slice.whole_begin + slice.whole_count) & -kTileOctets);
  const int last = own + ((end - 1 - own) & -kThreads);
  // Of a plain row, only the partial tiles go the slow way: the row's first and last.
  const int after_whole = slice.plain() ? last + kThreads : 0;
  const int rest = own >= first ? max(own, after_whole) : own;
  if (rest < slice.end) {
    reader.Walk<kCold>(
        rest, [&](int index) { return max(index + kThreads, after_whole); },
        [&](int index, int, const Octet& octet) { visit(index, MaxOrNan(octet)); });
  }
  if (!slice.plain()) return;
  if (slice.dtype == Dtype::kBf16) return ScanWhole<__nv_bfloat162>(slice, first, last, visit);
  if (slice.dtype == Dtype::kF16) return ScanWhole<__half2>(slice, first, last, visit);
  ScanWhole<float>(slice, first, last, visit);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_ROW_SCAN_CUH_
