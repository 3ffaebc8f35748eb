// Collectives over a full warp. Every lane calls them, and every lane gets the result.
#ifndef KERNELS_CUDA_COLLECTIVES_WARP_CUH_
#define KERNELS_CUDA_COLLECTIVES_WARP_CUH_

#include <cstdint>
#include <cub/warp/warp_scan.cuh>

#define TD_DEVICE __device__ __forceinline__

namespace tokendraw::cuda {

inline constexpr unsigned kAllLanes = ~0U;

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

// The sum over this lane and those before it.
template <typename T>
TD_DEVICE T WarpRunningSum(T value) {
  typename cub::WarpScan<T>::TempStorage empty;  // a full warp scans by shuffles
  cub::WarpScan<T>(empty).InclusiveSum(value, value);
  return value;
}

// One instruction from sm_80. CUB's reductions would leave the result in lane 0 alone.
#if __CUDA_ARCH__ >= 800
TD_DEVICE int32_t WarpMax(int32_t value) { return __reduce_max_sync(kAllLanes, value); }
TD_DEVICE int32_t WarpMin(int32_t value) { return __reduce_min_sync(kAllLanes, value); }
TD_DEVICE uint32_t WarpSum(uint32_t value) { return __reduce_add_sync(kAllLanes, value); }
#else
TD_DEVICE int32_t WarpMax(int32_t value) {
  for (int mask = 16; mask > 0; mask /= 2) value = max(value, FromLane(value, LaneId() ^ mask));
  return value;
}
TD_DEVICE int32_t WarpMin(int32_t value) { return ~WarpMax(~value); }
TD_DEVICE uint32_t WarpSum(uint32_t value) { return FromLane(WarpRunningSum(value), 31); }
#endif

// In three parts, each narrow enough for a 32-bit sum.
TD_DEVICE uint64_t WarpSum(uint64_t value) {
  constexpr uint32_t kPart = (1U << 26) - 1;
  const uint64_t low = WarpSum(static_cast<uint32_t>(value) & kPart);
  const uint64_t middle = WarpSum(static_cast<uint32_t>(value >> 26) & kPart);
  const uint64_t high = WarpSum(static_cast<uint32_t>(value >> 52));
  return low + (middle << 26) + (high << 52);
}

struct Prefix {
  uint64_t before;
  uint64_t total;
};

// Of lanes that each hold a part: the parts before `lane`, and all of them.
TD_DEVICE Prefix PrefixAt(int lane, uint64_t part) {
  return {WarpSum(LaneId() < lane ? part : 0), WarpSum(part)};
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_COLLECTIVES_WARP_CUH_
