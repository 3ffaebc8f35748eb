// What the filters and the entropy need to know of a set of values. All are sums of integers, so
// they do not depend on the order of the values, or on how threads share them.
#ifndef KERNELS_CONTRACT_SUMS_H_
#define KERNELS_CONTRACT_SUMS_H_

#include "kernels/contract/arithmetic.h"

namespace tokendraw {

// The values from `low` to `high`. `high` is itself a value of the row.
struct Band {
  float low;
  float high;

  TD_SHARED bool Holds(float value) const { return value >= low && value <= high; }
};

// A summand is a type with operator()(Sums&, float value). It uses the members that it needs.
struct Sums {
  uint64_t first = 0;
  uint64_t second = 0;
  uint64_t third = 0;
  uint32_t count = 0;
  float least = kInfinity;
  float greatest = -kInfinity;
};

// How many values there are, and the least and the greatest.
struct Extremes {
  TD_SHARED void operator()(Sums& sums, float value) const {
    ++sums.count;
    sums.least = value < sums.least ? value : sums.least;
    sums.greatest = value > sums.greatest ? value : sums.greatest;
  }
};

// The total weight.
struct Weights {
  Weigher weigher;

  TD_SHARED void operator()(Sums& sums, float value) const { sums.first += weigher(value); }
};

// How far a value lies below the maximum, in halvings of its weight.
TD_SHARED float HalvingsOf(float value, const Weigher& weigher) {
  if (value == weigher.max) return 0;
  if (!weigher.probabilities) return (weigher.max - value) * weigher.scale * 64;
  return static_cast<float>(Log(static_cast<double>(value) / weigher.max) * (-1 / kLn2));
}

// The total weight, and the weighted sum of the halvings, from which the entropy follows.
struct Surprises {
  Weigher weigher;

  TD_SHARED void operator()(Sums& sums, float value) const {
    const uint64_t weight = weigher(value);
    const float halvings = HalvingsOf(value, weigher);
    sums.first += weight;
    sums.second +=
        static_cast<uint64_t>(static_cast<float>(weight) * (halvings < 64 ? halvings : 64));
  }

  TD_SHARED static double LogTotal(const Sums& sums) {
    return Log(static_cast<double>(sums.first) * 0x1p-40);
  }
  TD_SHARED static double MeanHalvings(const Sums& sums) {
    return static_cast<double>(sums.second) / static_cast<double>(sums.first);
  }
  TD_SHARED static double Entropy(const Sums& sums) {
    return LogTotal(sums) + kLn2 * MeanHalvings(sums);
  }
};

// A group's Surprises, weighed against the group's own maximum. So one pass over a row gives every
// group's, and AddTo then makes them the row's.
struct GroupSums {
  float max;
  float weight;
  float halvings;

  TD_SHARED void AddTo(Sums& sums, const Weigher& row) const {
    if (max == -kInfinity) return;
    const float factor = row.Unrounded(max);
    const float below = HalvingsOf(max, row);
    sums.first += static_cast<uint64_t>(weight * factor * 0x1p-40F);
    sums.second +=
        static_cast<uint64_t>((halvings + weight * (below < 64 ? below : 64)) * factor * 0x1p-40F);
  }
};

// How far a value's surprise is from the entropy.
struct Atypicality {
  Weigher weigher;
  float mean_halvings;

  TD_SHARED float operator()(float value) const {
    return std::fabs(HalvingsOf(value, weigher) - mean_halvings);
  }
};

// The extremes of the values that are at most so atypical.
struct TypicalExtremes {
  Atypicality atypicality;
  float radius;

  TD_SHARED void operator()(Sums& sums, float value) const {
    if (atypicality(value) <= radius) Extremes()(sums, value);
  }
};

// The sum and the squares of the distances from the maximum, each cut to a whole number of steps.
struct Deviations {
  float max;
  bool probabilities;
  float steps_per_half = 0x1p21F;  // a power of two; this one suits a span from 1 to 1,024

  // Halved, so that it cannot overflow.
  TD_SHARED float HalfDistance(float value) const {
    if (probabilities) return static_cast<float>(Log(static_cast<double>(value) / max) * -0.5);
    return max * 0.5F - value * 0.5F;
  }

  TD_SHARED void operator()(Sums& sums, float value) const {
    const float scaled = HalfDistance(value) * steps_per_half;
    const auto steps = static_cast<uint32_t>(scaled < 0x1p30F ? scaled : 0x1p30F);
    const uint64_t square = uint64_t{steps} * steps;
    sums.first += steps;
    sums.second += static_cast<uint32_t>(square);
    sums.third += square >> 32;
    Extremes()(sums, value);
  }

  // Returns whether the step had to change for the span that a first pass found.
  TD_SHARED bool Refit(const Sums& sums) {
    const float half_span = HalfDistance(sums.least);
    if (half_span == 0 || (half_span >= 0.5F && half_span < 512)) return false;
    const int exponent = 29 - ((std::bit_cast<int32_t>(half_span) >> 23) - 127);
    steps_per_half = std::bit_cast<float>(((exponent < 127 ? exponent : 127) + 127) << 23);
    return true;
  }

  TD_SHARED double StandardDeviation(const Sums& sums) const {
    using Wide = unsigned __int128;
    const Wide scaled =
        ((Wide{sums.third} << 32) + sums.second) * sums.count - Wide{sums.first} * sums.first;
    const double variance = static_cast<double>(static_cast<uint64_t>(scaled >> 64)) * 0x1p64 +
                            static_cast<double>(static_cast<uint64_t>(scaled));
    return std::sqrt(variance) / sums.count * 2 / steps_per_half;
  }
};

}  // namespace tokendraw

#endif  // KERNELS_CONTRACT_SUMS_H_
