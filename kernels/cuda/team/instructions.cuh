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

// Read anew at each use. Otherwise the compiler works out early all that follows from it, and then
// has to spill that.
TD_DEVICE int Thread() {
  int thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  __builtin_assume(thread >= 0 && thread < 1024);
  return thread;
}

// Cheaper than a load from a pointer that could lead anywhere.
template <typename T>
TD_DEVICE T LoadGlobal(const T* address) {
  __builtin_assume(__isGlobal(address));
  return *address;
}

// Hides a value, so that nothing is worked out from it before a loop and kept in a register.
TD_DEVICE uint32_t Opaque(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Hides where a pointer leads.
template <typename T>
TD_DEVICE const T* Opaque(const T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

TD_DEVICE void Prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

#if __CUDA_ARCH__ >= 900
// Stores a word in the shared memory of the cluster's first block, and tells its barrier. Both are
// given by their addresses in this block.
TD_DEVICE void SendToFirstBlock(float* place, float word, uint64_t* barrier) {
  const auto in_first = [](const void* own) {
    auto address = static_cast<uint32_t>(__cvta_generic_to_shared(own));
    asm("mapa.shared::cluster.u32 %0, %0, 0;" : "+r"(address));
    return address;
  };
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
          in_first(place)),
      "f"(word), "r"(in_first(barrier))
      : "memory");
}
#endif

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
