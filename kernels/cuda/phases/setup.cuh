// Phase 0: from the launch's argument to one output's task in shared memory.
//
// This is TaskOf in batch.h, taken apart for latency. The scan needs only the row's address, so
// that comes first, and a few warps work out the rest while the block waits for other things.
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
  TableState table;
  Params params[3];  // equal copies, one for each warp that needs them during set-up
  Plan plan;
  Wanted wanted;
  Results results;
  View logprob_token_ids;
  uint64_t first_random_bits;
  Reason refusal;
  bool tokens_only;  // one sample, and no report

  TD_DEVICE Reader reader() const { return {slice, adjustments}; }
  TD_DEVICE int num_samples() const { return results.tokens.size; }
};

struct Source {
  Row row;
  bool valid_index;
  bool adjusted;
};

TD_DEVICE Source SourceOf(const Work& work, int index) {
  if (work.outputs || work.only.indices) AwaitEarlierKernels();
  return work.With(index, [](const Batch& batch, int64_t output) {
    const Lookup row = LookUp(batch.indices, output, batch.rows);
    return Source{RowOf(batch, row.entry), row.valid, batch.adjusted};
  });
}

// What the scan needs. From here on the kernel may read global memory.
TD_DEVICE void SetUpScan(TaskStorage& task, const Work& work, int index, const Source& source,
                         Slice& slice) {
  // One warp asks for the parameters' lines now, so that they are close when it needs them.
  const void* parameter = nullptr;
  if (WarpId() == 1 && LaneId() < kNumParams && !work.outputs && !work.only.slots) {
    parameter = work.only.params[LaneId()].Flat(index).data;
  }
  AwaitEarlierKernels();
  if (parameter) Prefetch(parameter);
  if (!source.adjusted) return;
  work.With(index, [&](const Batch& batch, int64_t output) {
    if (ThreadId() == 0) {
      const View room = batch.tables[output];
      const ControlTable table = ControlTable::At(room, slice.vocab);
      task.table = room ? *table.state : TableState::kIdle;
      task.adjustments.mask = batch.mask.Flat(output);
      task.adjustments.words = task.table == TableState::kActive ? table.words : nullptr;
      task.adjustments.edits = table.edits;
    } else if (WarpId() == 1 && LaneId() < 3) {
      const int64_t slot = LookUp(batch.slots, output, batch.num_slots).entry;
      const Element penalty = ParamOf(batch, slot, TD_PARAM_INDEX(repetition_penalty) + LaneId());
      (&task.adjustments.penalties.repetition)[LaneId()] = static_cast<float>(penalty.Real());
    }
  });
  __syncthreads();  // the adjustments are written before any thread applies them
  if (task.adjustments.mask || task.adjustments.words) slice.steps |= Slice::kControls;
  task.adjustments.PrefetchFor(slice);
}

// The rest, a part for each of warps 1 to 4 and a column for each lane.
TD_DEVICE void SetUpTask(TaskStorage& task, const Work& work, int index, const Source& source,
                         const Slice& slice) {
  static_assert(kNumParams <= 32 && kNumResults <= 32);
  const unsigned part = WarpId() - 1;
  if (part > 3) return;
  bool valid_slot = true;
  work.With(index, [&](const Batch& batch, int64_t output) {
    if (part == 3) {
      if (LaneId() < kNumResults) task.results[LaneId()] = batch.results[LaneId()].Flat(output);
      if (LaneId() != 0) return;
      const Wanted wanted = task.wanted = batch.wanted;
      task.tokens_only =
          wanted.num_samples == 1 && !wanted.kept && !wanted.probs && !wanted.logprobs();
      task.logprob_token_ids = batch.logprob_token_ids.Flat(output);
      task.slice = slice;
      return;
    }
    const Lookup slot = LookUp(batch.slots, output, batch.num_slots);
    valid_slot = slot.valid;
    Params& params = task.params[part];
    if (LaneId() < kNumParams) SetParam(params, LaneId(), ParamOf(batch, slot.entry, LaneId()));
    __syncwarp();  // every lane's parameter is written before lane 0 reads them
    if (LaneId() == 0) params.stream = StreamOf(batch, output, params.stream);
  });
  if (LaneId() != 0) return;
  const bool probabilities = source.row.probabilities;
  if (part == 0) task.plan = MakePlan(task.params[0], slice.vocab, probabilities);
  if (part == 1) task.first_random_bits = RandomBits(task.params[1], 0);
  if (part == 2) {
    const Reason refusal =
        RefusalOf(source.valid_index && valid_slot, task.params[2], probabilities);
    const bool bad_list = source.adjusted && task.table == TableState::kInvalid;
    task.refusal = bad_list && refusal == Reason::kNone ? Reason::kInvalidParams : refusal;
  }
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_SETUP_CUH_
