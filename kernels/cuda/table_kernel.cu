// Builds the tables of control_table.h from the lists, a block for each table.
//
// Nothing is sorted. The first pass over the lists sets a bit for each edited token; counting the
// bits gives every such token its place among the edits; the second pass adds up the edits there.
// Every sum is of integers, so the order of the threads cannot matter. The bits lie in shared
// memory, which holds a window of the vocabulary at a time.

#include <cub/block/block_scan.cuh>

#include "kernels/batch/control_table.h"
#include "kernels/cuda/collectives/launch_order.cuh"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {
namespace {

// A thread counts a run of words. An odd length spreads the runs over the banks.
constexpr int kRun = 9;
constexpr int kWindowWords = kRun * kThreads;

using Scan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

struct Storage {
  Task task;
  Scan::TempStorage scan;
  uint32_t marks[kWindowWords];  // first the allowed tokens, then each word's first edit
  uint32_t edited[kWindowWords];
};

// From the bits rather than the lists, so that a warp's stores fall side by side.
TD_DEVICE void ListIds(int word, uint32_t edited, int32_t* ids) {
  for (; edited != 0; edited &= edited - 1) *ids++ = 32 * word + __ffs(edited) - 1;
}

struct Builder {
  Storage& storage;
  const ControlTable table;
  const uint32_t capacity;  // in edits
  const ListReader lists{storage.task, ThreadId(), kThreads};
  uint32_t edits = 0;  // in the windows so far
  bool valid = true;
  bool active = false;

  TD_DEVICE void BuildWindow(int first_word, int words) {
    const Controls& controls = storage.task.controls;
    // An id's word in the window, if it is below `words`.
    const auto word_of = [&](int32_t id) -> unsigned { return id / 32U - first_word; };
    const auto mark = [&](uint32_t* bits, int32_t id) {
      active = true;
      if (word_of(id) < words) atomicOr(&bits[word_of(id)], 1U << id % 32U);
    };
    for (int i = ThreadId(); i < kWindowWords; i += kThreads)
      storage.marks[i] = storage.edited[i] = 0;
    __syncthreads();  // the bits are clear before any is set

    bool restricted = false;
    valid &= lists.ForEachId(controls.allowed_token_ids, [&](int32_t, int32_t id) {
      mark(storage.marks, id);
      restricted = true;
    });
    valid &= lists.ForEachEdit([&](int32_t id, const Edit&) { mark(storage.edited, id); });
    restricted = __syncthreads_or(restricted);  // every bit is set before they are read
    for (int i = ThreadId(); i < words; i += kThreads) {
      table.allowed[first_word + i] = restricted ? storage.marks[i] : ~0U;
    }

    uint32_t place = 0;
    uint32_t count = 0;
    for (int i = 0; i < kRun; ++i) place += __popc(storage.edited[kRun * ThreadId() + i]);
    Scan(storage.scan).ExclusiveSum(place, place, count);  // its barrier frees the marks
    for (int i = 0; i < kRun; ++i) {
      storage.marks[kRun * ThreadId() + i] = edits + place;
      place += __popc(storage.edited[kRun * ThreadId() + i]);
    }
    // Lists that are rewritten between two windows could mark more tokens than there is room for.
    const bool fits = edits + count <= capacity;
    valid &= fits;
    for (int i = ThreadId(); fits && i < count; i += kThreads) table.edits[edits + i] = {};
    edits += count;
    __syncthreads();  // the places are known and the edits clear before any is added to

    for (int i = ThreadId(); i < words; i += kThreads) {
      table.edited[first_word + i] = storage.edited[i];
      table.first_edits[first_word + i] = storage.marks[i];
      if (fits && edits <= kMaxListedEdits)
        ListIds(first_word + i, storage.edited[i], table.ids + storage.marks[i]);
    }
    valid &= lists.ForEachId(controls.banned_token_ids, [&](int32_t, int32_t id) {
      active = true;
      if (word_of(id) < words) atomicAnd(&table.allowed[id / 32U], ~(1U << id % 32U));
    });
    if (fits)
      lists.ForEachEdit([&](int32_t id, const Edit& part) {
        if (word_of(id) < words)
          AddEdit({0, storage.edited[word_of(id)], storage.marks[word_of(id)]}, id, part);
      });
    __syncthreads();  // the window is done with before the next one clears it
  }

  TD_DEVICE void AddEdit(const ControlWord& word, int32_t id, const Edit& part) {
    const int bit = id % 32U;
    if (!(word.edited >> bit & 1)) return;  // only if the list was rewritten meanwhile
    Edit& edit = table.edits[word.EditAt(bit)];
    __builtin_assume(__isGlobal(&edit));
    if (part.history == Edit::kBiased) {
      edit.bias = part.bias;
      valid &= !(atomicOr(&edit.history, Edit::kBiased) & Edit::kBiased);
    } else if (part.history == Edit::kPrompted) {
      atomicOr(&edit.history, Edit::kPrompted);
    } else {
      atomicAdd(&edit.history, part.history);
    }
  }
};

__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    BuildTables(const Teams /*of one block*/, const __grid_constant__ Work work) {
  __shared__ cub::Uninitialized<Storage> shared;
  Task& task = shared.Alias().task;
  AwaitEarlierKernels();
  const View room = work.With(blockIdx.x, [&](const Batch& batch, int64_t output) {
    // Output 0 builds a table that all share.
    if (!batch.tables || (!batch.tables.each && output > 0)) return View{};
    const Position position = PositionOf(batch, output);
    const int64_t slot = LookUp(batch.slots, position.sequence, batch.num_slots).entry;
    // A warp for each part, as in setup.cuh.
    const int part = LaneId() == 0 ? WarpId() : kThreads;
    if (part < kNumControls) {
      task.controls[part] = batch.controls[part][slot];
    } else if (part < kNumControls + 3) {
      const int penalty = TD_PARAM_INDEX(repetition_penalty) + part - kNumControls;
      SetParam(task.params, penalty, ParamOf(batch, slot, penalty));
    } else if (part == kNumControls + 3) {
      task.row = RowOf(batch, 0);
      task.draft = DraftOf(batch, position.sequence);
      task.node = position.node;
    }
    return batch.tables[output];
  });
  if (!room) return;
  __syncthreads();  // the task is written before it is read
  const int words = CeilDiv(task.row.vocab, 32);
  Builder builder{shared.Alias(), ControlTable::At(room, task.row.vocab),
                  static_cast<uint32_t>(room.size)};
  for (int first = 0; first < words; first += kWindowWords)
    builder.BuildWindow(first, min(kWindowWords, words - first));
  // Both are votes, and order nothing.
  const bool valid = __syncthreads_and(builder.valid);
  const bool active = __syncthreads_or(builder.active);
  if (ThreadId() != 0) return;
  *builder.table.header =
      !valid   ? TableHeader{TableState::kInvalid}
      : active ? TableHeader{TableState::kActive, static_cast<int32_t>(builder.edits)}
               : TableHeader{TableState::kIdle};
}

}  // namespace

const void* TableKernel() { return reinterpret_cast<const void*>(BuildTables); }

}  // namespace tokendraw::cuda
