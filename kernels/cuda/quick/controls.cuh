// Controls in the quick way's pass. Looking them up for each octet would stall the loads of the
// row, so the tokens are split in two. Those that the controls leave alone are marked beforehand,
// and the pass sees only them. The edited ones follow, from the table's list.
#ifndef KERNELS_CUDA_QUICK_CONTROLS_CUH_
#define KERNELS_CUDA_QUICK_CONTROLS_CUH_

#include "kernels/cuda/row/strands.cuh"

namespace tokendraw::cuda {

static_assert(kMaxListedEdits <= 32 * kThreads, "rough_weights.cuh bounds a thread's additions");

// A thread takes this many words or edits at a time, so that their loads are under way together.
inline constexpr int kLoadsAtOnce = 4;

// For the block: writes two bytes for each of its strands, as Strands::Marked takes them. The marks
// of an octet that is not whole mean nothing.
template <typename Row>
TD_DEVICE void MarkUntouched(const Row& row, uint8_t* marks) {
  constexpr unsigned kCellWords = kCellOctets / 4;
  const Slice& slice = row.reader().slice;
  const Adjustments adjustments = row.reader().adjustments;
  const unsigned words = kCellWords * row.cells().count;
  const auto untouched = [&](unsigned i, int before) {
    const unsigned index = kCellWords * row.cells().InRow(i / kCellWords) + i % kCellWords - before;
    const ControlWord word = adjustments.WordAt(min(index, (slice.vocab - 1) / 32U));
    return word.allowed & ~word.edited;
  };
#pragma unroll 1
  for (unsigned first = ThreadId(); first < words; first += kLoadsAtOnce * kThreads) {
    uint32_t bits[kLoadsAtOnce];
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce; ++i) bits[i] = untouched(first + i * kThreads, 0);
    if (slice.skew != 0) {
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i)
        bits[i] = __funnelshift_l(untouched(first + i * kThreads, 1), bits[i], slice.skew);
    }
    // A word covers the first or the second halves of four strands.
    uint8_t* own = marks + kCellOctets * (first / kCellWords) + 8 * (first % 2) + first / 2 % 2;
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (first + i * kThreads < words) own[4 * i * kThreads + 2 * j] = bits[i] >> 8 * j;
      }
    }
  }
}

// For the block: calls visit(strand, value) for each edited token in its strands that is allowed.
template <typename Row, typename Visit>
TD_DEVICE void ForEachEdited(const Row& row, Visit visit) {
  const Slice& slice = row.reader().slice;
  const Adjustments adjustments = row.reader().adjustments;
  const int count = adjustments.header.num_edits;
#pragma unroll 1
  for (int first = ThreadId(); first < count; first += kLoadsAtOnce * kThreads) {
    struct {
      unsigned id;
      Edit edit;
      float element;
      uint32_t allowed;
    } tokens[kLoadsAtOnce];
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce; ++i) {
      const int place = min(first + i * kThreads, count - 1);
      tokens[i].id = LoadGlobal(adjustments.table.ids + place);
      tokens[i].edit = LoadGlobal(adjustments.table.edits + place);
    }
#pragma unroll
    for (auto& token : tokens) {
      token.element = slice.ElementAt(token.id);
      token.allowed = adjustments.WordAt(token.id / 32).allowed;
    }
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce; ++i) {
      const auto& [id, edit, element, allowed] = tokens[i];
      const int octet = (id + slice.skew) / 8;
      if ((first + i * kThreads < count) & slice.Whole(octet) & row.cells().Hold(octet) &
          (allowed >> id % 32)) {
        visit(row.cells().StrandOf(octet), ApplyEdit(element, edit, adjustments.penalties));
      }
    }
  }
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_CONTROLS_CUH_
