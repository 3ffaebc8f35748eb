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

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_COLLECTIVES_LAUNCH_ORDER_CUH_
