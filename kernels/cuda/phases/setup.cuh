// Phase 0: from the launch's argument to one output's task in shared memory.
//
// This is TaskOf in batch.h, taken apart for latency. The scan needs only the row's address, so
// that comes first, and the parameters are copied while it runs. Warps and not lanes share this
// work, because lanes that read different constants take turns.
#ifndef KERNELS_CUDA_PHASES_SETUP_CUH_
#define KERNELS_CUDA_PHASES_SETUP_CUH_

#include <cuda_pipeline.h>

#include "kernels/contract/plan.h"
#include "kernels/contract/race.h"
#include "kernels/cuda/row/reader.cuh"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {

// Written here, and only read by the later phases.
struct TaskStorage {
  Slice slice;  // after the scan it lives here, not in registers that the passes need
  Adjustments adjustments;
  Element given[kNumParams];
  Params params;
  Shift shift;
  Plan plan;
  Wanted wanted;
  Results results;
  View logprob_token_ids;
  View target_id;
  RandomWords first_words;  // of the first sample
  bool valid_indices;
  bool valid_lists;
  Reason refusal;
  bool tokens_only;

  TD_DEVICE Reader reader() const { return {slice, adjustments}; }
  TD_DEVICE bool TokensOnly() const { return kLean || tokens_only; }
  TD_DEVICE int num_samples() const { return kLean ? 1 : results.tokens.size; }
  TD_DEVICE uint32_t first_sample() const { return kLean ? 0 : wanted.first_sample; }
  TD_DEVICE Race RaceOf(int sample) const {
    return {WordsFor(sample), params.temperature, slice.has(Slice::kProbabilities)};
  }
  TD_DEVICE RandomWords WordsFor(int sample) const {
    return sample == 0 ? first_words : WordsOf(params, first_sample() + sample);
  }
};

struct Source {
  Row row;
  bool valid_index;
  bool adjusted;
  bool may_race_first;
  bool params_first;  // the parameters are needed before the scan
};

TD_DEVICE Source SourceOf(const Work& work, int index) {
  if (work.indirect) AwaitEarlierKernels();
  return work.With(index, [](const Batch& batch, int64_t output) {
    const Lookup row = LookUp(batch.indices, output, batch.rows);
    return Source{RowOf(batch, row.entry), row.valid, batch.adjusted, batch.may_race_first,
                  !kLean && batch.has_tables};
  });
}

// The first lanes of every warp each see to one parameter and one result.
TD_DEVICE int OwnItem() { return LaneId() * kWarps + WarpId(); }
inline constexpr int kKeeper = kWarps - 1;  // the item whose thread also stores the rest

// Copies what the argument says about the output. From here on the kernel may read global memory.
TD_DEVICE void RequestTask(TaskStorage& task, const Work& work, int index, const Source& source,
                           const Slice& slice) {
  const int item = OwnItem();
  View param;
  work.With(index, [&](const Batch& batch, int64_t output) {
    if (item >= kNumParams) return;
    const Position position = PositionOf(batch, output);
    const Lookup slot = LookUp(batch.slots, position.sequence, batch.num_slots);
    param = batch.params[item].Flat(slot.entry);
    task.given[item] = param ? Element{0, param.dtype} : GetParam(batch.common, item);
    static_assert(kNumResults <= kNumParams);
    if (item < (kLean ? 2 : kNumResults)) task.results[item] = batch.results[item].Flat(output);
    if (item == kKeeper) {
      task.slice = slice;
      task.shift = ShiftOf(batch, position);
      task.valid_indices = source.valid_index && slot.valid;
      task.valid_lists = true;
    } else if (!kLean && item == kKeeper - 1) {
      const Wanted wanted = task.wanted = batch.wanted;
      task.tokens_only = wanted.TokensOnly();
      if (!wanted.logprobs()) return;
      task.logprob_token_ids = batch.logprob_token_ids.Flat(output);
      task.target_id = batch.target_ids.Flat(output);
    }
  });
  AwaitEarlierKernels();
  if (!param) return;
  // Straight to shared memory, which neither waits nor holds a register.
  uint64_t* bits = &task.given[item].bits;
  if (ElementBytes(param.dtype) == 8) return __pipeline_memcpy_async(bits, param.data, 8);
  if (ElementBytes(param.dtype) == 4) return __pipeline_memcpy_async(bits, param.data, 4);
  *bits = param[0].bits;
}

// Waits for the thread's parameter, and converts it.
TD_DEVICE void ReceiveParam(TaskStorage& task) {
  if (OwnItem() >= kNumParams) return;
  __pipeline_commit();
  __pipeline_wait_prior(0);
  SetParam(task.params, OwnItem(), task.given[OwnItem()]);
}

// For a row with a mask or a table. A __syncthreads follows.
TD_DEVICE void SetUpAdjustments(TaskStorage& task, const Work& work, int index, bool with_table) {
  const unsigned penalty = OwnItem() - TD_PARAM_INDEX(repetition_penalty);
  if (penalty < 3 && with_table)
    (&task.adjustments.penalties.repetition)[penalty] =
        static_cast<float>(GetParam(task.params, OwnItem()).Real());
  if (OwnItem() != kKeeper) return;
  work.With(index, [&](const Batch& batch, int64_t output) {
    const View room = batch.tables[output];
    const ControlTable table = ControlTable::At(room, batch.logits.width);
    const TableState state = room ? *table.state : TableState::kIdle;
    task.valid_lists = state != TableState::kInvalid;
    task.adjustments.mask = batch.mask.Flat(output);
    task.adjustments.words = state == TableState::kActive ? table.words : nullptr;
    task.adjustments.edits = table.edits;
    if (batch.mask || state == TableState::kActive) task.slice.steps |= Slice::kControls;
  });
}

// What follows from the parameters, a part for each of warps 1 and 2.
TD_DEVICE void CompleteTask(TaskStorage& task) {
  const bool probabilities = task.slice.has(Slice::kProbabilities);
  if (ThreadId() == 32) task.plan = MakePlan(task.params, task.slice.vocab, probabilities);
  if (ThreadId() != 64) return;
  task.shift.Apply(task.params);
  task.first_words = WordsOf(task.params, task.first_sample());
  const Reason refusal = RefusalOf(task.valid_indices, task.params, probabilities);
  task.refusal = !task.valid_lists && refusal == Reason::kNone ? Reason::kInvalidParams : refusal;
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_SETUP_CUH_
