// The race of kernels/contract/race.h. It skips every group whose chunk cannot reach its limit.
#ifndef KERNELS_CPU_RACE_H_
#define KERNELS_CPU_RACE_H_

#include <vector>

#include "kernels/contract/race.h"
#include "kernels/cpu/passes.h"

namespace tokendraw::cpu {

class RaceRunner {
 public:
  // The winner among the values from `cutoff` up.
  int32_t Run(const Chunked& row, float cutoff, const Race& race);

 private:
  std::vector<float> log_firsts_;
};

}  // namespace tokendraw::cpu

#endif  // KERNELS_CPU_RACE_H_
