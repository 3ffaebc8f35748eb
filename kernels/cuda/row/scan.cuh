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

// The whole tiles of a row without controls, with many loads in flight. It runs backwards, so that
// the next pass starts on what is still cached.
template <typename Packed, Dtype kDtype, typename Visit, typename Wants>
TD_DEVICE void ScanWhole(Slice slice, int first, int last, Visit visit, Wants wants) {
  constexpr int kWords = kDtype == Dtype::kF32 ? 2 : 1;
  constexpr int kOctets = 8 / kWords;
  slice.dtype = kDtype;
  slice.steps = 0;
#pragma unroll 1
  for (; last >= first; last -= kOctets * kThreads) {
    const uint4* address = slice.Address(last);
    // A register that is only sometimes written would count as live from the kernel's start.
    uint4 words[kOctets][kWords] = {};
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      if (last - i * kThreads < first || !wants(last - i * kThreads)) continue;
#pragma unroll
      for (int j = 0; j < kWords; ++j)
        words[i][j] = LoadGlobal(address - i * kThreads * kWords + j);
    }
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      if (last - i * kThreads < first) break;
      if (!wants(last - i * kThreads)) continue;
      float max = PackedMax<Packed>(words[i][0]);
      if (kWords == 2) max = MaxOrNan(max, PackedMax<Packed>(words[i][kWords - 1]));
      visit(last - i * kThreads, max,
            [&] { return slice.Widen({words[i][0], words[i][kWords - 1]}); });
    }
  }
}

// Has the scan's first bytes come to L2 while the block sets up. That cache is coherent, so this
// may come before AwaitEarlierKernels.
TD_DEVICE void PrefetchForScan(const Slice& slice) {
  const int octet = slice.end - (ThreadId() + 1) * (slice.dtype == Dtype::kF32 ? 4 : 8);
  if (octet >= slice.begin && slice.Whole(octet))
    asm volatile("prefetch.global.L2 [%0];" ::"l"(slice.Address(octet)));
}

struct EveryTile {
  TD_DEVICE bool operator()(int /*octet*/) const { return true; }
};

// Calls visit(octet's index, its maximum or NaN, a function that gives the Octet) for each of the
// thread's own octets, in no order, and for the lanes of a warp together. It may leave out a tile
// unless wants(an index in it). The long part comes last, so that nothing else needs registers
// meanwhile.
template <typename Visit, typename Wants = EveryTile>
TD_DEVICE void Scan(const Reader& reader, Visit visit, Wants wants = {}) {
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
        [&](int index, int, const Octet& octet) {
          float octet_max = octet.values[0];
#pragma unroll
          for (int i = 1; i < 8; ++i) octet_max = MaxOrNan(octet_max, octet.values[i]);
          visit(index, octet_max, [&] { return octet; });
        });
  }
  if (!slice.plain()) return;
  if (slice.dtype == Dtype::kBf16)
    return ScanWhole<__nv_bfloat162, Dtype::kBf16>(slice, first, last, visit, wants);
  if (slice.dtype == Dtype::kF16)
    return ScanWhole<__half2, Dtype::kF16>(slice, first, last, visit, wants);
  ScanWhole<float, Dtype::kF32>(slice, first, last, visit, wants);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_ROW_SCAN_CUH_
