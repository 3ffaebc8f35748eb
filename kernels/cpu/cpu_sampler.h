// Samples on the CPU, with the GPU's results. One sampler serves one thread at a time; the server
// runs one in each worker.
#ifndef KERNELS_CPU_CPU_SAMPLER_H_
#define KERNELS_CPU_CPU_SAMPLER_H_

#include "kernels/contract/plan.h"
#include "kernels/contract/task.h"
#include "kernels/cpu/row_index.h"
#include "kernels/cpu/row_reader.h"

namespace tokendraw {

class CpuSampler {
 public:
  // The task's inputs do not change during the call.
  void Sample(const Task& task);

 private:
  // The values from `cutoff` up, or one token alone.
  struct KeptSet {
    float cutoff;
    uint64_t total;
    int32_t only_id = -1;
  };

  float FindCutoff(const Plan& plan, float max);
  void WriteKeptSet(const Results& results, const KeptSet& kept, const Weigher& weigher) const;
  void WriteLogprobs(const Task& task, const KeptSet& kept, float max);

  template <typename Visit>
  void ForEach(const KeptSet& kept, Visit visit) const {
    if (kept.only_id >= 0) return visit(kept.only_id, kept.cutoff);
    row_.ForEach(kept.cutoff, visit);
  }

  cpu::RowReader reader_;
  cpu::RowIndex row_;
};

}  // namespace tokendraw

#endif  // KERNELS_CPU_CPU_SAMPLER_H_
