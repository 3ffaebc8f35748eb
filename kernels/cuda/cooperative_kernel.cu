// The same kernel for teams on a GPU without clusters.

#define TD_COOPERATIVE_KERNEL
#include "kernels/cuda/sample.cuh"

namespace tokendraw::cuda {

const void* CooperativeKernel() { return reinterpret_cast<const void*>(Sample); }

}  // namespace tokendraw::cuda
