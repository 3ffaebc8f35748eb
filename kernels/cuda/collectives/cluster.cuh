// How the blocks of a thread block cluster post small values to each other.
//
// The obvious way, a remote store and cluster.sync(), fences all of device memory and empties L1,
// where the row lies. So a sender uses an asynchronous store that counts its bytes on a barrier in
// the receiver's shared memory, and the receiver waits until all the bytes it expects have come.
#ifndef KERNELS_CUDA_COLLECTIVES_CLUSTER_CUH_
#define KERNELS_CUDA_COLLECTIVES_CLUSTER_CUH_

#include <cstring>
#include <cuda/ptx>

#include "kernels/cuda/collectives/block.cuh"

// No cluster is ever launched on an older GPU.
#define TD_IN_CLUSTER(...) NV_IF_ELSE_TARGET(NV_PROVIDES_SM_90, (__VA_ARGS__), (__trap();))

namespace tokendraw::cuda::cluster {

namespace ptx = ::cuda::ptx;

struct Inbox {
  Cell from[kMaxTeamSize];
  uint64_t barrier;
};

// Where a peer has what this block has at `own`.
template <typename T>
TD_DEVICE T* At(int peer, T* own) {
  TD_IN_CLUSTER(own = static_cast<T*>(__cluster_map_shared_rank(own, peer));)
  return own;
}

// The cluster's own barrier, used only to know that every block has started, or finished reading.
// It orders no memory. CCCL has no `aligned` form of it, which arrives once a warp.
TD_DEVICE void Arrive() {
  __syncwarp();
  TD_IN_CLUSTER(asm volatile("barrier.cluster.arrive.relaxed.aligned;" :: : "memory");)
}

TD_DEVICE void Wait() {
  __syncwarp();
  TD_IN_CLUSTER(asm volatile("barrier.cluster.wait.aligned;" :: : "memory");)
}

// For one thread, before its Arrive.
template <typename... Barriers>
TD_DEVICE void Open(Barriers&... barriers) {
#if __CUDA_ARCH__ >= 900
  (ptx::mbarrier_init(&barriers, 1), ...);
  ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
#endif
}

// Stores a word where the peer has `own`, and counts its bytes on the peer's `barrier`.
template <typename Word>
TD_DEVICE void Send(int peer, Word* own, Word word, uint64_t& barrier) {
#if __CUDA_ARCH__ >= 900
  // By 32-bit addresses, which takes a third of the instructions.
  const auto at_peer = [&](void* address) {
    auto shared = static_cast<uint32_t>(__cvta_generic_to_shared(address));
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(shared) : "r"(peer));
    return shared;
  };
  if constexpr (sizeof(Word) == 4) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                     at_peer(own)),
                 "r"(word), "r"(at_peer(&barrier))
                 : "memory");
  } else {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::"r"(
                     at_peer(own)),
                 "l"(word), "r"(at_peer(&barrier))
                 : "memory");
  }
#endif
}

// Returns once that many bytes have come. One of the callers `expects`, and `use` counts the
// barrier's earlier uses.
TD_DEVICE void Receive(uint64_t& barrier, uint32_t bytes, bool expects, uint32_t use = 0) {
#if __CUDA_ARCH__ >= 900
  if (expects) {
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &barrier,
                                   bytes);
  }
  while (!ptx::mbarrier_try_wait_parity(ptx::sem_relaxed, ptx::scope_cluster, &barrier, use % 2)) {
  }
  ptx::fence_sync_restrict(ptx::sem_acquire, ptx::space_cluster, ptx::scope_cluster);
  __syncwarp();
#endif
}

// For one warp: puts the value in every block's inbox, and returns once its own is full. If it
// `publishes`, each block then sees what its peers had written to their shared memory before.
template <typename T>
TD_DEVICE void SendAndAwait(Inbox& inbox, const T& value, uint32_t use, int rank, int size,
                            bool publishes) {
#if __CUDA_ARCH__ >= 900
  constexpr int kWords = (sizeof(T) + 7) / 8;
  uint64_t words[kWords] = {};
  memcpy(words, &value, sizeof(T));
  if (publishes) ptx::fence_sync_restrict(ptx::sem_release, ptx::space_shared, ptx::scope_cluster);
  if (LaneId() < size) {
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      Send(LaneId(), &inbox.from[rank].words[i], words[i], inbox.barrier);
  }
  Receive(inbox.barrier, 8 * kWords * size, LaneId() == 0, use);
#endif
}

}  // namespace tokendraw::cuda::cluster

#endif  // KERNELS_CUDA_COLLECTIVES_CLUSTER_CUH_
