// From the launch's argument to one output's task in shared memory.
#ifndef KERNELS_CUDA_SETUP_CUH_
#define KERNELS_CUDA_SETUP_CUH_

#include <cstdint>

#include "kernels/cuda/reader.cuh"
#include "kernels/cuda/select.cuh"

namespace tokendraw::cuda {

struct Source {
  Row row;
  bool controls;
  bool valid_index = true;
};

TD_DEVICE Source SourceOf(const Work& work, int output) {
  if (work.tasks) {
    const Task& task = work.tasks[output];
    return {task.row, task.controls.mask != nullptr || task.controls.words != nullptr};
  }
  int64_t index = output;
  if (work.indices) {
    index = work.int64_indices ? static_cast<const int64_t*>(work.indices)[output]
                               : static_cast<const int32_t*>(work.indices)[output];
  }
  const bool lists = work.controls && work.controls[int64_t{output} * work.controls_step].words;
  Source source{work.first.row, lists || work.first.controls.mask, index >= 0 && index < work.rows};
  // A bad index reads row 0, so that the team stays on its one path until the check.
  if (source.valid_index) {
    source.row.data = static_cast<const char*>(source.row.data) + index * work.stride_bytes;
  }
  return source;
}

TD_DEVICE Params ParamsOf(const Work& work, int output) {
  if (work.tasks) return work.tasks[output].params;
  Params params = work.first.params;
  if (work.params) params = work.params[int64_t{output} * work.params_step];
  if (work.params_step == 0) params.stream += output;
  return params;
}

TD_DEVICE Controls ControlsOf(const Work& work, int output) {
  if (work.tasks) return work.tasks[output].controls;
  Controls controls;
  if (work.controls) controls = work.controls[int64_t{output} * work.controls_step];
  controls.mask = work.first.controls.mask + output * work.mask_step;
  controls.mask_words = work.first.controls.mask_words;
  return controls;
}

// Four warps each prepare a part while the others start on the row. What they write is visible
// after FindTop; only the controls are needed sooner.
TD_DEVICE void SetUp(const Work& work, int output, const Source& source,
                             const Reader& reader) {
  constexpr int kBusyWarps = 4;
  ClearOwnBin();
  if (WarpId() < kBusyWarps || source.controls) {
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const int octet = reader.begin() + ThreadId() + step * kThreads;
      if (octet < reader.end() && reader.Whole(octet)) Prefetch(reader.Address(octet));
    }
  }
  if (ThreadId() == 0) {
    const Params params = ParamsOf(work, output);
    const bool valid = ParamsInRange(params, source.row.probabilities);
    shared.refusal = !source.valid_index ? Reason::kInvalidIndex
                     : valid             ? Reason::kNone
                                         : Reason::kInvalidParams;
    shared.plan = MakePlan(params, source.row.vocab, source.row.probabilities);
  } else if (ThreadId() == 32) {
    const Params params = *shared.params = ParamsOf(work, output);
    shared.first_random_bits = RandomBits(params, 0);
  } else if (ThreadId() == 64) {
    if (work.tasks) {
      *shared.results = work.tasks[output].results;
    } else {
      *shared.results = work.first.results.OfOutput(output, source.row.vocab);
    }
  } else if (ThreadId() == 96) {
    *shared_reader = reader;
    shared.outbox_turn = shared.found_count = shared.hot_count = 0;
    if (source.controls) *shared.controls = ControlsOf(work, output);
  }
  __syncwarp();
  if (!source.controls) return;
  __syncthreads();
  reader.PrefetchControls();
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_SETUP_CUH_
