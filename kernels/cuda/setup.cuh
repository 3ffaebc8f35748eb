// From the launch's argument to one output's task in shared memory.
#ifndef KERNELS_CUDA_SETUP_CUH_
#define KERNELS_CUDA_SETUP_CUH_

#include <cstdint>

#include "kernels/cuda/reader.cuh"
#include "kernels/cuda/select.cuh"

namespace tokendraw::cuda {

// With programmatic dependent launch a block starts early, and must wait before it touches
// global memory. The next kernel may then start early in turn.
TD_DEVICE void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

struct Source {
  Row row;
  bool controls;
  bool valid_index = true;
};

TD_DEVICE Source SourceOf(const Work& work, int output) {
  if (work.tasks || work.indices || work.controls) AwaitEarlierKernels();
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

// What the first pass needs.
TD_DEVICE void SetUpScan(const Work& work, int output, const Source& source, const Reader& reader) {
  AwaitEarlierKernels();
  // From one thread: all of them asking for one line would queue at L2 for microseconds.
  if (work.params && ThreadId() == 0) Prefetch(&work.params[output * work.params_step].seed);
  if (!source.controls) return;
  if (ThreadId() == 0) *shared.controls = ControlsOf(work, output);
  __syncthreads();
  reader.PrefetchControls();
}

// The rest, a part for each of four warps.
TD_DEVICE void SetUpTask(const Work& work, int output, const Source& source, const Reader& reader) {
  if (LaneId() != 0) return;
  if (WarpId() == 1) {
    shared.plan = MakePlan(ParamsOf(work, output), source.row.vocab, source.row.probabilities);
  } else if (WarpId() == 2) {
    const Params params = *shared.params = ParamsOf(work, output);
    shared.first_random_bits = RandomBits(params, 0);
  } else if (WarpId() == 3) {
    const Results results = *shared.results =
        work.tasks ? work.tasks[output].results
                   : work.first.results.OfOutput(output, source.row.vocab);
    shared.tokens_only = results.num_samples == 1 && !results.WantsKeptSet() && !results.probs &&
                         results.logprob_kind == LogprobKind::kNone;
  } else if (WarpId() == 4) {
    *shared_reader = reader;
    const bool valid = ParamsInRange(ParamsOf(work, output), source.row.probabilities);
    shared.refusal = !source.valid_index ? Reason::kInvalidIndex
                     : valid             ? Reason::kNone
                                         : Reason::kInvalidParams;
  }
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_SETUP_CUH_
