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
TD_DEVICE void Open(Inbox (&inboxes)[2]) {
  TD_IN_CLUSTER(for (Inbox& inbox : inboxes) ptx::mbarrier_init(&inbox.barrier, 1);
                ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);)
}

// For one warp: puts the value in every block's inbox, and returns once its own is full. `use`
// counts the inbox's earlier uses. Afterwards each block sees what its peers had written to their
// shared memory before.
template <typename T>
TD_DEVICE void SendAndAwait(Inbox& inbox, const T& value, uint32_t use, int rank, int size) {
#if __CUDA_ARCH__ >= 900
  constexpr int kWords = (sizeof(T) + 7) / 8;
  uint64_t words[kWords] = {};
  memcpy(words, &value, sizeof(T));
  ptx::fence_sync_restrict(ptx::sem_release, ptx::space_shared, ptx::scope_cluster);
  if (LaneId() < size) {
    Inbox& to = *At(LaneId(), &inbox);
#pragma unroll
    for (int i = 0; i < kWords; ++i) ptx::st_async(&to.from[rank].words[i], words[i], &to.barrier);
  }
  if (LaneId() == 0) {
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared,
                                   &inbox.barrier, 8 * kWords * size);
  }
  while (!ptx::mbarrier_try_wait_parity(ptx::sem_relaxed, ptx::scope_cluster, &inbox.barrier,
                                        use % 2)) {
  }
  ptx::fence_sync_restrict(ptx::sem_acquire, ptx::space_cluster, ptx::scope_cluster);
  __syncwarp();
#endif
}

}  // namespace tokendraw::cuda::cluster

#endif  // KERNELS_CUDA_COLLECTIVES_CLUSTER_CUH_
