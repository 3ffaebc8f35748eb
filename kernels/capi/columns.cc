#include "kernels/capi/columns.h"

#include <string_view>
#include <unordered_map>

namespace tokendraw {
namespace {

// Where a Batch has a column.
struct Member {
  ptrdiff_t offset;
  Role role;

  Column& In(Batch& batch) const {
    return *reinterpret_cast<Column*>(reinterpret_cast<char*>(&batch) + offset);
  }
};

absl::StatusOr<Member> Find(const char* name) {
  static const auto members = [] {
    std::unordered_map<std::string_view, Member> found;
    Batch batch;
    ForEachColumn(batch, [&](const char* known, Column& column, Role role) {
      found[known] = {reinterpret_cast<char*>(&column) - reinterpret_cast<char*>(&batch), role};
    });
    return found;
  }();
  const auto found = members.find(name ? name : "");
  if (found != members.end()) return found->second;
  return BadField("a column's name", name ? name : "NULL", "one of those in tokendraw.h");
}

absl::StatusOr<Column> Read(const tokendraw_column& given) {
  const auto bad = [&](const char* what, const char* allowed) {
    return BadField(given.name, what, allowed);
  };
  if (!given.data) return bad("NULL", "set");
  if (given.dtype < TOKENDRAW_DTYPE_F32 || given.dtype > TOKENDRAW_DTYPE_U64 ||
      given.flags >= 2 * TOKENDRAW_COLUMN_REPEATED) {
    return bad("of an unknown dtype or flag", "as in tokendraw.h");
  }
  if (given.entries < 0 || given.entries > INT32_MAX || given.width < 0 ||
      given.width > INT32_MAX) {
    return bad("of a size below 0 or past 2^31", "between those");
  }
  const auto dtype = static_cast<Dtype>(given.dtype);
  const bool device = given.flags & TOKENDRAW_COLUMN_DEVICE;
  if (given.flags & TOKENDRAW_COLUMN_RAGGED) {
    if (device || given.stride != 0)
      return bad("ragged", "in host memory then, with a stride of 0");
    Column column = Column::Ragged(given.data, std::max<int64_t>(given.entries, 1), dtype);
    for (int64_t i = 0; column && i < std::max<int64_t>(given.entries, 1); ++i) {
      if (!column[i] && column[i].size > 0) return bad("a list of NULL", "set");
    }
    return column;
  }
  Column column = Column::Dense(given.data, dtype, device ? Place::kDevice : Place::kHost,
                                std::max(static_cast<int32_t>(given.width), 1));
  if (given.stride != 0 || given.flags & TOKENDRAW_COLUMN_REPEATED) column.stride = given.stride;
  column.each = given.entries > 0;
  return column;
}

// What the kernel reads without looking.
absl::Status CheckType(const char* name, const Batch& batch, const Column& member, Role role,
                       const Column& column) {
  const bool real = role == Role::kParam ? IsRealParam(static_cast<int>(&member - batch.params))
                                         : &member == &batch.controls.logit_bias_values;
  const bool words = &member == &batch.mask || &member == &batch.controls.prompt_mask;
  const bool single = role == Role::kParam || &member == &batch.indices ||
                      &member == &batch.slots || &member == &batch.target_ids;
  if (role != Role::kResult && !real && IsReal(column.dtype))
    return BadField(name, "real", "integers");
  if (words && ElementBytes(column.dtype) != 4)
    return BadField(name, "of another dtype", "int32 or uint32");
  if (single && column.width > 1) return BadField(name, "a matrix", "one value an entry");
  if (column.ragged && (single || role >= Role::kPerOutput))
    return BadField(name, "ragged", "an array");
  if (role == Role::kResult && (column.place != Place::kDevice || !column.each)) {
    return BadField(name, "shared, or lacks TOKENDRAW_COLUMN_DEVICE",
                    "in device memory, with an entry for each output");
  }
  return absl::OkStatus();
}

}  // namespace

int64_t EntriesOf(const Batch& batch, Role role) {
  if (role >= Role::kPerOutput) return batch.outputs;
  return batch.slots && role != Role::kPerSequence ? batch.num_slots : SequencesOf(batch);
}

void SetParamColumn(Batch& batch, int index, const Column& column) {
  const bool travels = !column.each && column.place == Place::kHost;
  batch.params[index] = travels ? Column() : column;
  if (travels) SetParam(batch.common, index, column[0][0]);
}

absl::Status DescribeCounts(std::span<const tokendraw_column> columns, std::vector<int32_t>& nodes,
                            Batch& batch) {
  int64_t sequences = 0;
  int64_t parents = 0;
  batch.num_slots = INT32_MAX;
  for (const tokendraw_column& given : columns) {
    TD_ASSIGN_OR_RETURN(const Member member, Find(given.name));
    Column& column = member.In(batch);
    if (member.role <= Role::kControl && given.entries > 0)
      batch.num_slots = std::min(batch.num_slots, given.entries);
    if (member.role != Role::kPerSequence && &column != &batch.indices) continue;
    TD_ASSIGN_OR_RETURN(column, Read(given));
    TD_RETURN_IF_ERROR(CheckType(given.name, batch, column, member.role, column));
    const int64_t entries = std::max<int64_t>(given.entries, 1);
    if (&column == &batch.indices) batch.outputs = entries;
    if (&column == &batch.drafts) sequences = entries;
    if (&column == &batch.draft_parents) parents = entries;
  }
  if (parents > 1 || (parents > 0 && sequences == 0)) {
    TD_RETURN_IF_ERROR(ValidateRange("the number of draft_parents", parents, sequences, sequences));
  }
  batch.draft_parents.each = parents > 1;
  if (sequences == 0) return absl::OkStatus();
  TD_RETURN_IF_ERROR(ValidateRange("the number of drafts", sequences, 1, kMaxOutputs));
  return DescribeDrafts(batch.drafts, batch.draft_parents, sequences, nodes, batch);
}

absl::Status DescribeColumns(std::span<const tokendraw_column> columns, Batch& batch) {
  for (const tokendraw_column& given : columns) {
    const Member member = *Find(given.name);
    Column& target = member.In(batch);
    TD_ASSIGN_OR_RETURN(Column column, Read(given));
    TD_RETURN_IF_ERROR(CheckType(given.name, batch, target, member.role, column));
    const int64_t entries = EntriesOf(batch, member.role);
    const bool may_share =
        member.role == Role::kControl || &target == &batch.mask || &target == &batch.draft_parents;
    const bool shared = given.entries == 0 || (given.entries == 1 && entries > 1 && may_share);
    if (!shared && given.entries != entries) {
      return BadField(absl::StrCat("the number of entries of ", given.name), given.entries,
                      entries);
    }
    column.each = column && !shared;
    if (&target == &batch.logprob_token_ids && !shared)
      return BadField(given.name, "per output", "one list");
    if (member.role != Role::kParam) {
      target = column;
    } else if (column) {
      SetParamColumn(batch, static_cast<int>(&target - batch.params), column);
    }
  }
  return absl::OkStatus();
}

}  // namespace tokendraw
