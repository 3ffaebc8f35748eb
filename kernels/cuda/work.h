// What one launch samples: the kernels' argument.
#ifndef KERNELS_CUDA_WORK_H_
#define KERNELS_CUDA_WORK_H_

#include "kernels/cuda/layout.h"

namespace tokendraw::cuda {

// Batches are staged, so the device can follow every pointer.
struct Work {
  Layout layout;
  const OutputRef* outputs = nullptr;  // if several batches share the launch
  Batch only;                          // if there is one

  // Returns use(batch, output). Two calls, so that `only` is read as a constant and not by address.
  template <typename Use>
  TD_SHARED auto With(int index, Use use) const {
    return outputs ? use(*outputs[index].batch, outputs[index].output) : use(only, int64_t{index});
  }
};

// All that a batch which is `greedy` needs.
struct GreedyWork {
  Column logits;
  Column tokens;
  Column reasons;
};

// Likewise for following drafts that are chains of one length, if there is nothing to tidy.
struct ChainWork {
  Column drafts;
  Column tokens;
  Column reasons;
  int64_t sequences;
};

// Every kernel takes Teams and its work, and has blocks of kThreads.
const void* SampleKernel();
const void* CooperativeKernel();
const void* LeanKernel();
const void* RoomyKernel();
const void* RoomyLeanKernel();
const void* GreedyKernel(Dtype dtype);

// Runs first if a batch has tables.
const void* TableKernel();

// One of these runs last if a batch has drafts. The second takes ChainWork.
const void* FinishKernel();
const void* ChainKernel();

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_WORK_H_
