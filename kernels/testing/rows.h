// Rows of the shapes that samplers meet, and of those that break short cuts.
#ifndef KERNELS_TESTING_ROWS_H_
#define KERNELS_TESTING_ROWS_H_

#include <array>
#include <cstddef>
#include <random>
#include <span>
#include <vector>

#include "kernels/contract/task.h"

namespace tokendraw::testing {

using Random = std::mt19937_64;

enum class RowKind {
  kPeaked,   // like a language model's: a head of 256 tokens over a Gaussian bulk
  kCrowded,  // the same, with the head at the low ids
  kFlat,
  kAllEqual,
  kAllNegative,
  kAscending,
  kDescending,
  kMostlyMasked,
  kTieHeavy,
  kNarrow,  // a few last bits apart
  kEveryMagnitude,
  kSpecial,  // a few NaNs, infinities or zeros of either sign
};
inline constexpr int kRowKinds = 12;
inline constexpr std::array<const char*, kRowKinds> kRowKindNames = {
    "peaked",     "crowded",       "flat",      "all_equal", "all_negative",    "ascending",
    "descending", "mostly_masked", "tie_heavy", "narrow",    "every_magnitude", "special"};

double Uniform(Random& random, double low, double high);
std::vector<float> MakeRow(RowKind kind, int vocab, Random& random);

// Truncates to the dtype.
void Store(std::span<const float> values, Dtype dtype, std::byte* out);

}  // namespace tokendraw::testing

#endif  // KERNELS_TESTING_ROWS_H_
