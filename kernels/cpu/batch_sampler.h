// Samples a whole batch on the CPU, for the C ABI. It is thread-safe.
//
// A call starts the threads that its size is worth and joins them. So no thread is left over to
// idle, or to be missing in the child of a fork. Nor is there a lock that a fork could leave held.
#ifndef KERNELS_CPU_BATCH_SAMPLER_H_
#define KERNELS_CPU_BATCH_SAMPLER_H_

#include <array>
#include <atomic>

#include "kernels/batch/batch.h"
#include "kernels/cpu/cpu_sampler.h"

namespace tokendraw::cpu {

int UsableCores();

class BatchSampler {
 public:
  // 0 threads are one for each core.
  explicit BatchSampler(int64_t threads) : threads_(threads > 0 ? threads : UsableCores()) {}
  ~BatchSampler();

  // The batch is valid, and all of it lies in host memory.
  void Sample(const Batch& batch);

 private:
  CpuSampler* Borrow();
  void GiveBack(CpuSampler* sampler);

  const int64_t threads_;
  std::array<std::atomic<CpuSampler*>, 256> idle_{};  // kept for their buffers
};

}  // namespace tokendraw::cpu

#endif  // KERNELS_CPU_BATCH_SAMPLER_H_
