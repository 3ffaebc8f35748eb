// The sampling kernel for any batch.

#include "kernels/cuda/sample.cuh"

namespace tokendraw::cuda {

const void* SampleKernel(bool cooperative) {
  return reinterpret_cast<const void*>(cooperative ? Sample<true> : Sample<false>);
}

}  // namespace tokendraw::cuda
