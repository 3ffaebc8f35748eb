// The kernel for any batch, in a cluster or a lone block.

#include "kernels/cuda/sample.cuh"

namespace tokendraw::cuda {

const void* SampleKernel() { return reinterpret_cast<const void*>(Sample); }

}  // namespace tokendraw::cuda
