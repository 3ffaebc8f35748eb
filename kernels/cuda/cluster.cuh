// The PTX behind a cluster's exchanges. cluster.sync() fences all of device memory and empties L1,
// where the row lies; asynchronous stores that complete on the receiver's barrier do neither.
#ifndef KERNELS_CUDA_CLUSTER_CUH_
#define KERNELS_CUDA_CLUSTER_CUH_

#include <cstdint>
#include <cstring>

#include "kernels/cuda/shared.cuh"

namespace tokendraw::cuda::cluster {

#if __CUDA_ARCH__ >= 900

TD_DEVICE uint32_t Address(const void* own) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(own));
}

TD_DEVICE uint32_t AddressAt(int peer, const void* own) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(Address(own)), "r"(peer));
  return address;
}

// The cluster's own barrier, used only to know that every block has started, or finished reading.
TD_DEVICE void Arrive() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

TD_DEVICE void Wait() {
  __syncwarp();
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

TD_DEVICE void OpenInboxes() {
  for (uint64_t& barrier : shared.inbox_barriers) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(Address(&barrier)) : "memory");
  }
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// For one warp: puts the value in every block's inbox, and returns once its own is full.
template <typename T>
TD_DEVICE void SendAndAwait(const T& value, uint32_t exchange, int rank, int size) {
  constexpr int kWords = CeilDiv(sizeof(T), sizeof(uint64_t));
  uint64_t words[kWords] = {};
  memcpy(words, &value, sizeof(T));
  const uint64_t* barrier = &shared.inbox_barriers[exchange % 2];
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  if (LaneId() < size) {
    const uint32_t to = AddressAt(LaneId(), &shared.inboxes[exchange % 2][rank]);
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      asm volatile(
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::"r"(to +
                                                                                            8 * i),
          "l"(words[i]), "r"(AddressAt(LaneId(), barrier))
          : "memory");
    }
  }
  if (LaneId() == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(Address(barrier)),
                 "r"(8 * kWords * size)
                 : "memory");
  }
  asm volatile(
      "{ .reg .pred full;\n"
      "again: mbarrier.try_wait.parity.relaxed.cluster.shared::cta.b64 full, [%0], %1;\n"
      "@!full bra again; }\n"
      "fence.acquire.sync_restrict::shared::cluster.cluster;" ::"r"(Address(barrier)),
      "r"(exchange / 2 % 2)
      : "memory");
  __syncwarp();
}

#else

// No cluster is ever launched on these GPUs.
TD_DEVICE void Arrive() { __trap(); }
TD_DEVICE void Wait() { __trap(); }
TD_DEVICE void OpenInboxes() { __trap(); }
template <typename T>
TD_DEVICE void SendAndAwait(const T&, uint32_t, int, int) {
  __trap();
}

#endif

}  // namespace tokendraw::cuda::cluster

#endif  // KERNELS_CUDA_CLUSTER_CUH_
