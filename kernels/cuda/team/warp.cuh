// Operations of a whole warp.
#ifndef KERNELS_CUDA_TEAM_WARP_CUH_
#define KERNELS_CUDA_TEAM_WARP_CUH_

#include <bit>

#include "kernels/contract/types.h"
#include "kernels/cuda/team/instructions.cuh"

namespace tokendraw::cuda {

inline constexpr unsigned kAllLanes = ~0U;

TD_DEVICE int Lane() { return Thread() & 31; }
TD_DEVICE int Warp() { return Thread() >> 5; }

// Over each run of `kLanes` neighbouring lanes.
template <int kLanes, typename T, typename Combine>
TD_DEVICE T ReduceLanes(T value, Combine combine) {
  TD_UNROLL
  for (int step = 1; step < kLanes; step *= 2)
    value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

template <int kLanes, typename T>
TD_DEVICE T SumLanes(T value) {
  return ReduceLanes<kLanes>(value, [](T a, T b) { return a + b; });
}

TD_DEVICE int32_t WarpMax(int32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kAllLanes, value);
#else
  return ReduceLanes<32>(value, [](int32_t a, int32_t b) { return a > b ? a : b; });
#endif
}

TD_DEVICE float WarpSum(float value) { return SumLanes<32>(value); }

TD_DEVICE uint32_t WarpSum(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kAllLanes, value);
#else
  return SumLanes<32>(value);
#endif
}

// In three pieces, none of which can overflow.
TD_DEVICE uint64_t WarpSum(uint64_t value) {
  const auto piece = [&](int shift) {
    return uint64_t{WarpSum(static_cast<uint32_t>(value >> shift) & 0xFFFFFF)} << shift;
  };
  return piece(0) + piece(24) + piece(48);
}

// The sum up to and including this lane.
template <typename T>
TD_DEVICE T WarpRunningSum(T value) {
  TD_UNROLL
  for (int step = 1; step < 32; step *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, step);
    if (Lane() >= step) value += earlier;
  }
  return value;
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TEAM_WARP_CUH_
