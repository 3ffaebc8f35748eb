// Radix selection within one block: among items that each have a position and an amount, the
// first position at which the running amount reaches a target. With positions by falling value it
// finds the top-k and top-p cutoffs; with positions by id it draws.
#ifndef KERNELS_CUDA_SELECT_CUH_
#define KERNELS_CUDA_SELECT_CUH_

#include <cstdint>

#include "kernels/cuda/team.cuh"

namespace tokendraw::cuda {

struct Item {
  uint32_t position;
  uint64_t amount;  // at most kTopWeight; 0 leaves the item out
};

struct Selected {
  bool reached;
  uint32_t position;
  uint64_t total;
};

TD_DEVICE void ClearOwnBin() {
  shared.bin_lower[ThreadId()] = shared.bin_upper[ThreadId()] = shared.bin_last[ThreadId()] = 0;
  shared.bin_first[ThreadId()] = UINT32_MAX;
}

// The shift that fits positions up to `span` into 2^bits bins.
TD_DEVICE int BinShift(uint32_t span, int bits) { return max(32 - __clz(span) - bits, 0); }

// `target_of(total)` is at least 1. Most positions are expected below `likely_span`. The result
// may lie too far by items that amount to `tolerance`.
template <typename ItemAt, typename TargetOf>
TD_DEVICE Selected Select(int items, ItemAt item_at, TargetOf target_of, uint32_t likely_span,
                          uint64_t tolerance = 0) {
  static_assert(kListCapacity <= 1 << 11, "a bin's two sums of 20 bits must not overflow");
  constexpr int kBits = std::bit_width(unsigned{kThreads}) - 1;
  struct Bin {
    uint32_t first;
    uint32_t last;
    uint64_t target;
    bool final;
  };
  Bin range{0, UINT32_MAX, 0, false};
  int shift = BinShift(likely_span, kBits);
  uint64_t total = 0;
  while (true) {
#pragma unroll 1
    for (int i = ThreadId(); i < items; i += kThreads) {
      const Item item = item_at(i);
      if (item.amount == 0 || item.position < range.first || item.position > range.last) continue;
      const uint32_t bin = min((item.position - range.first) >> shift, kThreads - 1U);
      atomicAdd(&shared.bin_lower[bin], static_cast<uint32_t>(item.amount) & 0xFFFFF);
      if (item.amount >> 20)
        atomicAdd(&shared.bin_upper[bin], static_cast<uint32_t>(item.amount >> 20));
      atomicMin(&shared.bin_first[bin], item.position);
      atomicMax(&shared.bin_last[bin], item.position);
    }
    __syncthreads();
    const uint64_t amount =
        (uint64_t{shared.bin_upper[ThreadId()]} << 20) + shared.bin_lower[ThreadId()];
    const uint32_t first = shared.bin_first[ThreadId()];
    const uint32_t last = shared.bin_last[ThreadId()];
    ClearOwnBin();
    const Prefix prefix = BlockPrefix(amount);
    if (total == 0) {
      total = prefix.total;
      range.target = target_of(total);
    }
    if (prefix.before < range.target && range.target <= prefix.before + amount) {
      As<Bin>(shared.broadcast) = {first, last, range.target - prefix.before,
                                   first == last || amount <= tolerance};
    }
    __syncthreads();
    if (range.target > total) return {false, 0, total};
    range = As<Bin>(shared.broadcast);
    if (range.final) return {true, range.last, total};
    shift = BinShift(range.last - range.first, kBits);
  }
}

// Positions by falling value.
struct Depths {
  // Four octaves, at one bf16 value a bin.
  static constexpr uint32_t kLikelySpan = (1U << 25) - 1;

  Key top;

  TD_DEVICE uint32_t Of(float value) const { return static_cast<uint32_t>(top) - ToKey(value); }
  TD_DEVICE float ValueAt(uint32_t depth) const {
    return FromKey(static_cast<Key>(static_cast<uint32_t>(top) - depth));
  }
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_SELECT_CUH_
