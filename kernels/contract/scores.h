// Probabilities and log-probabilities from integer totals, with the same bits on every backend.
#ifndef KERNELS_CONTRACT_SCORES_H_
#define KERNELS_CONTRACT_SCORES_H_

#include <cstdint>

#include "kernels/contract/arithmetic.h"
#include "kernels/contract/task.h"

namespace tokendraw {

TD_SHARED float Probability(uint64_t weight, uint64_t total) {
  return Divide(static_cast<float>(weight), static_cast<float>(total));
}

TD_SHARED double LogprobTemperature(LogprobKind kind, const Params& params) {
  const bool tempered = kind == LogprobKind::kTempered || kind == LogprobKind::kDrawn;
  return tempered && params.temperature > 0 ? params.temperature : 1;
}

// Scores a value from its distance to the maximum, not from its weight, which may be 0.
class LogprobScorer {
 public:
  // `total` is the weight of all values from `floor` up to the weigher's maximum.
  TD_SHARED LogprobScorer(const Weigher& weigher, double temperature, float floor, uint64_t total)
      : weigher_(weigher),
        floor_(floor),
        temperature_(temperature),
        log_total_(Log(static_cast<double>(total) * 0x1p-40)) {}

  TD_SHARED float operator()(float value) const {
    if (!(value >= floor_ && value <= weigher_.max)) return -kInfinity;
    const double max = weigher_.max;
    double log_ratio = 0;
    if (value != max) {
      log_ratio = weigher_.probabilities ? Log(value / max) : value - max;
      if (!weigher_.probabilities && temperature_ != 1) log_ratio /= temperature_;
    }
    const double logprob = log_ratio - log_total_;
    return logprob > kLowest ? static_cast<float>(logprob) : kLowest;
  }

 private:
  Weigher weigher_;
  float floor_;
  double temperature_;
  double log_total_;
};

// The least value that is possible before the filters.
TD_SHARED float LeastPossible(float max) { return max == kInfinity ? kInfinity : kLowest; }

}  // namespace tokendraw

#endif  // KERNELS_CONTRACT_SCORES_H_
