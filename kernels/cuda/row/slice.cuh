// A slice: the part of a row that one block of the team reads, and how its octets are loaded.
//
// Octets follow the addresses, not the ids, so that loads are 16 bytes wide at any alignment. A row
// that starts `skew` elements into an octet has its token 0 there. Whatever lies outside the row
// reads as -inf and is never touched.
#ifndef KERNELS_CUDA_ROW_SLICE_CUH_
#define KERNELS_CUDA_ROW_SLICE_CUH_

#include <cuda_fp16.h>

#include "kernels/cuda/collectives/launch_order.cuh"
#include "kernels/cuda/collectives/team.cuh"
#include "kernels/cuda/row/octet.cuh"

namespace tokendraw::cuda {

// What a warp reads at once. Slices are whole tiles, so that its lanes stay together.
inline constexpr int kTileOctets = 32;

// An octet as stored. 16-bit elements fill only `low`.
struct Stored {
  uint4 low;
  uint4 high;
};

struct Slice {
  // Bits of `steps`: what happens to a value between its load and its use.
  static constexpr int kProbabilities = 1;
  static constexpr int kControls = 2;
  static constexpr int kDropFaults = 4;
  static constexpr int kCeiling = 8;

  const char* base;  // of octet 0
  int skew;
  int vocab;
  Dtype dtype;
  int steps;
  int begin;  // the block's octets
  int end;
  int whole_begin;  // the octets that the row covers whole
  int whole_count;
  float ceiling = kInfinity;  // a filter has dropped the values above it

  TD_DEVICE Slice(const Row& row, const Seat& seat)
      : vocab(row.vocab), dtype(row.dtype), steps(row.probabilities ? kProbabilities : 0) {
    const auto misalignment = static_cast<int>(reinterpret_cast<uintptr_t>(row.data) % 16);
    base = static_cast<const char*>(row.data) - misalignment;
    skew = misalignment >> (dtype == Dtype::kF32 ? 2 : 1);
    whole_begin = skew > 0;
    whole_count = max(((vocab + skew) >> 3) - whole_begin, 0);
    Share(seat);
  }

  TD_DEVICE void Share(const Seat& seat) {
    const auto tiles = static_cast<int>(CeilDiv<unsigned>(vocab + skew, 8 * kTileOctets));
    begin = kTileOctets * (tiles * seat.rank >> seat.halvings());
    end = kTileOctets * (tiles * (seat.rank + 1) >> seat.halvings());
  }

  TD_DEVICE bool plain() const { return kLean || steps == 0; }
  TD_DEVICE bool has(int step) const { return !kLean && steps & step; }
  TD_DEVICE int FirstId(int octet) const { return 8 * octet - skew; }
  TD_DEVICE bool Whole(int octet) const {
    return static_cast<unsigned>(octet - whole_begin) < static_cast<unsigned>(whole_count);
  }
  TD_DEVICE const uint4* Address(int octet) const {
    return reinterpret_cast<const uint4*>(base) + (dtype == Dtype::kF32 ? 2 * octet : octet);
  }

  TD_DEVICE float ElementAt(int id) const {
    if (dtype == Dtype::kF32) return LoadGlobal(reinterpret_cast<const float*>(base) + skew + id);
    const uint16_t bits = LoadGlobal(reinterpret_cast<const uint16_t*>(base) + skew + id);
    return dtype == Dtype::kBf16 ? WidenBf16(bits) : __half2float(__ushort_as_half(bits));
  }

  TD_DEVICE Stored Fetch(int octet) const {
    const uint4* address = Address(octet);
    if (!Whole(octet)) return FetchEdge(address, FirstId(octet));
    Stored stored{LoadGlobal(address)};
    if (dtype == Dtype::kF32) stored.high = LoadGlobal(address + 1);
    return stored;
  }

  // An octet that the row does not cover whole. Elements are shifted in from the last, in a loop
  // that stays small, since every pass has a copy of it.
  TD_DEVICE Stored FetchEdge(const void* start, int first_id) const {
    const bool wide = dtype == Dtype::kF32;
    uint32_t nothing = wide ? 0xFF800000 : dtype == Dtype::kBf16 ? 0xFF80 : 0xFC00;
    if (has(kProbabilities)) nothing = 0;
    const int width = wide ? 32 : 16;
    uint32_t words[8] = {};
#pragma unroll 1
    for (int i = 7; i >= 0; --i) {
      uint32_t bits = nothing;
      if (first_id + i >= 0 && first_id + i < vocab) {
        bits = wide ? LoadGlobal(static_cast<const uint32_t*>(start) + i)
                    : LoadGlobal(static_cast<const uint16_t*>(start) + i);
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
    Octet octet{{}, has(kProbabilities)};
    if (dtype == Dtype::kBf16) {
      octet.Map([wide = OctetOfBf16(stored.low)](int i, float) { return wide.values[i]; });
    } else if (dtype == Dtype::kF16) {
      octet.Map([&](int i, float) {
        const auto& pair = reinterpret_cast<const __half2&>(words[i / 2]);
        return i % 2 ? __high2float(pair) : __low2float(pair);
      });
    } else {
      octet.Map([&](int i, float) { return __uint_as_float(words[i]); });
    }
    return octet;
  }
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_ROW_SLICE_CUH_
