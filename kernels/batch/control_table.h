// An output's controls, indexed by token, so that a GPU can apply them as it reads a row. A kernel
// builds the table from the lists, in room that Staging sets aside:
//
//   | TableState | a ControlWord for every 32 tokens | an Edit for each edited token, by id |
#ifndef KERNELS_BATCH_CONTROL_TABLE_H_
#define KERNELS_BATCH_CONTROL_TABLE_H_

#include "kernels/contract/adjust.h"

namespace tokendraw {

enum class TableState : int64_t { kIdle, kActive, kInvalid };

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
  TableState* state;
  ControlWord* words;
  Edit* edits;

  TD_SHARED static size_t EditsOffset(int32_t vocab) {
    return sizeof(TableState) + CeilDiv(CeilDiv(vocab, 32), 2) * 2 * sizeof(ControlWord);
  }

  TD_SHARED static ControlTable At(const View& room, int32_t vocab) {
    return {room.As<TableState>(), reinterpret_cast<ControlWord*>(room.As<TableState>() + 1),
            reinterpret_cast<Edit*>(room.As<std::byte>() + EditsOffset(vocab))};
  }
};

}  // namespace tokendraw

#endif  // KERNELS_BATCH_CONTROL_TABLE_H_
