// Collectives over a full warp. Every lane gets the result.
#ifndef KERNELS_CUDA_WARP_CUH_
#define KERNELS_CUDA_WARP_CUH_

#include <cstdint>

#include "kernels/cuda/work.h"

#define TD_DEVICE __device__ __forceinline__
// For the long ways. Inlined, or called other than last, they make the common ways spill registers.
#define TD_DEVICE_APART __device__ __noinline__

namespace tokendraw::cuda {

inline constexpr unsigned kAllLanes = ~0U;
inline constexpr int kWarps = kThreads / 32;

TD_DEVICE int ThreadId() { return static_cast<int>(threadIdx.x); }
TD_DEVICE int LaneId() { return static_cast<int>(threadIdx.x % 32); }
TD_DEVICE int WarpId() { return static_cast<int>(threadIdx.x / 32); }

template <typename T>
TD_DEVICE T FromLane(T value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}

// -1 if there is none.
TD_DEVICE int FirstLaneWhere(bool condition) {
  return __ffs(__ballot_sync(kAllLanes, condition)) - 1;
}

#if __CUDA_ARCH__ >= 800
TD_DEVICE int32_t WarpMax(int32_t value) { return __reduce_max_sync(kAllLanes, value); }
TD_DEVICE int32_t WarpMin(int32_t value) { return __reduce_min_sync(kAllLanes, value); }
TD_DEVICE uint32_t WarpSum(uint32_t value) { return __reduce_add_sync(kAllLanes, value); }
#else
template <typename T, typename Combine>
TD_DEVICE T Butterfly(T value, Combine combine) {
  for (int mask = 16; mask > 0; mask /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, mask));
  }
  return value;
}
TD_DEVICE int32_t WarpMax(int32_t value) {
  return Butterfly(value, [](int32_t a, int32_t b) { return max(a, b); });
}
TD_DEVICE int32_t WarpMin(int32_t value) {
  return Butterfly(value, [](int32_t a, int32_t b) { return min(a, b); });
}
TD_DEVICE uint32_t WarpSum(uint32_t value) {
  return Butterfly(value, [](uint32_t a, uint32_t b) { return a + b; });
}
#endif

// In three parts, each narrow enough for a 32-bit sum.
TD_DEVICE uint64_t WarpSum(uint64_t value) {
  constexpr uint32_t kPart = (1U << 26) - 1;
  const uint64_t low = WarpSum(static_cast<uint32_t>(value) & kPart);
  const uint64_t middle = WarpSum(static_cast<uint32_t>(value >> 26) & kPart);
  const uint64_t high = WarpSum(static_cast<uint32_t>(value >> 52));
  return low + (middle << 26) + (high << 52);
}

// The sum over this lane and those before it.
template <typename T>
TD_DEVICE T WarpRunningSum(T value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (LaneId() >= distance) value += earlier;
  }
  return value;
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_WARP_CUH_
