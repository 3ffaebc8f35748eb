// With programmatic dependent launch a kernel starts while the one before it still runs, which
// hides the launch. Until it has waited, it may read only its own arguments.
#ifndef KERNELS_CUDA_COLLECTIVES_LAUNCH_ORDER_CUH_
#define KERNELS_CUDA_COLLECTIVES_LAUNCH_ORDER_CUH_

#include "kernels/cuda/collectives/warp.cuh"

namespace tokendraw::cuda {

// Also lets the next kernel start early in turn. Never read global memory with __ldg: it promises
// that the data is constant for the whole launch, so the compiler may move it above this wait.
TD_DEVICE void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// A plain load that is known to be of global memory, which is cheaper than a generic one.
template <typename T>
TD_DEVICE T LoadGlobal(const T* address) {
  __builtin_assume(__isGlobal(address));
  return *address;
}

// The compiler would make a branch of it, and then wait for each such load before the next.
TD_DEVICE uint32_t LoadGlobalIf(bool condition, const uint32_t* address, uint32_t otherwise) {
  asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u32 %0, [%1]; }"
      : "+r"(otherwise)
      : "l"(address), "r"(uint32_t{condition}));
  return otherwise;
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_COLLECTIVES_LAUNCH_ORDER_CUH_
