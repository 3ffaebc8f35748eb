// Phase 0: from the launch's argument to one output's task in shared memory.
//
// This is TaskOf in batch.h, taken apart for latency. The scan needs only the row's address, so
// that comes first. Each warp then asks for a parameter or two, and stores them once it has
// scanned. Warps and not lanes share this work, because lanes that read different constants take
// turns.
#ifndef KERNELS_CUDA_PHASES_SETUP_CUH_
#define KERNELS_CUDA_PHASES_SETUP_CUH_

#include "kernels/contract/plan.h"
#include "kernels/cuda/row/reader.cuh"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {

// Written here, and only read by the later phases.
struct TaskStorage {
  Slice slice;  // after the scan it lives here, not in registers that the passes need
  Adjustments adjustments;
  Params params;
  Shift shift;
  Plan plan;
  Wanted wanted;
  Results results;
  View logprob_token_ids;
  View target_id;
  RandomWords first_words;  // of sample 0
  bool valid_indices;
  bool valid_lists;
  Reason refusal;
  bool tokens_only;  // one sample, and no report

  TD_DEVICE Reader reader() const { return {slice, adjustments}; }
  TD_DEVICE int num_samples() const { return results.tokens.size; }
  TD_DEVICE RandomWords WordsFor(int sample) const {
    return sample == 0 ? first_words : WordsOf(params, sample);
  }
};

struct Source {
  Row row;
  bool valid_index;
  bool adjusted;
  bool may_race_at_once;
};

TD_DEVICE Source SourceOf(const Work& work, int index) {
  if (work.indirect) AwaitEarlierKernels();
  return work.With(index, [](const Batch& batch, int64_t output) {
    const Lookup row = LookUp(batch.indices, output, batch.rows);
    return Source{RowOf(batch, row.entry), row.valid, batch.adjusted, batch.may_race_at_once};
  });
}

// A thread's parameter, on its way from memory.
struct PendingParam {
  Element value{};

  // The first lanes of every warp each have one. kNumParams or more is none.
  TD_DEVICE static int Index() { return LaneId() * kWarps + WarpId(); }
  TD_DEVICE void Store(TaskStorage& task) const {
    if (Index() < kNumParams) SetParam(task.params, Index(), value);
  }
};

// Copies what the argument says about the output. From here on the kernel may read global memory.
TD_DEVICE PendingParam RequestTask(TaskStorage& task, const Work& work, int index,
                                   const Source& source) {
  PendingParam pending;
  const int item = PendingParam::Index();
  View param;
  work.With(index, [&](const Batch& batch, int64_t output) {
    if (item >= kNumParams) return;
    const Position position = PositionOf(batch, output);
    const Lookup slot = LookUp(batch.slots, position.sequence, batch.num_slots);
    param = batch.params[item].Flat(slot.entry);
    pending.value = GetParam(batch.common, item);
    static_assert(kNumResults <= kNumParams);
    if (item < kNumResults) task.results[item] = batch.results[item].Flat(output);
    if (item == kWarps - 1) {
      task.shift = ShiftOf(batch, position);
      task.valid_indices = source.valid_index && slot.valid;
    } else if (item == kWarps - 2) {
      const Wanted wanted = task.wanted = batch.wanted;
      task.tokens_only = wanted.TokensOnly();
      if (!wanted.logprobs()) return;
      task.logprob_token_ids = batch.logprob_token_ids.Flat(output);
      task.target_id = batch.target_ids.Flat(output);
    }
  });
  AwaitEarlierKernels();
  if (param) pending.value = param[0];
  return pending;
}

// For a row with a mask or a table.
TD_DEVICE void SetUpAdjustments(TaskStorage& task, const Work& work, int index,
                                const PendingParam& pending, Slice& slice) {
  if (ThreadId() == kThreads - 1) {
    work.With(index, [&](const Batch& batch, int64_t output) {
      const View room = batch.tables[output];
      const ControlTable table = ControlTable::At(room, slice.vocab);
      const TableState state = room ? *table.state : TableState::kIdle;
      task.valid_lists = state != TableState::kInvalid;
      task.adjustments.mask = batch.mask.Flat(output);
      task.adjustments.words = state == TableState::kActive ? table.words : nullptr;
      task.adjustments.edits = table.edits;
    });
  }
  const unsigned penalty = PendingParam::Index() - TD_PARAM_INDEX(repetition_penalty);
  if (penalty < 3)
    (&task.adjustments.penalties.repetition)[penalty] = static_cast<float>(pending.value.Real());
  __syncthreads();  // the adjustments are written before any thread applies them
  if (task.adjustments.mask || task.adjustments.words) slice.steps |= Slice::kControls;
  task.adjustments.PrefetchFor(slice);
}

// What follows from the stored parameters, a part for each of warps 1 to 3.
TD_DEVICE void CompleteTask(TaskStorage& task, const Source& source, const Slice& slice) {
  if (ThreadId() == 32) task.plan = MakePlan(task.params, slice.vocab, source.row.probabilities);
  if (ThreadId() == 64) {
    task.shift.Apply(task.params);
    task.first_words = WordsOf(task.params, 0);
    const Reason refusal = RefusalOf(task.valid_indices, task.params, source.row.probabilities);
    const bool bad_list = source.adjusted && !task.valid_lists;
    task.refusal = bad_list && refusal == Reason::kNone ? Reason::kInvalidParams : refusal;
  }
  if (ThreadId() == 96) task.slice = slice;
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_SETUP_CUH_
