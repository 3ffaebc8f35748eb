// Finds where a running count or weight reaches a limit, without sorting.
//
// A small random sample proposes two bounds around that place. One pass sums what comes before them
// and keeps what lies between, which is the next, much shorter input. Exact sums decide each step,
// so the sample affects only the time, and no row can be built to defeat it.
#ifndef KERNELS_CPU_SELECT_H_
#define KERNELS_CPU_SELECT_H_

#include <array>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "kernels/cpu/passes.h"

namespace tokendraw::cpu {

class Selector {
 public:
  // The highest key whose values, with those of higher keys, amount to `limit`; -inf if none does.
  // `total` is about what all the values amount to. `heavy` has a few of the weightiest, which a
  // sample would miss; that matters if they do not have the highest keys.
  float Run(std::span<const float> values, const Ranking& ranking, uint64_t limit, uint64_t total,
            std::span<const float> heavy = {});

 private:
  struct Ranked {
    float key;
    uint64_t amount;
  };

  // Highest key first.
  void Rank(std::span<const float> values, const Ranking& ranking, std::vector<Ranked>& ranked);
  // Where in the sample, which has one value in `step`, about that weight is still to come.
  int PlaceBefore(uint64_t tail, size_t step) const;
  Band Propose(std::span<const float> values, const Ranking& ranking, uint64_t limit,
               uint64_t total, bool halve);

  std::minstd_rand random_{std::random_device()()};
  std::vector<float> sample_;
  std::vector<uint64_t> weights_;
  std::vector<Ranked> ranked_;
  std::vector<Ranked> heavy_;
  std::array<std::vector<float>, 2> buffers_;
};

}  // namespace tokendraw::cpu

#endif  // KERNELS_CPU_SELECT_H_
