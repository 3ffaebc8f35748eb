// The controls, indexed by token. Lists of ids become bitmaps. Only where a bias or a count is
// needed does a token also get a record, found by counting the bits before its own. Dense histories
// are indexed already, and are read only for the tokens that matter.
#ifndef KERNELS_CUDA_STEPS_CONTROLS_CUH_
#define KERNELS_CUDA_STEPS_CONTROLS_CUH_

#include "kernels/cuda/steps/memory.cuh"

namespace tokendraw::cuda {
namespace {

inline constexpr int kGroupWords = kGroup / 32;

TD_DEVICE bool HasBit(const uint32_t* bits, uint32_t id) { return bits[id / 32] >> id % 32 & 1; }

TD_DEVICE uint4 GroupBits(const uint32_t* bits, int group) {
  return reinterpret_cast<const uint4*>(bits)[group];
}

TD_DEVICE void ReportBadList() { atomicOr(&Block().bad_list, 1); }

// Sets the bits of a list's ids in the bitmap at that offset. Returns whether this thread met any.
// Most of a text's ids are repeats, and atomics on one word take turns, so each looks first.
TD_APART bool Mark(const View list, int32_t bitmap, bool is_history) {
  constexpr int kEach = 4;
  constexpr int kTurn = kEach * kThreads;
  uint32_t* bits = ArrayAt<uint32_t>(bitmap);
  const int32_t vocab = Block().task.row.vocab;
  const int bytes = ElementBytes(list.dtype);
  const auto load = [&](int position) -> uint64_t {
    const int last = min(position, list.size - 1);
    return bytes == 8 ? LoadGlobal(list.As<uint64_t>() + last)
                      : LoadGlobal(list.As<uint32_t>() + last);
  };
  uint64_t ahead[kEach];
  TD_UNROLL
  for (int i = 0; i < kEach; ++i) ahead[i] = load(kEach * Thread() + i);
  bool any = false;
  bool valid = true;
#pragma unroll 1
  for (int first = 0; first < list.size; first += kTurn) {
    const int own = first + kEach * Thread();
    if (own + 3 * kTurn < list.size) Prefetch(list.As<char>() + int64_t{own + 3 * kTurn} * bytes);
    int32_t ids[kEach];
    TD_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const int64_t id = Element{ahead[i], list.dtype}.Integer();
      ahead[i] = load(own + kTurn + i);
      const bool known = id >= 0 && id < vocab && own + i < list.size;
      any |= known;
      valid &= IsValidId(id, list, vocab);
      ids[i] = known && !HasBit(bits, id) ? static_cast<int32_t>(id) : -1;
    }
    __syncthreads();
    TD_UNROLL
    for (const int32_t id : ids) {
      if (id >= 0) atomicOr(&bits[id >> 5], 1U << (id & 31));
    }
    __syncthreads();
  }
  if (!valid && !is_history) ReportBadList();
  return any;
}

// Calls visit(position, id) for this thread's share of a list's ids that are in the vocabulary.
template <typename Visit>
TD_DEVICE void ForEachOwnId(const View list, Visit visit) {
  ForEachOwn(list.size, [&](int position) {
    const int64_t id = list[position].Integer();
    if (id >= 0 && id < Block().task.row.vocab) visit(position, static_cast<uint32_t>(id));
  });
}

template <typename Visit>
TD_DEVICE void ForEachOwnDraftToken(const Task& task, Visit visit) {
  task.draft.ForEachTokenTo(Thread() == 0 ? task.node : 0, [&](int64_t id) {
    if (id >= 0 && id < task.row.vocab) visit(static_cast<uint32_t>(id));
  });
}

TD_DEVICE uint32_t RecordOf(uint32_t id) {
  const uint4 bits = GroupBits(EditedBits(), id / kGroup);
  const int word = id % kGroup / 32;
  const auto before = [&](uint32_t own, int place) {
    return __popc(place < word ? own : place == word ? own & ((1U << id % 32) - 1) : 0);
  };
  return FirstEdits()[id / kGroup] + before(bits.x, 0) + before(bits.y, 1) + before(bits.z, 2) +
         before(bits.w, 3);
}

// Returns whether this thread met a bias that raises its token.
TD_APART bool FillRecords(Edit* records, bool counted) {
  const Task& task = Block().task;
  __syncthreads();
  const uint32_t size = SumBeforeEachGroup(FirstEdits(), [](int group) -> uint32_t {
    const uint4 bits = GroupBits(EditedBits(), group);
    return __popc(bits.x) + __popc(bits.y) + __popc(bits.z) + __popc(bits.w);
  });
  ForEachOwn(static_cast<int>(size), [&](int i) { records[i] = {}; });
  __syncthreads();
  // A list that has been rewritten meanwhile may hold an id without a record.
  const auto count = [&](uint32_t id) {
    if (HasBit(EditedBits(), id)) atomicAdd(&records[RecordOf(id)].history, 1);
  };
  if (counted) {
    ForEachOwnId(task.controls.output_token_ids, [&](int, uint32_t id) { count(id); });
    ForEachOwnDraftToken(task, count);
  }
  bool raises = false;
  ForEachOwnId(task.controls.logit_bias_ids, [&](int position, uint32_t id) {
    if (!HasBit(EditedBits(), id)) return;
    Edit& edit = records[RecordOf(id)];
    const auto bias = static_cast<float>(task.controls.logit_bias_values[position].Real());
    const bool twice = atomicOr(&edit.history, Edit::kBiased) & Edit::kBiased;
    if (twice || !IsValidBias(bias, task.row.probabilities)) return ReportBadList();
    edit.bias = bias;
    raises |= bias > 0;
  });
  return raises;
}

TD_DEVICE void BuildTable() {
  Shared& s = Block();
  const Controls& lists = s.task.controls;
  const Penalties penalties = Penalties::Of(s.task.params);
  const bool biased = lists.logit_bias_ids.size > 0;
  const bool counted =
      penalties.ReadOutput() && (lists.output_token_ids.size > 0 || s.task.node > 0);
  Table table{.blocks = lists.allowed_token_ids.size > 0 || lists.banned_token_ids.size > 0,
              .prompts = penalties.ReadPrompt() && lists.prompt_token_ids.size > 0,
              .edits = biased || counted};
  const bool listed = table.blocks || table.prompts || table.edits;
  const bool recorded = biased || (counted && penalties.frequency != 0);
  if (listed) {
    ForEachOwnGroup([&](int group) {
      if (table.blocks) reinterpret_cast<uint4*>(BlockedBits())[group] = {};
      if (table.prompts) reinterpret_cast<uint4*>(PromptedBits())[group] = {};
      if (table.edits) reinterpret_cast<uint4*>(EditedBits())[group] = {};
    });
    __syncthreads();
    const auto mark = [](const View& list, int32_t bitmap, bool is_history) {
      return list.size > 0 && Mark(list, bitmap, is_history);
    };
    table.restricts =
        table.blocks && __syncthreads_or(mark(lists.allowed_token_ids, s.layout.blocked, false));
    if (table.restricts) {
      ForEachOwn(kGroupWords * s.groups, [](int word) { BlockedBits()[word] ^= ~0U; });
      __syncthreads();
    }
    mark(lists.banned_token_ids, s.layout.blocked, false);
    mark(lists.logit_bias_ids, s.layout.edited, false);
    if (table.prompts) mark(lists.prompt_token_ids, s.layout.prompted, true);
    if (counted) {
      mark(lists.output_token_ids, s.layout.edited, true);
      ForEachOwnDraftToken(s.task,
                           [](uint32_t id) { atomicOr(&EditedBits()[id / 32], 1U << id % 32); });
    }
    table.raises = __syncthreads_or(recorded && FillRecords(s.room_for_edits.As<Edit>(), counted));
  }
  if (Thread() != 0) return;
  table.invalid = s.bad_list;
  table.penalties = penalties;
  table.records = recorded ? s.room_for_edits.As<Edit>() : nullptr;
  if (penalties.ReadOutput()) table.counts = lists.output_token_counts;
  if (penalties.ReadPrompt()) table.prompt_mask = lists.prompt_mask;
  const bool penalised = table.prompts || counted || table.counts || table.prompt_mask;
  table.penalties_raise = penalised && penalties.MayRaise();
  table.raises |= table.penalties_raise;
  s.table = table;
  s.reading = {.masked = table.blocks || s.task.mask, .edited = listed || penalised};
}

// The one place where a token meets its bias and penalties.
TD_DEVICE float Edited(float value, uint32_t id) {
  const Table& table = Block().table;
  const int64_t count = id < table.counts.size ? table.counts[id].Integer() : 0;
  const uint32_t prompt = table.prompt_mask ? MaskWord(table.prompt_mask, id / 32) : 0;
  Edit edit{};
  if (table.edits && HasBit(EditedBits(), id))
    edit = table.records ? table.records[RecordOf(id)] : Edit{0, 1};
  if (prompt >> id % 32 & 1 || (table.prompts && HasBit(PromptedBits(), id)))
    edit.history |= Edit::kPrompted;
  if (count < 0 || count > kMaxHistory) return ReportBadList(), value;
  edit.history += static_cast<uint32_t>(count);
  return edit.history == 0 ? value : ApplyEdit(value, edit, table.penalties);
}

// A bit for each of 32 tokens that may have a bias or a penalty.
TD_DEVICE uint32_t EditedWord(int word) {
  const Table& table = Block().table;
  if (table.counts || table.prompt_mask) return ~0U;
  return (table.edits ? EditedBits()[word] : 0) | (table.prompts ? PromptedBits()[word] : 0);
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STEPS_CONTROLS_CUH_
