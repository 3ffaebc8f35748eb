// The same kernel for batches that are `lean`. The compiler drops the ways that those cannot take,
// and the rest then fits the registers.

#define TD_LEAN_KERNEL
#include "kernels/cuda/sample.cuh"

namespace tokendraw::cuda {

const void* LeanKernel() { return reinterpret_cast<const void*>(Sample); }

}  // namespace tokendraw::cuda
