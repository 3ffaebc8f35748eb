// Reads a block's slice of a row, eight values at a time, with the controls applied on the way.
//
// Octets follow the addresses, not the ids, so that loads are 16 bytes wide at any alignment.
// Whatever lies outside the row reads as -inf and is never touched. Later passes read the row
// again, from L2; since a caller may rewrite it meanwhile, no pass relies on an earlier one's
// counts to stay in bounds or to end.
#ifndef KERNELS_CUDA_READER_CUH_
#define KERNELS_CUDA_READER_CUH_

#include <cuda_fp16.h>

#include <cstdint>

#include "kernels/adjust.h"
#include "kernels/cuda/team.cuh"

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

  // Registers cannot be indexed, and conditionals here would become divergent branches.
  TD_DEVICE float At(int index) const {
    uint32_t bits[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) bits[i] = __float_as_uint(values[i]);
#pragma unroll
    for (int half = 4; half > 0; half /= 2) {
      const uint32_t bytes = index & half ? 0x7654 : 0x3210;
#pragma unroll
      for (int i = 0; i < half; ++i) bits[i] = __byte_perm(bits[i], bits[i + half], bytes);
    }
    return __uint_as_float(bits[0]);
  }

  TD_DEVICE void DropBelow(float floor) {
    if (floor == kLowest) return;
#pragma unroll
    for (float& value : values) value = value >= floor ? value : -kInfinity;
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

// An octet as stored. 16-bit elements fill only `low`.
struct Stored {
  uint4 low;
  uint4 high;
};

TD_DEVICE void Prefetch(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

class Reader {
 public:
  static constexpr int kProbabilities = 1;
  static constexpr int kControls = 2;  // those of shared.controls
  static constexpr int kDropFaults = 4;

  TD_DEVICE Reader(const Row& row, bool controls, const Team& team)
      : vocab_(row.vocab),
        dtype_(row.dtype),
        steps_((row.probabilities ? kProbabilities : 0) | (controls ? kControls : 0)) {
    const auto misalignment = static_cast<int>(reinterpret_cast<uintptr_t>(row.data) % 16);
    base_ = static_cast<const char*>(row.data) - misalignment;
    skew_ = misalignment >> (dtype_ == Dtype::kF32 ? 2 : 1);
    // Slices are whole tiles of 32 octets, so that the lanes of a warp stay together.
    const auto tiles = static_cast<int>(CeilDiv<unsigned>(vocab_ + skew_, 8 * 32));
    begin_ = 32 * (tiles * team.rank >> team.halvings());
    end_ = 32 * (tiles * (team.rank + 1) >> team.halvings());
    whole_begin_ = skew_ > 0;
    whole_count_ = max(((vocab_ + skew_) >> 3) - whole_begin_, 0);
  }

  TD_DEVICE int vocab() const { return vocab_; }
  TD_DEVICE Dtype dtype() const { return dtype_; }
  TD_DEVICE int begin() const { return begin_; }
  TD_DEVICE int end() const { return end_; }
  TD_DEVICE bool plain() const { return steps_ == 0; }
  TD_DEVICE bool has(int step) const { return steps_ & step; }
  TD_DEVICE void Toggle(int step) { steps_ ^= step; }

  TD_DEVICE int FirstId(int octet) const { return 8 * octet - skew_; }
  // The octets that the row covers whole.
  TD_DEVICE int whole_begin() const { return whole_begin_; }
  TD_DEVICE int whole_end() const { return whole_begin_ + whole_count_; }
  TD_DEVICE bool Whole(int octet) const {
    return static_cast<unsigned>(octet - whole_begin_) < static_cast<unsigned>(whole_count_);
  }
  TD_DEVICE const uint4* Address(int octet) const {
    return reinterpret_cast<const uint4*>(base_) + (dtype_ == Dtype::kF32 ? 2 * octet : octet);
  }

  TD_DEVICE Stored Fetch(int octet) const {
    const uint4* address = Address(octet);
    if (!Whole(octet)) return FetchEdge(address, FirstId(octet));
    Stored stored{};
    stored.low = __ldg(address);
    if (dtype_ == Dtype::kF32) stored.high = __ldg(address + 1);
    return stored;
  }

  TD_DEVICE Octet Read(int octet) const {
    Octet decoded = Widen(Fetch(octet));
    if (!plain()) Adjust(FirstId(octet), decoded);
    return decoded;
  }

  TD_DEVICE float ValueAt(int id) const {
    const Row row{base_ + skew_ * ElementBytes(dtype_), vocab_, dtype_, has(kProbabilities)};
    if (has(kControls)) return AdjustedValue(row, *shared.controls, id);
    return WithoutFaults(RawValue(row, id), row.probabilities);
  }

  // Calls visit(octet index, first id, values) for `first` and then for each next(), while those
  // are in the slice. A hot walk gets a lean loop for each dtype without controls.
  template <bool kIsHot, typename Next, typename Visit>
  TD_DEVICE void Walk(int first, Next next, Visit visit) const {
    Specialize<kIsHot>([&](const Reader& self) { self.WalkAsIs(first, next, visit); });
  }

  // Calls use(reader) with a copy whose constants the compiler can fold.
  template <bool kIsHot, typename Use>
  TD_DEVICE void Specialize(Use use) const {
    if (kIsHot && plain()) {
      if (dtype_ == Dtype::kBf16) return use(PlainAs(Dtype::kBf16));
      if (dtype_ == Dtype::kF16) return use(PlainAs(Dtype::kF16));
      return use(PlainAs(Dtype::kF32));
    }
    use(Reader(*this));
  }

  // The thread's own octets: neighbours go to different threads, which spreads a crowd of likely
  // tokens over many thread maxima.
  template <bool kIsHot, typename Visit>
  TD_DEVICE void ForEachOwn(Visit visit) const {
    Walk<kIsHot>(begin_ + ThreadId(), [](int octet) { return octet + kThreads; }, visit);
  }

  // The controls are read through two dependent loads an octet, so bring them close first.
  TD_DEVICE void PrefetchControls() const {
    const Controls& controls = *shared.controls;
    const int last = min(FirstId(end_), vocab_ - 1) / 32;
    for (int word = max(FirstId(begin_), 0) / 32 + 2 * ThreadId(); word <= last;
         word += 2 * kThreads) {
      if (word < controls.mask_words) Prefetch(controls.mask + word);
      if (!controls.words) continue;
      const ControlWord& control = controls.words[word];
      if (control.edited != 0) Prefetch(controls.edits + control.first_edit);
    }
  }

 private:
  TD_DEVICE Reader PlainAs(Dtype dtype) const {
    Reader copy = *this;
    copy.dtype_ = dtype;
    copy.steps_ = 0;
    return copy;
  }

  // Loads one octet ahead.
  template <typename Next, typename Visit>
  TD_DEVICE void WalkAsIs(int octet, Next next, Visit visit) const {
    if (octet >= end_) return;
    Stored stored = Fetch(octet);
#pragma unroll 1
    while (octet < end_) {
      const int current = octet;
      Octet decoded = Widen(stored);
      octet = next(octet);
      if (octet < end_) stored = Fetch(octet);
      if (!plain()) Adjust(FirstId(current), decoded);
      visit(current, FirstId(current), decoded);
    }
  }

  // An octet that the row does not cover whole. Elements are shifted in from the last, in a loop
  // that stays small, since every pass has a copy of it.
  TD_DEVICE Stored FetchEdge(const void* start, int first_id) const {
    const bool wide = dtype_ == Dtype::kF32;
    uint32_t nothing = wide ? 0xFF800000 : dtype_ == Dtype::kBf16 ? 0xFF80 : 0xFC00;
    if (has(kProbabilities)) nothing = 0;
    const int width = wide ? 32 : 16;
    uint32_t words[8] = {};
#pragma unroll 1
    for (int i = 7; i >= 0; --i) {
      uint32_t bits = nothing;
      if (first_id + i >= 0 && first_id + i < vocab_) {
        bits = wide ? __ldg(static_cast<const uint32_t*>(start) + i)
                    : __ldg(static_cast<const uint16_t*>(start) + i);
      }
#pragma unroll
      for (int j = 7; j > 0; --j) words[j] = __funnelshift_lc(words[j - 1], words[j], width);
      words[0] = __funnelshift_lc(0, words[0], width) | bits;
    }
    return {{words[0], words[1], words[2], words[3]}, {words[4], words[5], words[6], words[7]}};
  }

  TD_DEVICE Octet Widen(const Stored& stored) const {
    const uint32_t words[8] = {stored.low.x,  stored.low.y,  stored.low.z,  stored.low.w,
                               stored.high.x, stored.high.y, stored.high.z, stored.high.w};
    Octet octet;
    octet.probabilities = has(kProbabilities);
    if (dtype_ == Dtype::kBf16) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        octet.values[2 * i] = __uint_as_float(words[i] << 16);
        octet.values[2 * i + 1] = __uint_as_float(words[i] & 0xFFFF0000);
      }
    } else if (dtype_ == Dtype::kF16) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 pair = __half22float2(*reinterpret_cast<const __half2*>(&words[i]));
        octet.values[2 * i] = pair.x;
        octet.values[2 * i + 1] = pair.y;
      }
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) octet.values[i] = __uint_as_float(words[i]);
    }
    return octet;
  }

  TD_DEVICE void Adjust(int first_id, Octet& octet) const {
    if (has(kProbabilities)) {
#pragma unroll
      for (float& value : octet.values) value = FromProbability(value);
    }
    if (has(kDropFaults)) {
#pragma unroll
      for (float& value : octet.values) value = WithoutFaults(value, has(kProbabilities));
    }
    if (has(kControls) && first_id < vocab_) ApplyControls(first_id, octet);
  }

  TD_DEVICE void ApplyControls(int first_id, Octet& octet) const {
    const Controls& controls = *shared.controls;
    const auto word_at = [&](unsigned index) {
      ControlWord word{~0U, 0, 0};
      if (const ControlWord* at = controls.words) {
        word = {__ldg(&at[index].allowed), __ldg(&at[index].edited), __ldg(&at[index].first_edit)};
      }
      if (controls.mask)
        word.allowed &= index < controls.mask_words ? __ldg(controls.mask + index) : 0;
      return word;
    };
    const unsigned id = max(first_id, 0);
    const int bit = id % 32;
    const ControlWord word = word_at(id / 32);
    uint32_t allowed = word.allowed >> bit;
    uint32_t edited = word.edited >> bit;
    if (skew_ != 0) {
      if (bit > 24 && (id | 31) + 1 < vocab_) {
        const ControlWord next = word_at(id / 32 + 1);
        allowed |= next.allowed << (32 - bit);
        edited |= next.edited << (32 - bit);
      }
      allowed <<= id - first_id;
      edited <<= id - first_id;
    }
    edited &= 0xFF;

    for (uint32_t edit = EditIndex(word, bit); edited != 0; edited &= edited - 1, ++edit) {
      const int at = __ffs(edited) - 1;
      const float value = ApplyEdit(octet.At(at), controls.edits[edit], controls);
#pragma unroll
      for (int i = 0; i < 8; ++i) octet.values[i] = i == at ? value : octet.values[i];
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) octet.values[i] = allowed >> i & 1 ? octet.values[i] : -kInfinity;
  }

  const char* base_;
  int skew_;
  int vocab_;
  Dtype dtype_;
  int steps_;
  int begin_;
  int end_;
  int whole_begin_;
  int whole_count_;
};

inline constexpr bool kHot = true;
inline constexpr bool kCold = false;

// After the first pass the reader lives here, not in registers that the passes need.
__shared__ Uninitialized<Reader> shared_reader;

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_READER_CUH_
