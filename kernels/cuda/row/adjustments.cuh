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
  ControlTable table;
  TableHeader header;
  Penalties penalties;

  TD_DEVICE bool has_table() const { return header.state == TableState::kActive; }

  // The table's word, with the mask's bans added.
  TD_DEVICE ControlWord WordAt(unsigned index) const {
    const uint32_t unmasked =
        LoadGlobalIf(index < mask.size, mask.As<uint32_t>() + index, mask ? 0 : ~0U);
    return {LoadGlobalIf(has_table(), table.allowed + index, ~0U) & unmasked,
            LoadGlobalIf(has_table(), table.edited + index, 0),
            LoadGlobalIf(has_table(), table.first_edits + index, 0)};
  }

  TD_DEVICE float Edited(float value, uint32_t place) const {
    return ApplyEdit(value, LoadGlobal(table.edits + place), penalties);
  }

  TD_DEVICE float Apply(int id, float value) const {
    const ControlWord word = WordAt(id / 32);
    const int bit = id % 32;
    if (!(word.allowed >> bit & 1)) return -kInfinity;
    return word.edited >> bit & 1 ? Edited(value, word.EditAt(bit)) : value;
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
      const float changed = Edited(octet.At(at), edit);
      octet.Map([&](int i, float value) { return i == at ? changed : value; });
    }
    octet.Map([&](int i, float value) { return allowed >> i & 1 ? value : -kInfinity; });
  }

  // An octet's edits are two dependent loads away, so the block brings them close first.
  TD_DEVICE void PrefetchFor(const Slice& slice) const {
    const int last = min(slice.FirstId(slice.end), slice.vocab - 1) / 32;
    for (int word = max(slice.FirstId(slice.begin), 0) / 32 + 2 * ThreadId(); word <= last;
         word += 2 * kThreads) {
      if (word < mask.size) Prefetch(mask.As<uint32_t>() + word);
      if (!has_table()) continue;
      Prefetch(table.allowed + word);
      if (const ControlWord bits = WordAt(word); bits.edited != 0)
        Prefetch(table.edits + bits.first_edit);
    }
  }
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_ROW_ADJUSTMENTS_CUH_
