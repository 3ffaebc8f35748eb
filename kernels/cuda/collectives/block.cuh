// Collectives over a block. A reduction has two halves with a barrier between them, which the
// caller provides so that it can order other writes with the same one:
//
//   block.Contribute(Sum{own});
//   __syncthreads();  // every warp's part is written before any is read
//   const Sum all = block.Contributed<Sum>();
#ifndef KERNELS_CUDA_COLLECTIVES_BLOCK_CUH_
#define KERNELS_CUDA_COLLECTIVES_BLOCK_CUH_

#include "kernels/cuda/collectives/warp.cuh"
#include "kernels/cuda/grid.h"

namespace tokendraw::cuda {

inline constexpr int kWarps = kThreads / 32;

// Room for any value that a block or a team reduces.
struct alignas(16) Cell {
  uint64_t words[6];

  template <typename T>
  TD_DEVICE T& As() {
    static_assert(sizeof(T) <= sizeof(Cell));
    return *reinterpret_cast<T*>(this);
  }
};

// A reducible type has its identity as its default value, and OverWarp().
struct Sum {
  uint64_t value = 0;

  TD_DEVICE Sum OverWarp() const { return {WarpSum(value)}; }
};

// Its members are the storage. The block must meet at a barrier between two uses.
struct Block {
  Cell partials[kWarps];
  Cell broadcast;  // from one thread to all

  template <typename T>
  TD_DEVICE void Contribute(const T& value) {
    const T of_warp = value.OverWarp();
    if (LaneId() == 0) partials[WarpId()].As<T>() = of_warp;
  }

  // For any one warp, or all.
  template <typename T>
  TD_DEVICE T Contributed(int count = kWarps) {
    return (LaneId() < count ? partials[LaneId()].As<T>() : T()).OverWarp();
  }

  template <typename T>
  TD_DEVICE T Reduce(const T& value) {
    __syncthreads();  // the last reduction has been read before its cells are reused
    Contribute(value);
    __syncthreads();  // every warp's part is written before any is read
    return Contributed<T>();
  }

  // The values of the threads before this one, and of all. An `idle` warp has only zeros, and gets
  // no answer.
  TD_DEVICE Prefix PrefixOf(uint64_t value, bool idle = false) {
    const uint64_t running = idle ? 0 : WarpRunningSum(value);
    if (LaneId() == 31) partials[WarpId()].As<uint64_t>() = running;
    __syncthreads();  // every warp's sum is written before any is read
    if (idle) return {};
    const Prefix warps =
        PrefixAt(WarpId(), LaneId() < kWarps ? partials[LaneId()].As<uint64_t>() : 0);
    return {warps.before + running - value, warps.total};
  }
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_COLLECTIVES_BLOCK_CUH_
