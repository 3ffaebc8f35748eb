// The blocks that share a row. Blocks write only their own memory and read each other's after a
// Sync: a cluster through distributed shared memory, a cooperative launch through mirrors in
// global memory. All threads of the team call every function here, and all get the same answer,
// so they always branch alike.
#ifndef KERNELS_CUDA_TEAM_CUH_
#define KERNELS_CUDA_TEAM_CUH_

#include <cooperative_groups.h>

#include <cstdint>

#include "kernels/cuda/shared.cuh"

namespace tokendraw::cuda {

struct Mirror {
  Exposed exposed;
  uint32_t arrivals;  // counted in the team's first mirror
};

// A reducible type has its identity as its default value, and OverWarp().
template <typename T>
TD_DEVICE T BlockReduce(T value) {
  value = value.OverWarp();
  __syncthreads();
  if (LaneId() == 0) As<T>(shared.partials[WarpId()]) = value;
  __syncthreads();
  return (LaneId() < kWarps ? As<T>(shared.partials[LaneId()]) : T()).OverWarp();
}

struct Sum {
  uint64_t value = 0;

  TD_DEVICE Sum OverWarp() const { return {WarpSum(value)}; }
};

struct Prefix {
  uint64_t before;
  uint64_t total;
};

// Of lanes that each hold a part: the parts before `lane`, and all of them.
TD_DEVICE Prefix PrefixAt(int lane, uint64_t part) {
  return {WarpSum(LaneId() < lane ? part : 0), WarpSum(part)};
}

// Over the block's threads. The caller synchronises the block between two reductions.
TD_DEVICE Prefix BlockPrefix(uint64_t value) {
  const uint64_t running = WarpRunningSum(value);
  if (LaneId() == 31) As<uint64_t>(shared.partials[WarpId()]) = running;
  __syncthreads();
  const Prefix warps =
      PrefixAt(WarpId(), LaneId() < kWarps ? As<uint64_t>(shared.partials[LaneId()]) : 0);
  return {warps.before + running - value, warps.total};
}

struct Team {
  int rank;
  int size;
  Mirror* mirrors;  // the team's own, or null

  TD_DEVICE void Join() const {
    if (!mirrors) return;
    if (rank == 0 && ThreadId() == 0) mirrors->arrivals = 0;
    cooperative_groups::this_grid().sync();
  }

  // A block's shared memory must outlive its peers' reads.
  TD_DEVICE void Leave() const {
    if (size > 1 && !mirrors) Sync();
  }

  TD_DEVICE bool Leads() const { return rank == 0 && ThreadId() == 0; }

  TD_DEVICE void Sync() const {
    if (size == 1) return __syncthreads();
    if (mirrors) return SyncThroughMemory();
#if __CUDA_ARCH__ >= 900
    // Only shared memory is exchanged, so this spares the device-wide fence of cluster.sync().
    asm volatile(
        "fence.release.sync_restrict::shared::cta.cluster;\n"
        "barrier.cluster.arrive.relaxed;\n"
        "barrier.cluster.wait;" ::
            : "memory");
#endif
  }

  // Where the block of that rank has exposed what this block has at `own`.
  template <typename T>
  TD_DEVICE T* At(int peer, T* own) const {
    if (size == 1) return own;
#if __CUDA_ARCH__ >= 900
    if (!mirrors) return static_cast<T*>(__cluster_map_shared_rank(own, peer));
#endif
    const auto offset = reinterpret_cast<char*>(own) - reinterpret_cast<char*>(&shared.exposed);
    return reinterpret_cast<T*>(reinterpret_cast<char*>(&mirrors[peer].exposed) + offset);
  }

  // Makes part of shared.exposed readable for peers after the next Sync.
  template <typename T>
  TD_DEVICE void Expose(T* own, int count) const {
    if (!mirrors) return;
    __syncthreads();
    T* mirrored = At(rank, own);
    for (int i = ThreadId(); i < count; i += kThreads) mirrored[i] = own[i];
  }

  // Takes a value that the block agrees on, and gives lane r the value of block r. It is a Sync,
  // and follows a reduction over the block.
  template <typename T>
  TD_DEVICE T Share(const T& value) const {
    if (size == 1) return LaneId() == 0 ? value : T();
    // Two boxes, since a peer may still be reading the last.
    const int turn = shared.outbox_turn;
    T* box = &As<T>(shared.exposed.outbox[turn]);
    if (ThreadId() == 0) *(mirrors ? At(rank, box) : box) = value;
    Sync();
    if (ThreadId() == 0) shared.outbox_turn = turn ^ 1;
    return LaneId() < size ? *At(LaneId(), box) : T();
  }

  template <typename T>
  TD_DEVICE T Reduce(const T& value) const {
    const T of_block = BlockReduce(value);
    return size == 1 ? of_block : Share(of_block).OverWarp();
  }

 private:
  TD_DEVICE void SyncThroughMemory() const {
    __syncthreads();
    if (ThreadId() == 0) {
      __threadfence();
      const uint32_t complete = (atomicAdd(&mirrors->arrivals, 1) / size + 1) * size;
      while (*static_cast<volatile uint32_t*>(&mirrors->arrivals) < complete) {
      }
      __threadfence();
    }
    __syncthreads();
  }
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TEAM_CUH_
