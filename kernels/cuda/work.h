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

// Every kernel takes Teams and its work, and runs outputs * teams.size blocks of kThreads.
const void* SampleKernel();
const void* CooperativeKernel();
const void* LeanKernel();
const void* GreedyKernel(Dtype dtype);

// Runs first if a batch has tables.
const void* TableKernel();

// Runs last if a batch has drafts. Unless it tidies, it takes a thread for each output.
const void* FinishKernel();

TD_SHARED bool FinishTidies(const Batch& batch) {
  return batch.wanted.tidy && !batch.wanted.TokensOnly();
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_WORK_H_
