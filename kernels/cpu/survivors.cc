#include "kernels/cpu/survivors.h"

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
  return UpTo(band.high).CutoffAtWeight(fraction, band.low, band.low, weigher);
}

float Survivors::Radius(const Band& band, const Atypicality& distance, bool by_weight,
                        uint64_t limit) {
  RowIndex& row = UpTo(band.high);
  // The typical tokens are usually near the top, so try that before the whole band.
  const auto chunks = static_cast<int>(row.chunks().maxima.size());
  const Ranking ranking{by_weight ? std::optional(distance.weigher) : std::nullopt, distance};
  for (const int k : {chunks / 2 + 1, chunks + 1}) {
    const float bound = std::max(band.low, row.BoundFor(k));
    const std::span<const float> values = row.Candidates(bound);
    const uint64_t total = !by_weight          ? values.size()
                           : bound == band.low ? last_total_
                                               : WeighAll(values, distance.weigher);
    const float radius =
        total < limit ? kInfinity : -row.selector().Run(values, ranking, limit, total);
    if (bound == band.low || HalvingsOf(bound, distance.weigher) - distance.mean_halvings >= radius)
      return radius;
  }
  return kInfinity;
}

}  // namespace tokendraw::cpu
