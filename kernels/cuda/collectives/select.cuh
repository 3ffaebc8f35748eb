// Radix selection within one block. Items each have a position and an amount, and the question is:
// going by position, where does the running amount reach a target?
//
// Each round drops the items into one bin a thread, finds the bin in which the sum crosses the
// target, and goes on inside that bin. A bin remembers its first and last position, so a round
// narrows the range to the items that are really there, and one or two rounds usually do.
#ifndef KERNELS_CUDA_COLLECTIVES_SELECT_CUH_
#define KERNELS_CUDA_COLLECTIVES_SELECT_CUH_

#include <bit>

#include "kernels/cuda/collectives/block.cuh"

namespace tokendraw::cuda {

// Shared memory has no fast 64-bit atomic, so an amount is added in two halves of 20 bits.
inline constexpr int kMaxSelectItems = 1 << 11;

// Cleared once by the kernel, and left clear by every user.
struct SelectStorage {
  uint32_t lower[kThreads];
  uint32_t upper[kThreads];
  uint32_t first[kThreads];
  uint32_t last[kThreads];

  TD_DEVICE void ClearOwnBin() {
    lower[ThreadId()] = upper[ThreadId()] = last[ThreadId()] = 0;
    first[ThreadId()] = UINT32_MAX;
  }
};

struct Item {
  uint32_t position;
  uint64_t amount;  // at most 2^40; 0 leaves the item out
};

struct Selected {
  bool reached;
  uint32_t position;
  uint64_t total;
};

// The shift that fits positions up to `span` into `kBins` bins.
template <unsigned kBins>
TD_DEVICE int BinShift(uint32_t span) {
  constexpr int kBits = std::bit_width(kBins) - 1;
  return max(32 - __clz(span) - kBits, 0);
}

// `target_of(total)` is at least 1. Most positions are expected below `likely_span`. The result
// may lie too far by items that amount to `tolerance`.
template <typename ItemAt, typename TargetOf>
TD_DEVICE Selected Select(SelectStorage& bins, Block& block, int items, ItemAt item_at,
                          TargetOf target_of, uint32_t likely_span, uint64_t tolerance = 0) {
  struct Range {
    uint32_t first;
    uint32_t last;
    uint64_t target;
    bool final;
  };
  Range range{0, UINT32_MAX, 0, false};
  int shift = BinShift<kThreads>(likely_span);
  uint64_t total = 0;
  while (true) {
#pragma unroll 1
    for (int i = ThreadId(); i < items; i += kThreads) {
      const Item item = item_at(i);
      if (item.amount == 0 || item.position < range.first || item.position > range.last) continue;
      const uint32_t bin = min((item.position - range.first) >> shift, kThreads - 1U);
      atomicAdd(&bins.lower[bin], static_cast<uint32_t>(item.amount) & 0xFFFFF);
      if (item.amount >> 20) atomicAdd(&bins.upper[bin], static_cast<uint32_t>(item.amount >> 20));
      atomicMin(&bins.first[bin], item.position);
      atomicMax(&bins.last[bin], item.position);
    }
    __syncthreads();  // every item is in its bin before a thread reads its own
    const uint64_t amount = (uint64_t{bins.upper[ThreadId()]} << 20) + bins.lower[ThreadId()];
    const uint32_t first = bins.first[ThreadId()];
    const uint32_t last = bins.last[ThreadId()];
    bins.ClearOwnBin();
    const Prefix prefix = block.PrefixOf(amount);
    if (total == 0) {
      total = prefix.total;
      range.target = target_of(total);
    }
    if (prefix.before < range.target && range.target <= prefix.before + amount) {
      block.broadcast.As<Range>() = {first, last, range.target - prefix.before,
                                     first == last || amount <= tolerance};
    }
    __syncthreads();  // the thread whose bin crosses the target has said so
    if (range.target > total) return {false, 0, total};
    range = block.broadcast.As<Range>();
    if (range.final) return {true, range.last, total};
    shift = BinShift<kThreads>(range.last - range.first);
  }
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_COLLECTIVES_SELECT_CUH_
