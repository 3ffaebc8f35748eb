// A block's shared memory.
#ifndef KERNELS_CUDA_SHARED_CUH_
#define KERNELS_CUDA_SHARED_CUH_

#include <cstdint>

#include "kernels/cuda/warp.cuh"
#include "kernels/plan.h"
#include "kernels/task.h"

namespace tokendraw::cuda {

inline constexpr int kListCapacity = 2048;
inline constexpr int kBinsPerThread = 4;
inline constexpr int kBins = kThreads * kBinsPerThread;

struct alignas(8) Candidate {
  float value;
  int32_t id;
};

// Room for any value that a block or team reduces.
struct alignas(16) Cell {
  uint64_t words[6];
};

// What the other blocks of the team read.
struct Exposed {
  Cell outbox[2];
  float thread_maxima[kThreads];
  Candidate found[kListCapacity];  // in this block's slice
  union alignas(16) {
    uint32_t histogram[kBins + 1];  // the last takes what is out of range, to spare a branch
    Candidate list[kListCapacity];  // found by the whole team
    uint64_t segments[kThreads];
  };
};

// Holds a T without constructing it, as shared memory must.
template <typename T>
struct Uninitialized {
  alignas(T) unsigned char bytes[sizeof(T)];

  TD_DEVICE T& operator*() { return *reinterpret_cast<T*>(bytes); }
  TD_DEVICE T* operator->() { return &**this; }
};

struct Shared {
  Exposed exposed;

  // The output's task. An invalid one has only `results` and `refusal`.
  Uninitialized<Controls> controls;
  Uninitialized<Params> params;
  Uninitialized<Results> results;
  Plan plan;
  Reason refusal;
  uint64_t first_random_bits;

  Cell partials[kWarps];
  Cell broadcast;
  int outbox_turn;
  int found_count;
  int hot_count;
  uint16_t hot_threads[kThreads];

  // Select's bins, which it leaves empty.
  uint32_t bin_lower[kThreads];
  uint32_t bin_upper[kThreads];
  uint32_t bin_first[kThreads];
  uint32_t bin_last[kThreads];
};

__shared__ Shared shared;

template <typename T>
TD_DEVICE T& As(Cell& cell) {
  static_assert(sizeof(T) <= sizeof(Cell));
  return *reinterpret_cast<T*>(&cell);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_SHARED_CUH_
