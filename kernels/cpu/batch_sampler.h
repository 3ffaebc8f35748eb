// Samples a whole batch on the CPU, for the C ABI. It is thread-safe.
//
// A call starts the threads that its size is worth and joins them. So no thread is left over to
// idle, or to be missing in the child of a fork.
#ifndef KERNELS_CPU_BATCH_SAMPLER_H_
#define KERNELS_CPU_BATCH_SAMPLER_H_

#include <memory>
#include <vector>

#include "kernels/batch/batch.h"
#include "kernels/cpu/cpu_sampler.h"
#include "kernels/mutex.h"

namespace tokendraw::cpu {

int UsableCores();

class BatchSampler {
 public:
  // 0 threads are one for each core.
  explicit BatchSampler(int64_t threads) : threads_(threads > 0 ? threads : UsableCores()) {}

  // The batch is valid, and all of it lies in host memory.
  void Sample(const Batch& batch);

 private:
  std::unique_ptr<CpuSampler> Borrow();

  const int64_t threads_;
  Mutex mutex_;
  std::vector<std::unique_ptr<CpuSampler>> idle_ ABSL_GUARDED_BY(mutex_);  // for their buffers
};

}  // namespace tokendraw::cpu

#endif  // KERNELS_CPU_BATCH_SAMPLER_H_
