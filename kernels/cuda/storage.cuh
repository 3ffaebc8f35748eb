// A block's shared memory. The quick way has it first, and the general way takes it over.
#ifndef KERNELS_CUDA_STORAGE_CUH_
#define KERNELS_CUDA_STORAGE_CUH_

#include "kernels/cuda/phases/search.cuh"
#include "kernels/cuda/quick/quick.cuh"
#include "kernels/cuda/row/segments.cuh"

namespace tokendraw::cuda {
namespace {

// The general way's.
struct Storage {
  TeamStorage team;
  TaskStorage task;
  TopStorage top;
  SelectStorage bins;
  FoundStorage found;
  // Each phase's comments say why it never needs two of these at once.
  union {
    CandidateList list;
    struct {
      Candidate listed[kShortHead];  // the start of the list
      ShortHeadStorage short_head;
    };
    HistogramStorage histogram;
    SegmentStorage segments;
    RaceStorage race;
  };

  TD_DEVICE HeadStorage head() { return {top, bins, found, list}; }
  TD_DEVICE SearchStorage search() { return {histogram, bins, found, list}; }
};

// The quick way's, which begins alike.
struct StorageForQuick {
  TeamStorage team;
  TaskStorage task;
  QuickStorage quick;
};

union SharedMemory {
  Storage general;
  StorageForQuick for_quick;
};
static_assert(sizeof(SharedMemory) <= kMirrorBytes);

// Not passed as an argument: a function that is compiled apart would lose its address space.
TD_DEVICE SharedMemory& BlockMemory() {
  __shared__ cub::Uninitialized<SharedMemory> memory;
  return memory.Alias();
}

TD_DEVICE Storage& BlockStorage() { return BlockMemory().general; }

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STORAGE_CUH_
