// Which kernel is being compiled. Each .cu file says so before its first include.
#ifndef KERNELS_CUDA_VARIANT_CUH_
#define KERNELS_CUDA_VARIANT_CUH_

namespace tokendraw::cuda {

#ifdef TD_LEAN_KERNEL
inline constexpr bool kLean = true;
#else
inline constexpr bool kLean = false;
#endif

#ifdef TD_COOPERATIVE_KERNEL
inline constexpr bool kCooperative = true;
#else
inline constexpr bool kCooperative = false;
#endif

#ifdef TD_ROOMY_KERNEL
inline constexpr int kBlocksPerProcessor = 1;
#else
inline constexpr int kBlocksPerProcessor = 2;
#endif

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_VARIANT_CUH_
