// A block's shared memory.
#ifndef KERNELS_CUDA_SHARED_CUH_
#define KERNELS_CUDA_SHARED_CUH_

#include <cstdint>

#include "kernels/cuda/warp.cuh"
#include "kernels/plan.h"
#include "kernels/task.h"

namespace tokendraw::cuda {

inline constexpr int kListCapacity = 1920;
inline constexpr int kSegments = 128;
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

// What a block's pass has put in its list.
struct alignas(16) Found {
  uint64_t total;  // the slice's weight, if the pass took it
  int32_t count;   // past kListCapacity, the list is void
};

// What the other blocks of the team read.
struct Exposed {
  float group_maxima[kThreads / 2];
  Found found_summary;
  Candidate found[kListCapacity];  // in this block's slice
  union alignas(16) {
    Candidate list[kListCapacity];  // found by the whole team
    uint64_t segments[kSegments];
    struct {
      uint32_t of_block[kBins + kBinsPerThread];  // bin kBins takes the rest, to spare a branch
      uint32_t of_team[kBins / 2];                // this block's share of the bins
    } histogram;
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

  // The output's task.
  Uninitialized<Controls> controls;
  Uninitialized<Params> params;
  Uninitialized<Results> results;
  Plan plan;
  Reason refusal;
  bool tokens_only;
  uint64_t first_random_bits;

  Cell partials[kWarps];
  Cell broadcast;
  // Peers alternate between two inboxes, since one of them may be an exchange ahead.
  Cell inboxes[2][kMaxTeamSize];
  uint64_t inbox_barriers[2];
  uint32_t exchanges;
  int found_count;
  int list_count;

  // Of each thread's own octets: the highest maximum, which octet has it, and the next highest.
  float thread_maxima[kThreads];
  uint16_t thread_steps[kThreads];
  float thread_seconds[kThreads];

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
