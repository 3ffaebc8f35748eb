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

struct Nothing {
  TD_DEVICE void operator()() const {}
};

struct Team {
  int rank;
  int size;
  Mirror* mirrors;  // the team's own, or null

  TD_DEVICE int halvings() const { return 31 - __clz(size); }
  TD_DEVICE bool Leads() const { return rank == 0 && ThreadId() == 0; }

  TD_DEVICE void Join() const {
    if (!mirrors) return;
    if (Leads()) mirrors->arrivals = 0;
    cooperative_groups::this_grid().sync();
  }

  // A block's shared memory must outlive its peers' reads. `last` reads no peer.
  template <typename Last = Nothing>
  TD_DEVICE void Leave(Last last = {}) const {
    const bool waits = size > 1 && !mirrors;
    if (waits) Arrive();
    last();
    if (waits) Wait();
  }

  template <typename Meanwhile = Nothing>
  TD_DEVICE void Sync(Meanwhile meanwhile = {}) const {
    const bool clustered = size > 1 && !mirrors;
    if (clustered) Arrive();
    meanwhile();
    if (clustered) return Wait();
    __syncthreads();
    if (mirrors) SyncThroughMemory();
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

  // Writes one value of shared.exposed, for peers to read after the next Sync.
  template <typename T>
  TD_DEVICE void Expose(T* own, const T& value) const {
    *own = value;
    if (mirrors) *At(rank, own) = value;
  }

  // Likewise for an array that the block has already written.
  template <typename T>
  TD_DEVICE void ExposeAll(T* own, int count) const {
    if (!mirrors) return;
    __syncthreads();
    T* mirrored = At(rank, own);
#pragma unroll 1
    for (int i = ThreadId(); i < count; i += kThreads) mirrored[i] = own[i];
  }

  // The first warp of each block computes of_block(), and then combine(values) with block r's
  // value in lane r; every thread gets that result. Scattered reads of a peer's memory are slow,
  // hence one warp. It is a Sync, and follows a __syncthreads.
  template <typename OfBlock, typename Combine, typename Meanwhile = Nothing>
  TD_DEVICE auto Exchange(OfBlock of_block, Combine combine, Meanwhile meanwhile = {}) const {
    using Value = decltype(of_block());
    using Result = decltype(combine(Value()));
    Value value{};
    Value* box = nullptr;
    if (WarpId() == 0) {
      value = of_block();
      // Two boxes, since a peer may still be reading the last.
      const int turn = shared.outbox_turn;
      box = &As<Value>(shared.exposed.outbox[turn]);
      __syncwarp();
      if (LaneId() == 0) {
        Expose(box, value);
        shared.outbox_turn = turn ^ 1;
      }
    }
    if (size > 1) Sync(meanwhile);
    if (WarpId() == 0) {
      if (size > 1 && LaneId() < size) value = *At(LaneId(), box);
      const Result result = combine(LaneId() < size ? value : Value());
      if (LaneId() == 0) As<Result>(shared.broadcast) = result;
    }
    __syncthreads();
    return As<Result>(shared.broadcast);
  }

  // Two halves of a reduction, with a __syncthreads between.
  template <typename T>
  TD_DEVICE static void Contribute(const T& value) {
    const T of_warp = value.OverWarp();
    if (LaneId() == 0) As<T>(shared.partials[WarpId()]) = of_warp;
  }

  template <typename T>
  TD_DEVICE static T Contributed(int count = kWarps) {
    return (LaneId() < count ? As<T>(shared.partials[LaneId()]) : T()).OverWarp();
  }

  template <typename T, typename Meanwhile = Nothing>
  TD_DEVICE T ReduceContributed(Meanwhile meanwhile = {}) const {
    return Exchange([] { return Contributed<T>(); }, [](const T& value) { return value.OverWarp(); },
                    meanwhile);
  }

  template <typename T>
  TD_DEVICE T Reduce(const T& value) const {
    __syncthreads();
    Contribute(value);
    __syncthreads();
    return ReduceContributed<T>();
  }

 private:
  // Only shared memory is exchanged, so this spares the device-wide fence of cluster.sync().
  TD_DEVICE static void Arrive() {
#if __CUDA_ARCH__ >= 900
    __syncwarp();
    asm volatile(
        "fence.release.sync_restrict::shared::cta.cluster;\n"
        "barrier.cluster.arrive.relaxed.aligned;" ::
            : "memory");
#endif
  }

  TD_DEVICE static void Wait() {
#if __CUDA_ARCH__ >= 900
    __syncwarp();
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
#endif
  }

  TD_DEVICE void SyncThroughMemory() const {
    if (ThreadId() == 0) {
      __threadfence();
      const uint32_t complete = (atomicAdd(&mirrors->arrivals, 1) | (size - 1)) + 1;
      while (*static_cast<volatile uint32_t*>(&mirrors->arrivals) < complete) {
      }
      __threadfence();
    }
    __syncthreads();
  }
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TEAM_CUH_
