// Answers the questions of chain.h. A filter that drops the greatest values leaves a copy of the
// row without them, so that everything else can go on counting from the top.
#ifndef KERNELS_CPU_SURVIVORS_H_
#define KERNELS_CPU_SURVIVORS_H_

#include "kernels/contract/sums.h"
#include "kernels/cpu/row_index.h"

namespace tokendraw::cpu {

class Survivors {
 public:
  void Reset(RowIndex& row, float max) {
    row_ = &row;
    max_ = max;
  }

  // The row without the values above the band, which only narrows between two Resets.
  RowIndex& Within(const Band& band);

  Sums Sum(const Band& band, const Weights& add) {
    return {Within(band).Weigh(band.low, add.weigher)};
  }
  Sums Sum(const Band& band, const Surprises& add) {
    return SumSurprises(row_->chunks(), band, add);
  }
  Sums Sum(const Band& band, const Deviations& add) {
    return SumDeviations(row_->chunks(), band, add);
  }
  Sums Sum(const Band& band, const Extremes&) { return SumExtremes(row_->chunks(), band); }
  Sums Sum(const Band& band, const TypicalExtremes& add) {
    return SumExtremes(row_->chunks(), band, &add);
  }

  float KthLargest(const Band& band, int64_t k);
  float CutAtWeight(const Band& band, const Weigher& weigher, uint64_t fraction);
  float Radius(const Band& band, const Atypicality& distance, bool by_weight, uint64_t limit,
               uint64_t weight);

 private:
  RowIndex* row_ = nullptr;
  float max_ = 0;
  RowIndex lowered_;
  std::vector<float> heavy_;
};

}  // namespace tokendraw::cpu

#endif  // KERNELS_CPU_SURVIVORS_H_
