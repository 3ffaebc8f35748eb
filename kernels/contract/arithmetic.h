// The arithmetic that fixes a token. Host and device share it, and it uses only operations that
// IEEE 754 rounds one way, so every backend gets the same bits. Any change here changes seeded
// tokens, which are promised to stay: docs/contract.md specifies it.
#ifndef KERNELS_CONTRACT_ARITHMETIC_H_
#define KERNELS_CONTRACT_ARITHMETIC_H_

#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/contract/task.h"

namespace tokendraw {

// Orders as the floats do, with one key for both zeros.
using Key = int32_t;

TD_SHARED Key ToKey(float value) {
  const auto bits = std::bit_cast<int32_t>(value);
  return bits < 0 ? -(bits & 0x7FFFFFFF) : bits;
}

TD_SHARED float FromKey(Key key) {
  return std::bit_cast<float>(key < 0 ? 0x80000000U | static_cast<uint32_t>(-key)
                                      : static_cast<uint32_t>(key));
}

// The least float that is not below `limit`; never -inf.
TD_SHARED float LeastFloatFrom(double limit) {
  if (!(limit > kLowest)) return kLowest;
  const auto nearest = static_cast<float>(limit);
  return nearest < limit ? FromKey(ToKey(nearest) + 1) : nearest;
}

// a / b as IEEE 754 rounds it, but for the sign of a zero.
//
// On a GPU the operator calls a routine for extreme operands. In a kernel as deeply nested as ours,
// nvcc 13.0 lets that routine borrow a convergence barrier on which the warp's other lanes wait.
// They run on without the lane that divides, and the kernel traps. So this makes no call.
TD_SHARED float Divide(float a, float b) {
#ifdef __CUDA_ARCH__
  const auto moderate = [](float x) { return (fabsf(x) > 0x1p-60F) & (fabsf(x) < 0x1p60F); };
  const auto refine = []<typename T>(T numerator, T denominator, T inverse) {
    inverse = fma(fma(-denominator, inverse, T{1}), inverse, inverse);
    if (sizeof(T) == 8) inverse = fma(fma(-denominator, inverse, T{1}), inverse, inverse);
    const T quotient = numerator * inverse;
    return fma(fma(-denominator, quotient, numerator), inverse, quotient);
  };
  if (moderate(b) & (moderate(a) | (fabsf(a) == kInfinity))) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(b));
    return moderate(a) ? refine(a, b, inverse) : a * inverse;
  }
  // A quotient of floats is either a tie between two floats, which this gets exactly, or much
  // further from one than this errs. It is NaN only if an operand is 0 or not finite.
  double inverse;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(inverse) : "d"(static_cast<double>(b)));
  const double quotient = refine(static_cast<double>(a), static_cast<double>(b), inverse);
  return static_cast<float>(quotient == quotient ? quotient : a * inverse);
#else
  return a / b;
#endif
}

// The maximum weighs 2^40. Sums of integers do not depend on their order.
inline constexpr uint64_t kTopWeight = uint64_t{1} << 40;

// 2^f = 1 + f * (c0 + f * (c1 + ...)) on [-1/2, 1/2], within 1.1e-7.
inline constexpr float kExp2C0 = 0x1.62e42ap-1F;
inline constexpr float kExp2C1 = 0x1.ebf9bcp-3F;
inline constexpr float kExp2C2 = 0x1.c6b752p-5F;
inline constexpr float kExp2C3 = 0x1.3cea8ep-7F;
inline constexpr float kExp2C4 = 0x1.5bba22p-10F;
// Adding this rounds to an integer and leaves that integer plus 40 in the low bits.
inline constexpr float kRounder = 0x1.8p23F + 40;

// Turns a distance below the maximum into a share of 64 halvings.
TD_SHARED float WeightScale(double temperature) {
  const double scale = 0x1.71547652b82fep-6 / temperature;  // log2(e) / 64
  if (scale > kHighest) return kHighest;
  return scale < 0x1p-126 ? 0x1p-126F : static_cast<float>(scale);
}

// 2^40 * exp((value - max) / T). With max = +inf, the infinite values weigh 2^40.
TD_SHARED float LogitWeight(float value, float max, float scale) {
  const float scaled = (max - value) * scale;
#ifdef __CUDA_ARCH__
  const float depth = __saturatef(scaled);
#else
  const float depth = scaled > 0 ? (scaled < 1 ? scaled : 1) : 0;
#endif
  const float rounded = std::fma(depth, -64.0F, kRounder);
  const float fraction = std::fma(depth, -64.0F, kRounder - rounded);
  float power = std::fma(fraction, kExp2C4, kExp2C3);
  power = std::fma(fraction, power, kExp2C2);
  power = std::fma(fraction, power, kExp2C1);
  power = std::fma(fraction, power, kExp2C0);
  power = std::fma(fraction, power, 1.0F);
  const uint32_t exponent = std::bit_cast<uint32_t>(rounded) << 23;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(power) + exponent);
}

TD_SHARED float ProbabilityWeight(float value, float max) {
  const float ratio = Divide(value, max);
  return ratio > 0 ? (ratio < 1 ? ratio : 1) * 0x1p40F : 0;
}

// Weighs the values of one row.
struct Weigher {
  float max;
  float scale;
  bool probabilities;

  TD_SHARED float Unrounded(float value) const {
    return probabilities ? ProbabilityWeight(value, max) : LogitWeight(value, max, scale);
  }
  TD_SHARED uint64_t operator()(float value) const {
    return static_cast<uint64_t>(Unrounded(value));
  }
};

inline constexpr double kLn2 = 0x1.62e42fefa39efp-1;
inline constexpr int64_t kSqrtHalfBits = 0x3FE6A09E667F3BCD;

// The natural logarithm of a positive, finite number.
TD_SHARED double Log(double value) {
  const bool tiny = value < 0x1p-900;
  const auto bits = std::bit_cast<int64_t>(tiny ? value * 0x1p200 : value);
  const int64_t exponent = (bits - kSqrtHalfBits) >> 52;  // leaves [sqrt(1/2), sqrt(2))
  const auto mantissa = std::bit_cast<double>(bits - exponent * (int64_t{1} << 52));
  const double ratio = (mantissa - 1) / (mantissa + 1);
  const double square = ratio * ratio;
  double series = 2.0 / 15;
  series = std::fma(series, square, 2.0 / 13);
  series = std::fma(series, square, 2.0 / 11);
  series = std::fma(series, square, 2.0 / 9);
  series = std::fma(series, square, 2.0 / 7);
  series = std::fma(series, square, 2.0 / 5);
  series = std::fma(series, square, 2.0 / 3);
  series = std::fma(series, square, 2.0);
  const auto halvings = static_cast<double>(static_cast<int>(exponent) - (tiny ? 200 : 0));
  return std::fma(halvings, kLn2, series * ratio);
}

// e^x for x up to 700, and 0 far below.
TD_SHARED double Exp(double x) {
  if (x < -700) return 0;
  const double halvings = std::rint(x * 0x1.71547652b82fep0);
  const double rest = std::fma(halvings, -kLn2, x);
  double series = 1;
  for (int term = 12; term > 0; --term) series = std::fma(series, rest / term, 1.0);
  return series * std::bit_cast<double>((static_cast<int64_t>(halvings) + 1023) << 52);
}

// floor(fraction * total / 2^64)
TD_SHARED uint64_t Portion(uint64_t fraction, uint64_t total) {
#ifdef __CUDA_ARCH__
  return __umul64hi(fraction, total);
#else
  return static_cast<uint64_t>(static_cast<unsigned __int128>(fraction) * total >> 64);
#endif
}

struct RandomWords {
  uint32_t word[4];

  TD_SHARED uint64_t FirstTwo() const { return uint64_t{word[1]} << 32 | word[0]; }
};

// Philox4x32-10.
TD_SHARED RandomWords Philox(uint64_t key, RandomWords counter) {
  auto key0 = static_cast<uint32_t>(key);
  auto key1 = static_cast<uint32_t>(key >> 32);
  // Unrolled whole, it would crowd a GPU's instruction cache.
#ifdef __CUDA_ARCH__
#pragma unroll 5
#endif
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter.word[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter.word[2];
    counter = {
        static_cast<uint32_t>(second >> 32) ^ counter.word[1] ^ key0, static_cast<uint32_t>(second),
        static_cast<uint32_t>(first >> 32) ^ counter.word[3] ^ key1, static_cast<uint32_t>(first)};
    key0 += 0x9E3779B9;
    key1 += 0xBB67AE85;
  }
  return counter;
}

// All of one sample's randomness follows from these.
TD_SHARED RandomWords WordsOf(const Params& params, uint32_t sample) {
  return Philox(params.seed,
                {static_cast<uint32_t>(params.offset), static_cast<uint32_t>(params.offset >> 32),
                 static_cast<uint32_t>(params.stream), sample});
}

TD_SHARED uint64_t RandomBits(const Params& params, uint32_t sample) {
  return WordsOf(params, sample).FirstTwo();
}

}  // namespace tokendraw

#endif  // KERNELS_CONTRACT_ARITHMETIC_H_
