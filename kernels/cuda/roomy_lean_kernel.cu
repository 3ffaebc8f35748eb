// The lean kernel with twice the registers, for a grid that gives each block a multiprocessor.

#define TD_LEAN_KERNEL
#define TD_ROOMY_KERNEL
#include "kernels/cuda/sample.cuh"

namespace tokendraw::cuda {

const void* RoomyLeanKernel() { return reinterpret_cast<const void*>(Sample); }

}  // namespace tokendraw::cuda
