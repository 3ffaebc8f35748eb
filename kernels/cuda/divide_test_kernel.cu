// Counts where Divide differs from the operator, which is safe to use in so shallow a kernel.

#include "kernels/contract/arithmetic.h"

namespace tokendraw::cuda {
namespace {

__global__ void CountWrongQuotients(int32_t* wrong) {
  for (uint32_t turn = 0; turn < 4096; ++turn) {
    const RandomWords bits = Philox(turn, {blockIdx.x, threadIdx.x});
    // Short mantissas give exact quotients and ties, zeros and infinities.
    const auto a = std::bit_cast<float>(bits.word[0] & ~0U << bits.word[2] % 24);
    const auto b = std::bit_cast<float>(bits.word[1] & ~0U << bits.word[3] % 24);
    const float ours = Divide(a, b);
    if (ours != a / b && !(isnan(ours) && isnan(a / b))) atomicAdd(wrong, 1);
  }
}

}  // namespace

const void* DivideTestKernel() { return reinterpret_cast<const void*>(CountWrongQuotients); }

}  // namespace tokendraw::cuda
