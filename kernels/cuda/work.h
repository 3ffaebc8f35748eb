// What one launch samples: the kernel's argument.
#ifndef KERNELS_CUDA_WORK_H_
#define KERNELS_CUDA_WORK_H_

#include <cstddef>
#include <cstdint>

#include "kernels/task.h"

namespace tokendraw::cuda {

// Every pointer is readable on the device.
struct Work {
  // A task for each output, when they have nothing in common.
  const Task* tasks = nullptr;

  // Otherwise output 0's task, `first`, and how the others follow. A step of 0 repeats an entry,
  // and repeated parameters take `stream + i`.
  int64_t rows = 0;
  int64_t stride_bytes = 0;
  const void* indices = nullptr;
  bool int64_indices = false;
  const Params* params = nullptr;  // null for first.params
  int32_t params_step = 0;
  const Controls* controls = nullptr;  // their masks are not read
  int32_t controls_step = 0;
  int64_t mask_step = 0;
  Task first;  // last, so that what the first loads need shares a line of the constant cache
};

// How the blocks of one launch share rows.
struct Teams {
  int size = 1;
  std::byte* mirrors = nullptr;  // MirrorBytes() for each block of a cooperative launch
};

inline constexpr int kThreads = 512;
inline constexpr int kMaxTeamSize = 16;

// The kernel, whose arguments are (Teams, Work). It runs outputs * teams.size blocks.
const void* SampleKernel(bool cooperative = false);
size_t MirrorBytes();

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_WORK_H_
