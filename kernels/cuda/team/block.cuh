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

TD_DEVICE float BlockMax(float value) {
  return std::bit_cast<float>(FlipIfNegative(BlockMax(Ordered(value))));
}

template <typename T>
TD_DEVICE T BlockSum(T value) {
  return WarpSum(FromEachWarp(WarpSum(value), T{}));
}

TD_DEVICE float2 BlockSum(float2 pair) {
  pair = FromEachWarp(float2{WarpSum(pair.x), WarpSum(pair.y)}, float2{});
  return {SumLanes<32>(pair.x), SumLanes<32>(pair.y)};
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

// True in the one thread whose keys are greatest, compared in order.
template <typename... Keys>
TD_DEVICE bool IsBestThread(Keys... keys) {
  bool best = true;
  const auto narrow = [&](int32_t key) { best &= BlockMax(best ? key : INT32_MIN) == key; };
  (narrow(keys), ...);
  narrow(Thread());
  return best;
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TEAM_BLOCK_CUH_
