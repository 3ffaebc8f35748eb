// Builds the tables of control_table.h from the lists, a block for each table.
//
// Nothing is sorted. The first pass over the lists sets a bit for each edited token; counting the
// bits gives every such token its place among the edits; the second pass adds up the edits there.
// Every sum is of integers, so the order of the threads cannot matter.

#include <cub/block/block_scan.cuh>

#include "kernels/batch/control_table.h"
#include "kernels/cuda/collectives/launch_order.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {
namespace {

using Scan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

// Gives each word its first edit, and clears the edits. A thread takes a run of words.
TD_DEVICE void PlaceEdits(Scan::TempStorage& storage, const ControlTable& table, int words,
                          bool allow_all) {
  const int run = CeilDiv(words, kThreads);
  const int end = min((ThreadId() + 1) * run, words);
  uint32_t place = 0;
  uint32_t edits = 0;
  for (int i = ThreadId() * run; i < end; ++i) place += __popc(table.words[i].edited);
  Scan(storage).ExclusiveSum(place, place, edits);
  for (int i = ThreadId() * run; i < end; ++i) {
    table.words[i].first_edit = place;
    place += __popc(table.words[i].edited);
    if (allow_all) table.words[i].allowed = ~0U;
  }
  // Lists that are rewritten meanwhile can mark no more tokens than they have entries.
  for (int i = ThreadId(); i < edits; i += kThreads) table.edits[i] = {};
}

TD_DEVICE TableState Build(Scan::TempStorage& storage, const Task& task,
                           const ControlTable& table) {
  const ListReader lists{task, ThreadId(), kThreads};
  const int words = CeilDiv(task.row.vocab, 32);
  for (int i = ThreadId(); i < words; i += kThreads) table.words[i] = {};
  __syncthreads();  // the words are clear before any bit is set

  bool restricted = false;
  bool active = false;
  bool valid = lists.ForEachId(task.controls.allowed_token_ids, [&](int32_t, int32_t id) {
    atomicOr(&table.words[id / 32].allowed, 1U << id % 32);
    active = restricted = true;
  });
  valid &= lists.ForEachEdit([&](int32_t id, const Edit&) {
    atomicOr(&table.words[id / 32].edited, 1U << id % 32);
    active = true;
  });
  restricted = __syncthreads_or(restricted);  // every bit is set before they are counted
  PlaceEdits(storage, table, words, !restricted);
  __syncthreads();  // the places are known and the edits clear before any is added to

  valid &= lists.ForEachId(task.controls.banned_token_ids, [&](int32_t, int32_t id) {
    atomicAnd(&table.words[id / 32].allowed, ~(1U << id % 32));
    active = true;
  });
  lists.ForEachEdit([&](int32_t id, const Edit& part) {
    const ControlWord& word = table.words[id / 32];
    if (!(word.edited >> id % 32 & 1)) return;  // only if the list was rewritten meanwhile
    Edit& edit = table.edits[word.EditAt(id % 32)];
    if (part.history == Edit::kBiased) {
      edit.bias = part.bias;
      valid &= !(atomicOr(&edit.history, Edit::kBiased) & Edit::kBiased);
    } else {
      atomicOr(&edit.history, Edit::kSeen);
      atomicAdd(&edit.history, part.history & Edit::kCount);
    }
  });
  // Both are votes, and order nothing.
  if (!__syncthreads_and(valid)) return TableState::kInvalid;
  return __syncthreads_or(active) ? TableState::kActive : TableState::kIdle;
}

__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    BuildTables(const Teams /*of one block*/, const __grid_constant__ Work work) {
  __shared__ Scan::TempStorage scan;
  __shared__ cub::Uninitialized<Task> shared_task;
  Task& task = shared_task.Alias();
  AwaitEarlierKernels();
  const View room = work.With(blockIdx.x, [&](const Batch& batch, int64_t output) {
    // Output 0 builds a table that all share.
    if (!batch.tables || (!batch.tables.each && output > 0)) return View{};
    const int64_t slot = LookUp(batch.slots, output, batch.num_slots).entry;
    const int lane = LaneId();
    if (WarpId() == 0 && lane < kNumParams) SetParam(task.params, lane, ParamOf(batch, slot, lane));
    if (WarpId() == 1 && lane < kNumControls) task.controls[lane] = batch.controls[lane][slot];
    if (ThreadId() == 0) task.row = RowOf(batch, 0);
    return batch.tables[output];
  });
  if (!room) return;
  __syncthreads();  // the task is written before it is read
  const ControlTable table = ControlTable::At(room, task.row.vocab);
  const TableState state = Build(scan, task, table);
  if (ThreadId() == 0) *table.state = state;
}

}  // namespace

const void* TableKernel() { return reinterpret_cast<const void*>(BuildTables); }

}  // namespace tokendraw::cuda
