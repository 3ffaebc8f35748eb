// What needs all of a sequence's outputs to be drawn: following its draft, and then tidying the
// outputs off its path. The thread of a sequence's root follows the draft; to tidy, it has a block.

#include "kernels/contract/tidy.h"
#include "kernels/cuda/collectives/launch_order.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {
namespace {

__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    Finish(const Teams /*of one block*/, const __grid_constant__ Work work) {
  const Batch& batch = work.only;
  const bool tidy = FinishTidies(batch);
  const int64_t root = tidy ? blockIdx.x : blockIdx.x * kThreads + ThreadId();
  if (root >= batch.outputs) return;
  if (batch.nodes) AwaitEarlierKernels();
  const Position position = PositionOf(batch, root);
  if (position.node != 0) return;
  AwaitEarlierKernels();
  if (!tidy || ThreadId() == 0) FollowDraft(batch, root);
  if (!tidy) return;
  __syncthreads();  // the path is known before any output is tidied
  for (int node = 0; node <= batch.drafts[position.sequence].size; ++node) {
    const auto result = [&](int index) { return batch.results[index].Flat(root + node); };
    Tidy(result, ThreadId(), kThreads, [](bool condition) { return __syncthreads_or(condition); });
  }
}

}  // namespace

const void* FinishKernel() { return reinterpret_cast<const void*>(Finish); }

}  // namespace tokendraw::cuda
