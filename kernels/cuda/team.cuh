// The blocks that share a row. They send each other small values, and after such an exchange read
// what each has exposed: a cluster through distributed shared memory, a cooperative launch through
// mirrors in global memory. All threads of the team call every function here, and all get the same
// answer, so they always branch alike.
#ifndef KERNELS_CUDA_TEAM_CUH_
#define KERNELS_CUDA_TEAM_CUH_

#include <cooperative_groups.h>

#include <cstdint>

#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/shared.cuh"

namespace tokendraw::cuda {

struct Mirror {
  Exposed exposed;
  Cell outboxes[2];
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

  TD_DEVICE bool clustered() const { return size > 1 && !mirrors; }

  // `meanwhile` touches no peer.
  template <typename Meanwhile>
  TD_DEVICE void Join(Meanwhile meanwhile) const {
    if (ThreadId() == 0) shared.exchanges = 0;
    if (mirrors) {
      if (Leads()) mirrors->arrivals = 0;
      cooperative_groups::this_grid().sync();
    }
    if (clustered()) {
      if (ThreadId() == 0) cluster::OpenInboxes();
      cluster::Arrive();
    }
    meanwhile();
    if (clustered()) cluster::Wait();
  }

  // A block's shared memory must outlive its peers' reads. `last` touches no peer.
  template <typename Last = Nothing>
  TD_DEVICE void Leave(Last last = {}) const {
    if (clustered()) cluster::Arrive();
    last();
    if (clustered()) cluster::Wait();
  }

  TD_DEVICE void Sync() const {
    __syncthreads();
    if (size == 1) return;
    if (WarpId() == 0) Trade(Sum());
    __syncthreads();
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
  // value in lane r; every thread gets that result. In a team of several blocks the other warps
  // run `meanwhile`. It follows a __syncthreads, and with that is a Sync.
  template <typename OfBlock, typename Combine, typename Meanwhile = Nothing>
  TD_DEVICE auto Exchange(OfBlock of_block, Combine combine, Meanwhile meanwhile = {}) const {
    using Value = decltype(of_block());
    using Result = decltype(combine(Value()));
    if (WarpId() == 0) {
      Value value = of_block();
      if (size > 1) value = Trade(value);
      const Result result = combine(LaneId() < size ? value : Value());
      if (LaneId() == 0) As<Result>(shared.broadcast) = result;
    } else if (size > 1) {
      meanwhile();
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
    return Exchange([] { return Contributed<T>(); },
                    [](const T& value) { return value.OverWarp(); }, meanwhile);
  }

  template <typename T>
  TD_DEVICE T Reduce(const T& value) const {
    __syncthreads();
    Contribute(value);
    __syncthreads();
    return ReduceContributed<T>();
  }

 private:
  // For the first warp: sends the value to every block, and gives lane r that of block r.
  template <typename T>
  TD_DEVICE T Trade(const T& value) const {
    const uint32_t exchange = shared.exchanges;
    const int peer = LaneId() & (size - 1);
    __syncwarp();
    if (LaneId() == 0) shared.exchanges = exchange + 1;
    if (!mirrors) {
      cluster::SendAndAwait(value, exchange, rank, size);
      return As<T>(shared.inboxes[exchange % 2][peer]);
    }
    if (LaneId() == 0) {
      As<T>(mirrors[rank].outboxes[exchange % 2]) = value;
      __threadfence();
      atomicAdd(&mirrors->arrivals, 1);
      while (*static_cast<volatile uint32_t*>(&mirrors->arrivals) < (exchange + 1) * size) {
      }
      __threadfence();
    }
    __syncwarp();
    return As<T>(mirrors[peer].outboxes[exchange % 2]);
  }
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TEAM_CUH_
