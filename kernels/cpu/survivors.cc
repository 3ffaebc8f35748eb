#include "kernels/cpu/survivors.h"

namespace tokendraw::cpu {

RowIndex& Survivors::Within(const Band& band) {
  if (band.high == max_) return *row_;
  lowered_.ResetToBand(row_->chunks(), band);
  Reset(lowered_, band.high);
  return lowered_;
}

float Survivors::KthLargest(const Band& band, int64_t k) {
  return Within(band).KthLargest(static_cast<int>(std::min<int64_t>(k, INT32_MAX)), band.low);
}

float Survivors::CutAtWeight(const Band& band, const Weigher& weigher, uint64_t fraction) {
  return Within(band).CutoffAtWeight(fraction, band.low, band.low, weigher);
}

float Survivors::Radius(const Band& band, const Atypicality& distance, bool by_weight,
                        uint64_t limit, uint64_t weight) {
  RowIndex& row = Within(band);
  // The typical tokens are usually near the top, so try that before the whole band.
  const auto chunks = static_cast<int>(row.chunks().maxima.size());
  const Ranking ranking{by_weight ? std::optional(distance.weigher) : std::nullopt, distance};
  heavy_.clear();
  std::ranges::copy_if(row.chunks().maxima, std::back_inserter(heavy_),
                       [bound = row.BoundFor(chunks / 8 + 1)](float max) { return max > bound; });
  for (const int k : {chunks / 2 + 1, chunks + 1}) {
    const float bound = std::max(band.low, row.BoundFor(k));
    const std::span<const float> values = row.Candidates(bound);
    const uint64_t total = !by_weight          ? values.size()
                           : bound == band.low ? weight
                                               : WeighAll(values, distance.weigher);
    const float radius =
        total < limit ? kInfinity : -row.selector().Run(values, ranking, limit, total, heavy_);
    if (bound == band.low || HalvingsOf(bound, distance.weigher) - distance.mean_halvings >= radius)
      return radius;
  }
  return kInfinity;
}

}  // namespace tokendraw::cpu
