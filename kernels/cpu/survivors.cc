#include "kernels/cpu/survivors.h"

#include "kernels/contract/plan.h"

namespace tokendraw::cpu {

RowIndex& Survivors::UpTo(float high) {
  if (high == max_) return *row_;
  const std::span<const float> values = row_->chunks().values;
  lowered_values_.resize(values.size());
  std::ranges::transform(values, lowered_values_.begin(),
                         [high](float value) { return value <= high ? value : -kInfinity; });
  Reset(lowered_, lowered_.Reset(lowered_values_));
  return lowered_;
}

float Survivors::KthLargest(const Band& band, int64_t k) {
  return UpTo(band.high).KthLargest(static_cast<int>(std::min<int64_t>(k, INT32_MAX)), band.low);
}

float Survivors::CutAtWeight(const Band& band, const Weigher& weigher, uint64_t fraction) {
  RowIndex& row = UpTo(band.high);
  return row.CutoffAtWeight(MassLimit(fraction, row.Total(band.low, weigher)), band.low, weigher);
}

float Survivors::Radius(const Band& band, const Atypicality& distance, bool by_weight,
                        uint64_t limit) {
  RowIndex& row = UpTo(band.high);
  // The typical tokens are usually near the top, so try that before the whole band.
  const auto chunks = static_cast<int>(row.chunks().maxima.size());
  for (const int k : {chunks / 2 + 1, chunks, chunks + 1}) {
    const float bound = std::max(band.low, row.BoundFor(k));
    const std::span<const float> values = row.Candidates(bound);
    weights_.assign(values.size(), 1);
    if (by_weight) WeighEach(values, distance.weigher, weights_.data());
    nearest_.resize(values.size());
    for (size_t i = 0; i < values.size(); ++i) nearest_[i] = {distance(values[i]), weights_[i]};

    // Halves the values around their median until the one that reaches the limit is left.
    std::span<Nearness> left = nearest_;
    uint64_t missing = limit;
    while (left.size() > 1) {
      const size_t half = left.size() / 2;
      std::ranges::nth_element(left, left.begin() + std::ssize(left) / 2, {}, &Nearness::distance);
      uint64_t nearer = 0;
      for (const Nearness& one : left.first(half)) nearer += one.amount;
      left = nearer >= missing ? left.first(half) : left.subspan(half);
      if (nearer < missing) missing -= nearer;
    }
    const float radius = !left.empty() && left[0].amount >= missing ? left[0].distance : kInfinity;
    if (bound == band.low || HalvingsOf(bound, distance.weigher) - distance.mean_halvings >= radius)
      return radius;
  }
  return kInfinity;
}

}  // namespace tokendraw::cpu
