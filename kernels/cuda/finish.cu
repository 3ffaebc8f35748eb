// What needs all of a sequence's outputs to be drawn: following its draft, and then tidying the
// outputs off its path. The block of a sequence's root does both.

#include "kernels/contract/tidy.h"
#include "kernels/cuda/team/warp.cuh"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {
namespace {

__global__ void __launch_bounds__(kThreads) Finish(const __grid_constant__ Batch batch) {
  // Drafts of one length need no block for the other outputs.
  const int64_t root = batch.nodes ? blockIdx.x : blockIdx.x * (batch.drafts.width + 1);
  AwaitEarlierKernels();
  const Position position = PositionOf(batch, root);
  if (position.node != 0) return;
  if (Thread() == 0) FollowDraft(batch, root);
  if (!batch.wanted.tidy || batch.wanted.TokensOnly()) return;
  __syncthreads();  // the path is known before any output is tidied
  for (int64_t output = root; output <= root + batch.drafts[position.sequence].size; ++output) {
    if (batch.results.tokens.Flat(output)[0].Integer() >= 0) continue;
    FillResults([&](int index) { return batch.results[index].Flat(output); }, Thread(),
                static_cast<int>(blockDim.x));
  }
}

}  // namespace

const void* FinishKernel() { return reinterpret_cast<const void*>(Finish); }

}  // namespace tokendraw::cuda
