// An output's controls, indexed by token, so that a GPU can apply them as it reads a row. A kernel
// builds the table from the lists, in room that Staging sets aside:
//
//   | TableHeader | an array for each member of ControlWord | an Edit for each edited token, by id
//   | | the ids of those tokens, unless they are many |
#ifndef KERNELS_BATCH_CONTROL_TABLE_H_
#define KERNELS_BATCH_CONTROL_TABLE_H_

#include "kernels/contract/adjust.h"

namespace tokendraw {

enum class TableState : int32_t { kIdle, kActive, kInvalid };

struct alignas(8) TableHeader {
  TableState state;
  int32_t num_edits;  // 0 unless it is active
};

// With more, looking the edits up during the scan is quicker than going through their list.
inline constexpr int kMaxListedEdits = 8192;

// The controls of 32 tokens, a bit each.
struct ControlWord {
  uint32_t allowed;
  uint32_t edited;
  uint32_t first_edit;

#ifdef __CUDACC__
  __device__ uint32_t EditAt(int bit) const {
    return first_edit + __popc(edited & ((1U << bit) - 1));
  }
#endif
};

struct ControlTable {
  TableHeader* header;
  uint32_t* allowed;
  uint32_t* edited;
  uint32_t* first_edits;
  Edit* edits;
  int32_t* ids;

  TD_SHARED static size_t Bytes(int32_t vocab, size_t edits) {
    return sizeof(TableHeader) + Words(vocab) * sizeof(ControlWord) + edits * sizeof(Edit) +
           (edits < kMaxListedEdits ? edits : kMaxListedEdits) * sizeof(int32_t);
  }

  // A room's size is in edits.
  TD_SHARED static ControlTable At(const View& room, int32_t vocab) {
    auto* words = reinterpret_cast<uint32_t*>(room.As<TableHeader>() + 1);
    const int each = Words(vocab);
    auto* edits = reinterpret_cast<Edit*>(words + 3 * each);
    return {room.As<TableHeader>(), words, words + each,
            words + 2 * each,       edits, reinterpret_cast<int32_t*>(edits + room.size)};
  }

 private:
  // An even number, which keeps the edits aligned.
  TD_SHARED static int Words(int32_t vocab) { return 2 * CeilDiv<unsigned>(vocab, 64); }
};

}  // namespace tokendraw

#endif  // KERNELS_BATCH_CONTROL_TABLE_H_
