// The instructions that CUDA C++ has no word for, with what stands in for them on older GPUs.
#ifndef KERNELS_CUDA_TEAM_INSTRUCTIONS_CUH_
#define KERNELS_CUDA_TEAM_INSTRUCTIONS_CUH_

#include <cstdint>

namespace tokendraw::cuda {

#define TD_DEVICE __device__ __forceinline__
// Compiled once, however many steps call it.
#define TD_APART __device__ __noinline__

// A kernel may start while the one before it still runs, and until it has waited here it may read
// only its own arguments. So never use __ldg, which the compiler may move above the wait.
TD_DEVICE void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Cheaper than a load from a pointer that could lead anywhere.
template <typename T>
TD_DEVICE T LoadGlobal(const T* address) {
  __builtin_assume(__isGlobal(address));
  return *address;
}

TD_DEVICE void Prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Within 2^-22.
TD_DEVICE float RoughExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

TD_DEVICE float MaxOrNan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

// Fills the low half with the top bit of one byte of `low`, and the high half likewise.
TD_DEVICE uint32_t SpreadTopBits(uint32_t low, uint32_t high, int byte) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(0xCC88 + 0x1111 * byte));
  return low;
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TEAM_INSTRUCTIONS_CUH_
