// 64 neighbouring bytes of a row, in one thread's registers. This is how the scan and Collect read,
// at any alignment and in any dtype.
#ifndef KERNELS_CUDA_STEPS_STRAND_CUH_
#define KERNELS_CUDA_STEPS_STRAND_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "kernels/contract/task.h"
#include "kernels/cuda/team/warp.cuh"

namespace tokendraw::cuda {
namespace {

inline constexpr int kStrandBytes = 64;

// A Word is a float, or a pair of 16-bit logits.
template <typename Word>
class Strand {
 public:
  static constexpr bool kPairs = !std::is_same_v<Word, float>;
  static constexpr int kSize = kPairs ? 32 : 16;
  static constexpr int kLanes = kGroup / kSize;  // that share a group

  // `first` is a multiple of kSize. Past the vocabulary it holds -inf.
  TD_DEVICE Strand(const Row& row, int first) {
    const Bits* bits = static_cast<const Bits*>(row.data) + first;
    const int skew = static_cast<int>(reinterpret_cast<uintptr_t>(row.data) % 16);
    if (__builtin_expect(skew == 0 && first + kSize <= row.vocab, true)) {
      LoadVectors(reinterpret_cast<const uint4*>(bits), words_);
    } else if (first > 0 && first + kSize + kSize / 4 <= row.vocab) {
      LoadSkewed(reinterpret_cast<const char*>(bits) - skew, skew);
    } else {
      LoadOneByOne(bits, row.vocab - first);
    }
  }

  // Of a mask's word for the strand at `first`, a bit for each value.
  static TD_DEVICE uint32_t Part(uint32_t word, int first) {
    return kPairs ? word : word >> (first & kSize) & 0xFFFF;
  }

  TD_DEVICE float operator[](int i) const {
    if constexpr (!kPairs) {
      return std::bit_cast<float>(words_[i]);
    } else if constexpr (kHalves) {
      return i % 2 ? __high2float(At(i / 2)) : __low2float(At(i / 2));
    } else {
      return std::bit_cast<float>(i % 2 ? words_[i / 2] & 0xFFFF0000 : words_[i / 2] << 16);
    }
  }

  // NaN if it holds one.
  TD_DEVICE float Max() const {
    Word max = At(0);
    TD_UNROLL
    for (int i = 1; i < kWords; ++i) {
      if constexpr (kPairs) {
        max = __hmax2_nan(max, At(i));
      } else {
        max = MaxOrNan(max, At(i));
      }
    }
    if constexpr (kPairs) {
      return MaxOrNan(__low2float(max), __high2float(max));
    } else {
      return max;
    }
  }

  TD_DEVICE bool HasSign() const {
    uint32_t any = 0;
    TD_UNROLL
    for (const uint32_t word : words_) any |= word;
    return (any & (kPairs ? 0x80008000 : 0x80000000)) != 0;
  }

  // A bit for each value that is at least `limit`.
  TD_DEVICE uint32_t Reaching(float limit) const {
    uint32_t found[2] = {};
    TD_UNROLL
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kPairs) {
        // Odd values leave their bits in the upper half, to be folded down.
        found[i / 8] |= __hge2_mask(At(i), RoundedUp(limit)) & 0x20001U << 2 * (i % 8);
      } else if (At(i) >= limit) {
        found[0] |= 1U << i;
      }
    }
    if (!kPairs) return found[0];
    return __byte_perm(found[0], found[1], 0x5410) | __byte_perm(found[0], found[1], 0x7632);
  }

  // The values without a bit become -inf.
  TD_DEVICE void Keep(uint32_t bits) {
    TD_UNROLL
    for (int i = 0; i < kWords; ++i) {
      const int shift = 6 - i % 4 * 2;
      const uint32_t kept =
          kPairs ? SpreadTopBits(bits << (shift + 1), bits << shift, i / 4) : 0U - (bits >> i & 1);
      words_[i] = (words_[i] & kept) | (kImpossible & ~kept);
    }
  }

 private:
  using Bits = std::conditional_t<kPairs, uint16_t, uint32_t>;
  static constexpr bool kHalves = std::is_same_v<Word, __half2>;
  static constexpr int kWords = kStrandBytes / 4;
  static constexpr uint32_t kImpossible = !kPairs ? 0xFF800000 : kHalves ? 0xFC00FC00 : 0xFF80FF80;

  TD_DEVICE Word At(int i) const { return reinterpret_cast<const Word&>(words_[i]); }

  static TD_DEVICE Word RoundedUp(float limit) {
    if constexpr (kHalves) {
      return __half2half2(__float2half_ru(limit));
    } else {
      return __bfloat162bfloat162(__float2bfloat16_ru(limit));
    }
  }

  template <int kCount>
  static TD_DEVICE void LoadVectors(const uint4* from, uint32_t (&to)[kCount]) {
    TD_UNROLL
    for (int i = 0; i < kCount; i += 4) {
      const uint4 vector = LoadGlobal(from + i / 4);
      to[i] = vector.x, to[i + 1] = vector.y, to[i + 2] = vector.z, to[i + 3] = vector.w;
    }
  }

  // Loads the aligned vectors around the strand, and shifts it into place.
  TD_DEVICE void LoadSkewed(const char* aligned, int skew) {
    uint32_t around[kWords + 4];
    LoadVectors(reinterpret_cast<const uint4*>(aligned), around);
    TD_UNROLL
    for (int i = 0; i < kWords + 2; ++i) around[i] = skew & 8 ? around[i + 2] : around[i];
    TD_UNROLL
    for (int i = 0; i < kWords + 1; ++i) around[i] = skew & 4 ? around[i + 1] : around[i];
    TD_UNROLL
    for (int i = 0; i < kWords; ++i)
      words_[i] = kPairs ? __funnelshift_r(around[i], around[i + 1], 8 * skew) : around[i];
  }

  // At a row's ends, where a vector would reach outside it.
  TD_DEVICE void LoadOneByOne(const Bits* bits, int count) {
    const auto load = [&](int i) -> uint32_t {
      return i < count ? LoadGlobal(bits + i) : static_cast<Bits>(kImpossible);
    };
    TD_UNROLL
    for (int i = 0; i < kWords; ++i)
      words_[i] = kPairs ? load(2 * i) | load(2 * i + 1) << 16 : load(i);
  }

  uint32_t words_[kWords];
};

// Returns use(Word{}), for the dtype's Word.
template <typename Use>
TD_DEVICE auto WithWord(Dtype dtype, Use use) {
  if (__builtin_expect(dtype == Dtype::kBf16, true)) return use(__nv_bfloat162{});
  return dtype == Dtype::kF16 ? use(__half2{}) : use(float{});
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STEPS_STRAND_CUH_
