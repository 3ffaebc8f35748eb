// Applies an output's mask and its table of controls to values as they are read. The row itself is
// never written.
#ifndef KERNELS_CUDA_ROW_ADJUSTMENTS_CUH_
#define KERNELS_CUDA_ROW_ADJUSTMENTS_CUH_

#include "kernels/batch/control_table.h"
#include "kernels/cuda/row/slice.cuh"

namespace tokendraw::cuda {

TD_DEVICE void Prefetch(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

struct Adjustments {
  View mask;
  const ControlWord* words;  // null without a table
  const Edit* edits;
  Penalties penalties;

  // The table's word, with the mask's bans added.
  TD_DEVICE ControlWord WordAt(unsigned index) const {
    ControlWord word = words ? LoadGlobal(words + index) : ControlWord{~0U, 0, 0};
    if (mask) word.allowed &= index < mask.size ? LoadGlobal(mask.As<uint32_t>() + index) : 0;
    return word;
  }

  TD_DEVICE float Apply(int id, float value) const {
    const ControlWord word = WordAt(id / 32);
    const int bit = id % 32;
    if (!(word.allowed >> bit & 1)) return -kInfinity;
    return word.edited >> bit & 1 ? ApplyEdit(value, edits[word.EditAt(bit)], penalties) : value;
  }

  TD_DEVICE void Apply(const Slice& slice, int first_id, Octet& octet) const {
    const unsigned id = max(first_id, 0);
    const int bit = id % 32;
    const ControlWord word = WordAt(id / 32);
    uint32_t allowed = word.allowed >> bit;
    uint32_t edited = word.edited >> bit;
    // A skewed octet may straddle two words, or start before the row.
    if (slice.skew != 0) {
      if (bit > 24 && (id | 31) + 1 < slice.vocab) {
        const ControlWord next = WordAt(id / 32 + 1);
        allowed |= next.allowed << (32 - bit);
        edited |= next.edited << (32 - bit);
      }
      allowed <<= id - first_id;
      edited <<= id - first_id;
    }
    edited &= 0xFF;

    for (uint32_t edit = word.EditAt(bit); edited != 0; edited &= edited - 1, ++edit) {
      const int at = __ffs(edited) - 1;
      const float changed = ApplyEdit(octet.At(at), edits[edit], penalties);
      octet.Map([&](int i, float value) { return i == at ? changed : value; });
    }
    octet.Map([&](int i, float value) { return allowed >> i & 1 ? value : -kInfinity; });
  }

  // An octet's edits are two dependent loads away, so the block brings them close first.
  TD_DEVICE void PrefetchFor(Slice slice, bool whole_row) const {
    if (whole_row) slice.Share({0, 1});
    const int last = min(slice.FirstId(slice.end), slice.vocab - 1) / 32;
    for (int word = max(slice.FirstId(slice.begin), 0) / 32 + 2 * ThreadId(); word <= last;
         word += 2 * kThreads) {
      if (word < mask.size) Prefetch(mask.As<uint32_t>() + word);
      if (words && words[word].edited != 0) Prefetch(edits + words[word].first_edit);
    }
  }
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_ROW_ADJUSTMENTS_CUH_
