// Bounds on n-sigma's cutoff, from float sums that the scan takes without knowing the maximum.
//
// Q is the mean square of the distances from a pivot. A distance passes through at most 90
// roundings, so the variance is off by under 2^-15.7 Q. The contract's own rounding moves the
// deviation by under 2^-21 + 2^-24 |max - pivot| + 2^-18 sqrt(Q). The margins below cover both.
#ifndef KERNELS_CUDA_QUICK_ROUGH_SPREAD_CUH_
#define KERNELS_CUDA_QUICK_ROUGH_SPREAD_CUH_

#include "kernels/cuda/row/octet.cuh"

namespace tokendraw::cuda {

// Of the finite values' distances from the pivot.
struct Moments {
  float count = 0;
  float sum = 0;
  float squares = 0;

  TD_DEVICE void Include(float distance) {
    count += 1;
    sum += distance;
    squares = fmaf(distance, distance, squares);
  }

  TD_DEVICE void operator+=(const Moments& other) {
    count += other.count;
    sum += other.sum;
    squares += other.squares;
  }

  TD_DEVICE Moments OverWarp() const {
    Moments all = *this;
#pragma unroll
    for (int mask = 16; mask > 0; mask /= 2) {
      const int lane = LaneId() ^ mask;
      all += {FromLane(all.count, lane), FromLane(all.sum, lane), FromLane(all.squares, lane)};
    }
    return all;
  }
};

// N-sigma drops the values below `possible`, and keeps those from `sure` up.
struct SigmaBounds {
  float possible;
  float sure;
  bool valid;  // nothing overflowed
};

// One thread's part. It takes the place of a RoughTotal in the scan.
class RoughSpread {
 public:
  // Any value of the row keeps Q near the variance, however far the row lies from 0.
  TD_DEVICE explicit RoughSpread(float any_value)
      : pivot_(fabsf(any_value) < kInfinity ? any_value : 0) {}

  TD_DEVICE bool wanted() const { return true; }
  TD_DEVICE void MakeRoomFor(float /*value*/) const {}

  TD_DEVICE void Include(float value) {
    if (value > -kInfinity) moments_.Include(value - pivot_);
  }

  TD_DEVICE void Add(const Octet& octet) {
    Moments part;
#pragma unroll
    for (const float value : octet.values) part.Include(value - pivot_);
    if (__builtin_expect(part.sum == -kInfinity, false)) {
      part = {};
#pragma unroll
      for (const float value : octet.values) {
        if (value > -kInfinity) part.Include(value - pivot_);
      }
    }
    moments_ += part;
  }

  TD_DEVICE const Moments& moments() const { return moments_; }

  TD_DEVICE SigmaBounds Bounds(const Moments& all, float max, double sigmas) const {
    const float mean = __fdividef(all.sum, all.count);
    const float mean_square = __fdividef(all.squares, all.count);
    const float variance = mean_square - mean * mean;
    const float margin = 0x1p-15F * mean_square;
    const float steps = 0x1p-20F + 0x1p-23F * fabsf(max - pivot_);
    const float most = RoughRoot(variance + margin) + steps;
    const float least = fmaxf(RoughRoot(fmaxf(variance - margin, 0)) - steps, 0);
    return {__fmaf_rd(-__double2float_ru(sigmas), most, max),
            __fmaf_ru(-__double2float_rd(sigmas), least, max), all.squares < kInfinity};
  }

 private:
  TD_DEVICE static float RoughRoot(float value) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(value));
    return value;
  }

  Moments moments_;
  float pivot_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_ROUGH_SPREAD_CUH_
