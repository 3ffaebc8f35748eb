// The passes that touch a whole row, in the widest SIMD that this CPU has. They work on chunks of
// kChunk values, and skip a chunk whose maximum shows that nothing in it counts.
#ifndef KERNELS_CPU_PASSES_H_
#define KERNELS_CPU_PASSES_H_

#include <cstdint>
#include <optional>
#include <span>

#include "kernels/contract/arithmetic.h"
#include "kernels/contract/sums.h"

namespace tokendraw::cpu {

inline constexpr int kChunk = 256;

struct Chunked {
  std::span<const float> values;
  std::span<const float> maxima;
};

// An order of values, by falling key, and what each of them amounts to. A key of -inf comes last.
struct Ranking {
  std::optional<Weigher> weigher;          // without one, each amounts to 1
  std::optional<Atypicality> atypicality;  // without one, a value is its own key

  float KeyOf(float value) const {
    return atypicality && value > -kInfinity ? -(*atypicality)(value) : value;
  }
};

struct Split {
  uint64_t before = 0;  // the amount with higher keys
  uint64_t inside = 0;
  size_t count = 0;
};

void Widen(const Row& row, float* values);

// Returns the row's maximum, or NaN if it holds one.
float FindMaxima(std::span<const float> values, float* maxima);

// The same for 16-bit logits as they are stored. Returns false if the row holds a NaN.
bool FindNarrowMaxima(const Row& row, float* maxima);

// Copies the chunks that reach a band, with -inf for each value above it. `out` has room for whole
// chunks. It may be the row's own values, and `maxima` its maxima.
void CopyUpTo(const Chunked& row, const Band& band, float* out, float* maxima);

// Each chunk's weight from `cutoff` up.
void WeighChunks(const Chunked& row, float cutoff, const Weigher& weigher, uint64_t* masses);

void WeighEach(std::span<const float> values, const Weigher& weigher, uint64_t* weights);

// Copies the values from `cutoff` up, in id order, and returns their number. `out` has room for
// the row and one more chunk.
int Gather(const Chunked& row, float cutoff, float* out);

// Likewise for the values whose keys are in a band, which starts above -inf.
Split SplitByKey(std::span<const float> values, const Ranking& ranking, const Band& keys,
                 float* out);

uint64_t WeighAll(std::span<const float> values, const Weigher& weigher);

int CountGreater(const Chunked& row, float value);

// The sums of sums.h, over the values in a band.
Sums SumSurprises(const Chunked& row, const Band& band, const Surprises& summand);
Sums SumDeviations(const Chunked& row, const Band& band, const Deviations& summand);
Sums SumExtremes(const Chunked& row, const Band& band, const TypicalExtremes* only = nullptr);

// The row's total from its GroupSums. The halvings are right only with `entropy`.
Sums SumByGroup(std::span<const float> values, const Weigher& row, bool entropy);

// Such as "AVX2".
const char* SimdTarget();

}  // namespace tokendraw::cpu

#endif  // KERNELS_CPU_PASSES_H_
