// An octet: eight neighbouring values of a row, in one thread's registers. It is the unit in which
// every pass reads, because eight 16-bit logits are one 16-byte load.
#ifndef KERNELS_CUDA_ROW_OCTET_CUH_
#define KERNELS_CUDA_ROW_OCTET_CUH_

#include "kernels/contract/arithmetic.h"
#include "kernels/cuda/collectives/warp.cuh"

namespace tokendraw::cuda {

struct Octet {
  float values[8];
  bool probabilities;

  TD_DEVICE float Max() const {
    float highest = values[0];
#pragma unroll
    for (int i = 1; i < 8; ++i) highest = fmaxf(highest, values[i]);
    return highest;
  }

  // Registers cannot be indexed, and conditionals here would become divergent branches. So each bit
  // of the index picks one half of what is left.
  TD_DEVICE float At(int index) const {
    uint32_t bits[8];
    memcpy(bits, values, sizeof(bits));
#pragma unroll
    for (int half = 4; half > 0; half /= 2) {
      const uint32_t bytes = index & half ? 0x7654 : 0x3210;
#pragma unroll
      for (int i = 0; i < half; ++i) bits[i] = __byte_perm(bits[i], bits[i + half], bytes);
    }
    return __uint_as_float(bits[0]);
  }

  // Replaces each value with change(i, value).
  template <typename Change>
  TD_DEVICE void Map(Change change) {
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = change(i, values[i]);
  }

  // The sum of of(i, value).
  template <typename Of>
  TD_DEVICE auto Sum(Of of) const {
    auto sum = of(0, values[0]);
#pragma unroll
    for (int i = 1; i < 8; ++i) sum += of(i, values[i]);
    return sum;
  }

  // A bit for each value from `bound` up.
  TD_DEVICE uint32_t From(float bound) const {
    return Sum([&](int i, float value) { return value >= bound ? 1U << i : 0; });
  }

  TD_DEVICE void DropBelow(float floor) {
    if (floor != kLowest)
      Map([&](int, float value) { return value >= floor ? value : -kInfinity; });
  }

  // Calls visit(i, weight), with the kind of row tested once.
  template <typename Visit>
  TD_DEVICE void ForEachWeight(const Weigher& weigher, Visit visit) const {
    if (probabilities) {
#pragma unroll
      for (int i = 0; i < 8; ++i) visit(i, ProbabilityWeight(values[i], weigher.max));
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) visit(i, LogitWeight(values[i], weigher.max, weigher.scale));
    }
  }

  TD_DEVICE uint64_t Mass(const Weigher& weigher) const {
    uint64_t mass = 0;
    ForEachWeight(weigher, [&](int, uint64_t weight) { mass += weight; });
    return mass;
  }
};

TD_DEVICE Octet OctetOfBf16(const uint4& packed) {
  const uint32_t words[4] = {packed.x, packed.y, packed.z, packed.w};
  Octet octet{};
  octet.Map([&](int i, float) {
    return __uint_as_float(i % 2 ? words[i / 2] & 0xFFFF0000 : words[i / 2] << 16);
  });
  return octet;
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_ROW_OCTET_CUH_
