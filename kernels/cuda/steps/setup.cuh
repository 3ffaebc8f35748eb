// From the launch's argument to one output's task in shared memory. This is TaskOf in batch.h,
// shared among warps so that all its loads are under way at once.
#ifndef KERNELS_CUDA_STEPS_SETUP_CUH_
#define KERNELS_CUDA_STEPS_SETUP_CUH_

#include "kernels/cuda/steps/memory.cuh"

namespace tokendraw::cuda {
namespace {

TD_DEVICE void SetUpParam(Shared& s, int64_t output, int index) {
  const Position position = PositionOf(s.batch, output);
  const Lookup slot = LookUp(s.batch.slots, position.sequence, s.batch.num_slots);
  uint64_t bits = ParamBits(index, ParamOf(s.batch, slot.entry, index));
  const Shift shift = ShiftOf(s.batch, position);
  if (index == TD_PARAM_INDEX(stream)) bits = shift.Stream(static_cast<int64_t>(bits));
  if (index == TD_PARAM_INDEX(offset)) bits += shift.offset;
  reinterpret_cast<ParamWord*>(&s.task.params)[index] = bits;
  if (index == 0) s.valid_slot = slot.valid;
}

TD_DEVICE void SetUpRow(Shared& s, int64_t output) {
  const Lookup row = LookUp(s.batch.indices, output, s.batch.rows);
  s.task.row = RowOf(s.batch, row.entry);
  s.valid_row = row.valid;
  s.groups = CeilDiv<unsigned>(s.batch.logits.width, kGroup);
  if (!kLean) s.task.mask = s.batch.mask.Flat(output);
}

TD_DEVICE void SetUpControl(Shared& s, int64_t output, int index) {
  const Position position = PositionOf(s.batch, output);
  const Lookup slot = LookUp(s.batch.slots, position.sequence, s.batch.num_slots);
  s.task.controls[index] = s.batch.controls[index][slot.entry];
}

TD_DEVICE void SetUpRest(Shared& s, int64_t output) {
  const Position position = PositionOf(s.batch, output);
  s.task.draft = DraftOf(s.batch, position.sequence);
  s.task.node = position.node;
  s.task.logprob_token_ids = s.batch.logprob_token_ids.Flat(output);
  s.task.target_id = s.batch.target_ids.Flat(output);
  s.room_for_edits = s.batch.edits[output];
  s.bad_list = 0;
}

// `team` counts from the launch's first. What is wanted stays in the copy of the batch.
TD_DEVICE void SetUp(const Work& work, int team) {
  Shared& s = Block();
  OutputRef own{&work.only, work.first_output + team};
  if (work.outputs) own = work.outputs[own.output];
  static_assert(sizeof(Batch) / sizeof(uint4) < kThreads);
  if (Thread() < sizeof(Batch) / sizeof(uint4)) {
    reinterpret_cast<uint4*>(&s.batch)[Thread()] =
        reinterpret_cast<const uint4*>(own.batch)[Thread()];
  } else if (Thread() == kThreads - 1) {
    s.layout = work.layout;
    if (kInScratch) s.scratch = work.scratch + int64_t{team} * work.layout.bytes;
  }
  __syncthreads();
  if (Warp() == 0) {
    if (Lane() < kNumParams) SetUpParam(s, own.output, Lane());
  } else if (Thread() == 32) {
    SetUpRow(s, own.output);
  } else if (Warp() == 2) {
    if (Lane() < kNumResults) s.task.results[Lane()] = s.batch.results[Lane()].Flat(own.output);
  } else if (!kLean && Warp() == 3) {
    if (Lane() < kNumControls) SetUpControl(s, own.output, Lane());
  } else if (!kLean && Thread() == 4 * 32) {
    SetUpRest(s, own.output);
  }
  __syncthreads();
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STEPS_SETUP_CUH_
