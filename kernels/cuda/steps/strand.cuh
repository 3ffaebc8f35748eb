// A thread's share of a group, in registers: four vectors of 16 bytes, which the group's lanes take
// in turn. This is how the scan and Collect read, at any alignment and in any dtype.
//
// The vectors are aligned even if the row is not. The first then starts with the end of the group
// before, and that is replaced by this group's end. So the members are all there, but rotated.
#ifndef KERNELS_CUDA_STEPS_STRAND_CUH_
#define KERNELS_CUDA_STEPS_STRAND_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>
#include <utility>

#include "kernels/contract/task.h"
#include "kernels/cuda/team/warp.cuh"

namespace tokendraw::cuda {
namespace {

inline constexpr int kStrandBytes = 64;

TD_DEVICE uint4 MaskWords(const View& mask, int group) {
  const uint32_t* words = mask.As<uint32_t>() + 4 * group;
  const auto load = [&](int i) { return i < mask.size - 4 * group ? LoadGlobal(words + i) : 0; };
  return {load(0), load(1), load(2), load(3)};
}

// A Word is a float, or a pair of 16-bit logits.
template <typename Word>
class Strand {
 public:
  static constexpr bool kPairs = !std::is_same_v<Word, float>;
  static constexpr int kSize = kPairs ? 32 : 16;
  static constexpr int kLanes = kGroup / kSize;  // that share a group

  // Past the vocabulary it holds -inf.
  TD_DEVICE Strand(const Row& row, int group)
      : place_(Opaque(threadIdx.x) % kLanes),
        skew_(Opaque(static_cast<uint32_t>(reinterpret_cast<uintptr_t>(row.data))) % 16 /
              sizeof(Bits)) {
    const Bits* aligned = static_cast<const Bits*>(row.data) + group * kGroup - skew_;
    const auto* vectors = reinterpret_cast<const uint4*>(aligned);
    const unsigned left = row.vocab - group * kGroup + skew_;
    if (__builtin_expect(left >= (skew_ == 0 ? kGroup : kGroup + kVector), true)) {
      Load([&](int i) { return LoadGlobal(vectors + i); });
      return;
    }
    // The row ends here, and nothing past it may be read.
    const int whole = left / kVector;
    const uint4 last = LoadPart(aligned + whole * kVector, left % kVector);
    Load([&](int i) {
      return i < whole ? LoadGlobal(vectors + i) : i == whole ? last : LoadPart(nullptr, 0);
    });
  }

  // Which member of the group value i is. Sets of values have bit i for it.
  TD_DEVICE int Member(unsigned i) const {
    return (i / kVector * 32 + place_ * kVector + i % kVector - skew_) % kGroup;
  }

  TD_DEVICE int FirstMember(uint32_t set) const {
    const uint32_t unwrapped = place_ == 0 ? set >> skew_ << skew_ : set;
    return Member(__ffs(unwrapped != 0 ? unwrapped : set) - 1);
  }

  // The set of values that the group's words of a mask allow.
  TD_DEVICE uint32_t Allowed(const uint4& mask) const {
    const uint32_t words[4] = {mask.x, mask.y, mask.z, mask.w};
    uint32_t set = 0;
    TD_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint32_t rotated = __funnelshift_l(words[(i + 3) % 4], words[i], skew_);
      set |= (rotated >> place_ * kVector & ((1 << kVector) - 1)) << i * kVector;
    }
    return set;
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

  // For a long `visit`, which would crowd the instruction cache if it were unrolled whole.
  template <typename Visit>
  TD_DEVICE void ForEach(Visit visit) {
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      TD_UNROLL
      for (int i = 0; i < kSize / 2; ++i) visit((*this)[i]);
      TD_UNROLL
      for (int i = 0; i < kWords / 2; ++i) std::swap(words_[i], words_[i + kWords / 2]);
    }
  }

  // NaN if it holds one.
  TD_DEVICE float Max() const {
    Word max[2] = {At(0), At(1)};
    TD_UNROLL
    for (int i = 2; i < kWords; ++i) max[i % 2] = Greater(max[i % 2], At(i));
    const Word both = Greater(max[0], max[1]);
    if constexpr (kPairs) {
      return MaxOrNan(__low2float(both), __high2float(both));
    } else {
      return both;
    }
  }

  TD_DEVICE bool HasSign() const {
    uint32_t any = 0;
    TD_UNROLL
    for (const uint32_t word : words_) any |= word;
    return (any & (kPairs ? 0x80008000 : 0x80000000)) != 0;
  }

  // The set of values that are at least `limit`.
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

  // The values outside the set become -inf.
  TD_DEVICE void Keep(uint32_t set) {
    TD_UNROLL
    for (int i = 0; i < kWords; ++i) {
      const int shift = 6 - i % 4 * 2;
      const uint32_t kept =
          kPairs ? SpreadTopBits(set << (shift + 1), set << shift, i / 4) : 0U - (set >> i & 1);
      words_[i] = (words_[i] & kept) | (kImpossible & ~kept);
    }
  }

 private:
  using Bits = std::conditional_t<kPairs, uint16_t, uint32_t>;
  static constexpr bool kHalves = std::is_same_v<Word, __half2>;
  static constexpr int kWords = kStrandBytes / 4;
  static constexpr int kVector = kSize / 4;
  static constexpr uint32_t kImpossible = !kPairs ? 0xFF800000 : kHalves ? 0xFC00FC00 : 0xFF80FF80;

  TD_DEVICE Word At(int i) const { return reinterpret_cast<const Word&>(words_[i]); }

  static TD_DEVICE Word Greater(Word a, Word b) {
    if constexpr (kPairs) {
      return __hmax2_nan(a, b);
    } else {
      return MaxOrNan(a, b);
    }
  }

  static TD_DEVICE Word RoundedUp(float limit) {
    if constexpr (kHalves) {
      return __half2half2(__float2half_ru(limit));
    } else {
      return __bfloat162bfloat162(__float2bfloat16_ru(limit));
    }
  }

  TD_DEVICE void Wrap(const uint4& end) {
    const uint32_t ends[4] = {end.x, end.y, end.z, end.w};
    TD_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint32_t foreign = __funnelshift_lc(~0U, 0, max(skew_ * 128 / kVector - 32 * i, 0));
      words_[i] = (ends[i] & foreign) | (words_[i] & ~foreign);
    }
  }

  template <typename Vector>
  TD_DEVICE void Load(Vector vector) {
    TD_UNROLL
    for (int i = 0; i < kWords; i += 4) {
      const uint4 own = vector(i / 4 * kLanes + place_);
      words_[i] = own.x, words_[i + 1] = own.y, words_[i + 2] = own.z, words_[i + 3] = own.w;
    }
    if (__builtin_expect(skew_ != 0 && place_ == 0, false)) Wrap(vector(4 * kLanes));
  }

  // A vector that has only `count` values.
  static TD_DEVICE uint4 LoadPart(const Bits* bits, int count) {
    constexpr int kWidth = 8 * sizeof(Bits);
    uint4 part{kImpossible, kImpossible, kImpossible, kImpossible};
#pragma unroll 1
    while (count-- > 0) {
      part = {__funnelshift_lc(uint32_t{LoadGlobal(bits + count)} << (32 - kWidth), part.x, kWidth),
              __funnelshift_lc(part.x, part.y, kWidth), __funnelshift_lc(part.y, part.z, kWidth),
              __funnelshift_lc(part.z, part.w, kWidth)};
    }
    return part;
  }

  int place_;  // which of the group's lanes this is
  int skew_;   // how many values lie between an aligned address and the group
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
