// What needs all of a sequence's outputs to be drawn: following its draft, and then tidying the
// outputs off its path. The block of a sequence's root does both.

#include "kernels/contract/tidy.h"
#include "kernels/cuda/collectives/launch_order.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {
namespace {

__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    Finish(const Teams /*of one block*/, const __grid_constant__ Work work) {
  const Batch& batch = work.only;
  const int64_t root = blockIdx.x;
  const bool tidy = batch.wanted.tidy && !batch.wanted.TokensOnly();
  if (!tidy && ThreadId() > 0) return;
  if (batch.nodes) AwaitEarlierKernels();
  const Position position = PositionOf(batch, root);
  if (position.node != 0) return;
  AwaitEarlierKernels();
  if (ThreadId() == 0) FollowDraft(batch, root);
  if (!tidy) return;
  __syncthreads();  // the path is known before any output is tidied
  for (int node = 0; node <= batch.drafts[position.sequence].size; ++node) {
    const auto result = [&](int index) { return batch.results[index].Flat(root + node); };
    Tidy(result, ThreadId(), kThreads, [](bool condition) { return __syncthreads_or(condition); });
  }
}

// The common case, with a thread for each sequence and a small argument.
__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    FollowChains(const Teams /*of one block*/, const ChainWork work) {
  const int sequence = static_cast<int>(blockIdx.x) * kThreads + ThreadId();
  if (sequence >= work.sequences) return;
  const Draft draft{work.drafts.Flat(sequence)};
  AwaitEarlierKernels();
  FollowDraft(work.tokens, work.reasons, int64_t{sequence} * (work.drafts.width + 1), draft);
}

}  // namespace

const void* ChainKernel() { return reinterpret_cast<const void*>(FollowChains); }
const void* FinishKernel() { return reinterpret_cast<const void*>(Finish); }

}  // namespace tokendraw::cuda
