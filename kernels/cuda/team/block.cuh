// Operations of a whole block. Each is also a barrier.
#ifndef KERNELS_CUDA_TEAM_BLOCK_CUH_
#define KERNELS_CUDA_TEAM_BLOCK_CUH_

#include "kernels/cuda/team/warp.cuh"
#include "kernels/cuda/tuning.h"

namespace tokendraw::cuda {
namespace {

inline constexpr int kWarps = kThreads / 32;

template <typename T>
TD_DEVICE T* Exchange() {
  __shared__ uint4 room[kWarps];
  return reinterpret_cast<T*>(room);
}

// Gives lane i what warp i passed in, and the other lanes `none`.
template <typename T>
TD_DEVICE T FromEachWarp(const T& of_warp, const T& none) {
  static_assert(sizeof(T) <= sizeof(uint4));
  if (Lane() == 31) Exchange<T>()[Warp()] = of_warp;
  __syncthreads();
  const T result = Lane() < kWarps ? Exchange<T>()[Lane()] : none;
  __syncthreads();  // before the room is used again
  return result;
}

// Exactly one thread is the sender.
template <typename T>
TD_DEVICE T Broadcast(bool sender, const T& value) {
  if (sender) *Exchange<T>() = value;
  __syncthreads();
  const T result = *Exchange<T>();
  __syncthreads();
  return result;
}

TD_DEVICE int32_t BlockMax(int32_t value) {
  return WarpMax(FromEachWarp(WarpMax(value), INT32_MIN));
}

// An integer that sorts as the float does, and back.
TD_DEVICE int32_t FlipIfNegative(int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); }
TD_DEVICE int32_t Ordered(float value) { return FlipIfNegative(std::bit_cast<int32_t>(value)); }
TD_DEVICE float FromOrdered(int32_t key) { return std::bit_cast<float>(FlipIfNegative(key)); }

TD_DEVICE float BlockMax(float value) { return FromOrdered(BlockMax(Ordered(value))); }

template <typename T>
TD_DEVICE T BlockSum(T value) {
  return WarpSum(FromEachWarp(WarpSum(value), T{}));
}

TD_DEVICE float3 BlockSum(float3 each) {
  each = FromEachWarp(float3{WarpSum(each.x), WarpSum(each.y), WarpSum(each.z)}, float3{});
  return {WarpSum(each.x), WarpSum(each.y), WarpSum(each.z)};
}

template <typename T>
struct Prefix {
  T before;  // the sum over the earlier threads
  T total;
};

template <typename T>
TD_DEVICE Prefix<T> BlockPrefix(T value) {
  const T running = WarpRunningSum(value);
  const T of_warp = FromEachWarp(running, T{});
  return {WarpSum(Lane() < Warp() ? of_warp : T{}) + running - value, WarpSum(of_warp)};
}

// The two greatest keys, and the 8 bytes that go with the first.
template <typename T>
struct alignas(16) Lead {
  int32_t first;
  int32_t second;
  T holder;
};

template <typename T>
TD_DEVICE Lead<T> WarpLead(const Lead<T>& own) {
  const int32_t first = WarpMax(own.first);
  const int lane = 31 - __clz(__ballot_sync(kAllLanes, own.first == first));
  return {first, WarpMax(Lane() == lane ? own.second : own.first),
          std::bit_cast<T>(__shfl_sync(kAllLanes, std::bit_cast<uint64_t>(own.holder), lane))};
}

template <typename T>
TD_DEVICE Lead<T> BlockLead(const Lead<T>& own) {
  return WarpLead(FromEachWarp(WarpLead(own), {INT32_MIN, INT32_MIN}));
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TEAM_BLOCK_CUH_
