// Phase 0: from the launch's argument to one output's task in shared memory.
//
// This is TaskOf in batch.h, taken apart for latency. The row is asked for first, and the
// parameters come while it is on its way. Warps and not lanes share this work, because lanes that
// read different constants take turns.
#ifndef KERNELS_CUDA_PHASES_SETUP_CUH_
#define KERNELS_CUDA_PHASES_SETUP_CUH_

#include "kernels/contract/plan.h"
#include "kernels/contract/race.h"
#include "kernels/cuda/row/scan.cuh"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {

// Written here, and only read by the later phases.
struct TaskStorage {
  Slice slice;  // it lives here, not in registers that the passes need
  Adjustments adjustments;
  Params params;
  Plan plan;
  Wanted wanted;
  Results results;
  View logprob_token_ids;
  View target_id;
  RandomWords first_words;  // of the first sample
  bool valid_row;
  bool valid_slot;
  bool valid_lists;
  Reason refusal;
  bool tokens_only;
  bool owes_raw_report;  // it wants one token and raw log-probabilities, and the quick way has it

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

// The warps that see to something else than a feed.
inline constexpr int kCommonWarp = kMaxFeeds;
inline constexpr int kResultsWarp = kMaxFeeds + 1;
inline constexpr int kRowWarp = kMaxFeeds + 2;
inline constexpr int kPrefetchWarp = kMaxFeeds + 3;
static_assert(kPrefetchWarp < kWarps);

TD_DEVICE void SetUpAdjustments(TaskStorage& task, const Batch& batch, int64_t output) {
  const View room = batch.tables[output];
  const ControlTable table = ControlTable::At(room, batch.logits.width);
  const TableHeader header = room ? *table.header : TableHeader{TableState::kIdle};
  task.valid_lists = header.state != TableState::kInvalid;
  task.adjustments.mask = batch.mask.Flat(output);
  task.adjustments.table = table;
  task.adjustments.header = header;
  if (batch.mask || header.state == TableState::kActive) task.slice.steps |= Slice::kControls;
}

TD_DEVICE void SetUpWanted(TaskStorage& task, const Batch& batch, int64_t output) {
  const Wanted wanted = task.wanted = batch.wanted;
  task.tokens_only = wanted.TokensOnly();
  task.owes_raw_report = wanted.OneToken() && wanted.logprob_kind == LogprobKind::kRaw;
  if (!wanted.logprobs()) return;
  task.logprob_token_ids = batch.logprob_token_ids.Flat(output);
  task.target_id = batch.target_ids.Flat(output);
}

// All but the parameters.
TD_DEVICE void SetUpRest(TaskStorage& task, const Batch& batch, int64_t output, const Team& team,
                         bool looks_up) {
  const auto row = [&] {
    return looks_up ? LookUp(batch.indices, output, batch.rows) : Lookup{output};
  };
  if (team.warp == kPrefetchWarp && LaneId() == 0) {
    if (looks_up) PrefetchForScan(RowOf(batch, row().entry), team);
    if (!kLean) SetUpWanted(task, batch, output);
  } else if (team.warp == kRowWarp && LaneId() == 0) {
    const Lookup found = row();
    task.slice = Slice(RowOf(batch, found.entry), team);
    task.valid_row = found.valid;
    task.valid_lists = true;
    AwaitEarlierKernels();
    if (!kLean && batch.adjusted) SetUpAdjustments(task, batch, output);
  } else if (team.warp == kResultsWarp && LaneId() < (kLean ? 2 : kNumResults)) {
    task.results[LaneId()] = batch.results[LaneId()].Flat(output);
  }
}

TD_DEVICE void StoreParam(TaskStorage& task, int index, uint64_t bits, const Shift& shift) {
  if (index == TD_PARAM_INDEX(stream)) bits = shift.Stream(bits);
  if (index == TD_PARAM_INDEX(offset)) bits += shift.offset;
  reinterpret_cast<ParamWord*>(&task.params)[index] = bits;
  const unsigned penalty = index - TD_PARAM_INDEX(repetition_penalty);
  if (!kLean && penalty < 3)
    (&task.adjustments.penalties.repetition)[penalty] = std::bit_cast<double>(bits);
}

TD_DEVICE void SetUpByLayout(TaskStorage& task, const Work& work, int output, const Team& team) {
  const Layout& layout = work.layout;
  unsigned sequence = output;
  if (__builtin_expect(layout.nodes_each > 1, false)) sequence /= layout.nodes_each;
  const Shift shift{layout.shifts_streams ? work.only.first_sequence + sequence : 0U,
                    static_cast<int32_t>(output - sequence * layout.nodes_each)};
  if (team.warp < kMaxFeeds) {
    const Feed feed = layout.feeds[team.warp];
    if (!feed.data) return;
    const std::byte* address = feed.data + int64_t{sequence} * feed.stride;
    AwaitEarlierKernels();
    uint64_t bits = 0;
    if (feed.wide) {
      bits = LoadGlobal(reinterpret_cast<const uint64_t*>(address));
    } else {
      const Element narrow{LoadGlobal(reinterpret_cast<const uint32_t*>(address)), feed.dtype};
      bits = feed.dtype == Dtype::kF32 ? std::bit_cast<uint64_t>(narrow.Real()) : narrow.Integer();
    }
    if (LaneId() == 0) StoreParam(task, feed.index, bits, shift);
  } else if (team.warp != kCommonWarp) {
    SetUpRest(task, work.only, output, team, false);
  } else if (LaneId() < kNumParams && !(layout.fed >> LaneId() & 1)) {
    StoreParam(task, LaneId(), GetParam(work.only.common, LaneId()).bits, shift);
  }
}

TD_DEVICE void SetUpByColumns(TaskStorage& task, const Batch& batch, int64_t output,
                              const Team& team) {
  if (team.warp >= kMaxFeeds) return SetUpRest(task, batch, output, team, true);
  const int index = LaneId() * kMaxFeeds + team.warp;
  if (index >= kNumParams) return;
  const Position position = PositionOf(batch, output);
  const Lookup slot = LookUp(batch.slots, position.sequence, batch.num_slots);
  const Element value = ParamOf(batch, slot.entry, index);
  const bool shifts = index == TD_PARAM_INDEX(stream) || index == TD_PARAM_INDEX(offset);
  StoreParam(task, index, ParamBits(index, value), shifts ? ShiftOf(batch, position) : Shift{});
  if (index == 0) task.valid_slot = slot.valid;
}

// The kernel's first step, where the row's address takes no lookup.
TD_DEVICE void PrefetchEarly(const Work& work, int index, const Seat& seat) {
  if (work.layout.valid & (ThreadId() == 32 * (kMaxFeeds - 1)))
    PrefetchForScan(RowOf(work.only, index), seat);
}

// After the __syncthreads that follows, the kernel may read global memory.
TD_DEVICE void SetUp(TaskStorage& task, const Work& work, int index, const Team& team) {
  if (__builtin_expect(work.layout.valid, true)) {
    if (ThreadId() == 0) task.valid_slot = true;
    return SetUpByLayout(task, work, index, team);
  }
  AwaitEarlierKernels();
  work.With(index,
            [&](const Batch& batch, int64_t output) { SetUpByColumns(task, batch, output, team); });
}

// For one warp.
TD_DEVICE void SetPlan(TaskStorage& task) {
  const Plan plan = MakePlan(task.params, task.slice.vocab, task.slice.has(Slice::kProbabilities));
  if (LaneId() == 0) task.plan = plan;
}

// What follows from the parameters, a part for each of the last three warps. Each way does this
// while it waits for an exchange.
TD_DEVICE void CompleteTask(TaskStorage& task, const Team& team) {
  if (team.warp < kWarps - 3) return;
  const bool probabilities = task.slice.has(Slice::kProbabilities);
  if (team.warp == kWarps - 1) {
    SetPlan(task);
  } else if (team.warp == kWarps - 2) {
    const RandomWords words = WordsOf(task.params, task.first_sample());
    if (LaneId() == 0) task.first_words = words;
  } else {
    Reason refusal = RefusalOf(task.valid_row && task.valid_slot, task.params, probabilities);
    if (!task.valid_lists && refusal == Reason::kNone) refusal = Reason::kInvalidParams;
    if (LaneId() == 0) task.refusal = refusal;
    if (team.rank == 0 && LaneId() == 0) task.results.reasons.Set(0, static_cast<int32_t>(refusal));
  }
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_SETUP_CUH_
