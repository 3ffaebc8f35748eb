// Weights that take two instructions instead of a dozen, and need no maximum beforehand.
//
// A sum of them is within 2^-16.3 of the row's total from the contract's: a weight passes through
// at most 104 additions, which may lose 2^-17.3, and differs from the exact one by under 2^-17.3.
// Whoever compares two such sums leaves what lies within MarginOf to the exact way.
#ifndef KERNELS_CUDA_QUICK_ROUGH_WEIGHTS_CUH_
#define KERNELS_CUDA_QUICK_ROUGH_WEIGHTS_CUH_

#include "kernels/cuda/row/octet.cuh"

namespace tokendraw::cuda {

TD_DEVICE float RoughExp2(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

TD_DEVICE uint64_t MarginOf(uint64_t rough_total) { return rough_total >> 15; }

// One thread's sum of 2^(value * scale + shift). The shift is a whole number, so that changing it
// loses nothing.
class RoughTotal {
 public:
  TD_DEVICE RoughTotal(bool wanted, const Params& params) {
    const bool last = params.filter_order == FilterOrder::kTemperatureLast;
    const float temperature = last ? 1 : static_cast<float>(params.temperature);
    scale_ = wanted ? __fdividef(1 / kLn2, temperature) : 0;
  }

  TD_DEVICE bool wanted() const { return scale_ != 0; }

  // Not if the maximum is infinite, NaN, or so large that differences from it could overflow.
  TD_DEVICE bool Serves(float max) const {
    return (fabsf(max) < 0x1p64F) & (fabsf(max * scale_) < kMostShift / 2);
  }

  TD_DEVICE void MakeRoomFor(float value) {
    const float shift = fminf(shift_, -ceilf(value * scale_));
    sum_ *= __int_as_float((127 + static_cast<int>(fmaxf(shift - shift_, -127))) << 23);
    shift_ = shift;
  }

  TD_DEVICE float Weight(float value) const { return RoughExp2(fmaf(value, scale_, shift_)); }
  TD_DEVICE void Include(float value) {
    MakeRoomFor(value);
    sum_ += Weight(value);
  }
  // Once there is room for it.
  TD_DEVICE void Add(const Octet& octet) {
    sum_ += octet.Sum([&](int, float value) { return Weight(value); });
  }

  // Once there is room for the row's maximum: a sum of Weights in the contract's units.
  TD_DEVICE uint64_t InUnits(float sum, float max) const {
    return static_cast<uint64_t>(sum * __fdividef(kTopWeight, Weight(max)));
  }
  TD_DEVICE float sum() const { return sum_; }

 private:
  static constexpr float kMostShift = 0x1p20F;

  float scale_;
  float shift_ = kMostShift;
  float sum_ = 0;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_ROUGH_WEIGHTS_CUH_
