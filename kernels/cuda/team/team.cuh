// The blocks that share a row. Each sends words to the first, which then goes on alone. In a
// cluster they go straight to its shared memory. In a cooperative launch they go to global memory.
#ifndef KERNELS_CUDA_TEAM_TEAM_CUH_
#define KERNELS_CUDA_TEAM_TEAM_CUH_

#include <cooperative_groups.h>

#include <cuda/ptx>

#include "kernels/cuda/team/warp.cuh"

namespace tokendraw::cuda {
namespace {

namespace ptx = ::cuda::ptx;

template <bool kCooperative>
class Team {
 public:
  // `size` is a power of two.
  TD_DEVICE explicit Team(int size) : size_(size) {}

  TD_DEVICE int size() const { return size_; }
  TD_DEVICE int rank() const { return static_cast<int>(blockIdx.x) & (size_ - 1); }
  TD_DEVICE int number() const { return static_cast<int>(blockIdx.x) >> (31 - __clz(size_)); }

  // Nothing may be sent until the first block is ready. The wait is apart, so that it costs
  // nothing.
  TD_DEVICE void Open() const {
#if __CUDA_ARCH__ >= 900
    if (!clustered()) return;
    if (Thread() == 0) {
      ptx::mbarrier_init(Arrivals(), 1);
      ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
    }
    ptx::barrier_cluster_arrive(ptx::sem_relaxed);
#endif
  }

  TD_DEVICE void AwaitOpen() const {
#if __CUDA_ARCH__ >= 900
    if (clustered()) ptx::barrier_cluster_wait();
#endif
  }

  // `place` is where this block would keep the word.
  TD_DEVICE void Send(float* place, float word) const {
#if __CUDA_ARCH__ >= 900
    if (clustered()) return SendToFirstBlock(place, word, Arrivals());
#endif
    *place = word;
  }

  // Returns true in the first block, once that many bytes have been sent to it.
  TD_DEVICE bool HandOver(uint32_t bytes) const {
    if (kCooperative && size_ > 1) cooperative_groups::this_grid().sync();
    if (rank() != 0) return false;
#if __CUDA_ARCH__ >= 900
    if (clustered() && Thread() == 0) {
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared,
                                     Arrivals(), bytes);
      while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, Arrivals(), 0)) {
      }
    }
#endif
    __syncthreads();
    return true;
  }

 private:
  TD_DEVICE bool clustered() const { return !kCooperative && size_ > 1; }

#if __CUDA_ARCH__ >= 900
  static TD_DEVICE uint64_t* Arrivals() {
    __shared__ uint64_t barrier;
    return &barrier;
  }
#endif

  int size_;
};

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TEAM_TEAM_CUH_
