// Strands: a way through a row that suits a single pass, after which few places are read again.
//
// A cell is 16 neighbouring octets, and the team's blocks take cells in turn, which spreads a crowd
// of likely tokens over all of them. A strand is octets i and i + 8 of a cell, so eight lanes load
// whole cache lines, and each has values of one cell only. Only whole octets belong to strands. The
// row's few other tokens are its edges, which some threads of the first block hold one each.
#ifndef KERNELS_CUDA_ROW_STRANDS_CUH_
#define KERNELS_CUDA_ROW_STRANDS_CUH_

#include "kernels/cuda/row/scan.cuh"

namespace tokendraw::cuda {

inline constexpr int kCellStrands = 8;
inline constexpr int kCellOctets = 2 * kCellStrands;

// Which cells a block takes.
struct Cells {
  int rank;
  int size;
  int count;

  TD_DEVICE Cells(const Slice& slice, const Seat& seat)
      : rank(seat.rank),
        size(seat.size),
        count(((slice.vocab + slice.skew - 1) / unsigned{8 * kCellOctets} >> seat.halvings()) + 1) {
  }

  // From the block's numbering to the row's.
  TD_DEVICE int InRow(int cell) const { return rank + size * cell; }
  TD_DEVICE int FirstOctet(unsigned strand) const {
    return kCellOctets * InRow(strand / kCellStrands) + strand % kCellStrands;
  }
};

inline constexpr int kEdgeWarp = kWarps / 2;

// For the edge warp. Most lanes' lie past the row.
TD_DEVICE int EdgeId(const Slice& slice) {
  return LaneId() < slice.FirstId(slice.whole_begin) ? LaneId() : LaneId() + 8 * slice.whole_count;
}

// Without a Packed type, it serves any dtype and applies the controls.
template <typename Packed = void>
class Strands {
 public:
  static constexpr bool kPlain = !std::is_void_v<Packed>;

  // As loaded. `octet` is the index of the first.
  struct Strand {
    const Strands& strands;
    int octet;
    const Stored (&stored)[2];

    TD_DEVICE Octet Half(int half) const {
      return strands.Finish(octet + half * kCellStrands, stored[half]);
    }

    // NaN if the octet holds one.
    TD_DEVICE float MaxOf(int half) const {
      if constexpr (kPlain) {
        return StoredMax<Packed>(stored[half]);
      } else {
        return MaxOrNan(Half(half));
      }
    }
  };

  TD_DEVICE Strands(const Reader& reader, const Seat& seat)
      : slice_(reader.slice), adjustments_(reader.adjustments), cells_(reader.slice, seat) {
    if constexpr (kPlain) slice_.dtype = kDtypeOf<Packed>, slice_.steps = 0;
  }

  TD_DEVICE Reader reader() const { return {slice_, adjustments_}; }

  // For most threads, -inf.
  TD_DEVICE float OwnEdge() const {
    if (cells_.rank != 0 || WarpId() != kEdgeWarp || EdgeId(slice_) >= slice_.vocab)
      return -kInfinity;
    return reader().ValueAt(EdgeId(slice_));
  }

  // Calls visit(index, Strand) for each of the thread's strands, from the last. `meanwhile` runs
  // while the first are on their way, and has few registers. A light visitor leaves more for loads.
  template <bool kLight, typename Visit, typename Meanwhile = Nothing>
  TD_DEVICE void Stream(Visit visit, Meanwhile meanwhile = {}) const {
    constexpr int kAhead = !kPlain ? 1 : std::is_same_v<Packed, float> ? 2 : kLight ? 4 : 3;
    const int stride = kThreads / kCellStrands * kCellOctets * cells_.size;
    int step = (cells_.count - 1) / unsigned{kThreads / kCellStrands};
    int octet = cells_.FirstOctet(ThreadId()) + step * stride;
    Stored ring[kAhead][2];
    const auto fetch = [&](int slot, int first) {
      ring[slot][0] = Fetch(first);
      ring[slot][1] = Fetch(first + kCellStrands);
    };
#pragma unroll
    for (int slot = 0; slot < kAhead; ++slot) {
      if (slot > step) break;
      fetch(slot, octet - slot * stride);
    }
    meanwhile();
#pragma unroll 1
    while (true) {
#pragma unroll
      for (int slot = 0; slot < kAhead; ++slot, --step, octet -= stride) {
        visit(step * kThreads + ThreadId(), Strand{*this, octet, ring[slot]});
        if (step == 0) return;
        fetch(slot, octet - kAhead * stride);
      }
    }
  }

 private:
  TD_DEVICE Stored Fetch(int octet) const {
    const uint32_t nothing = slice_.dtype == Dtype::kF32    ? 0xFF800000
                             : slice_.dtype == Dtype::kBf16 ? 0xFF80FF80
                                                            : 0xFC00FC00;
    const uint4 none{nothing, nothing, nothing, nothing};
    Stored stored{none, none};
    if (slice_.Whole(octet)) {
      stored.low = LoadGlobal(slice_.Address(octet));
      if (slice_.dtype == Dtype::kF32) stored.high = LoadGlobal(slice_.Address(octet) + 1);
    }
    return stored;
  }

  TD_DEVICE Octet Finish(int index, const Stored& stored) const {
    Octet octet = slice_.Widen(stored);
    if (!kPlain && slice_.Whole(index)) reader().Adjust(slice_.FirstId(index), octet);
    return octet;
  }

  Slice slice_;
  const Adjustments& adjustments_;
  Cells cells_;
};

// Returns use(strands), compiled for the row's dtype if the row is plain.
template <bool kIsHot, typename Use>
TD_DEVICE auto WithStrands(const Reader& reader, const Seat& seat, Use use) {
  if constexpr (!kIsHot) {
    return use(Strands<>(reader, seat));
  } else {
    if constexpr (!kLean) {
      if (!reader.slice.plain()) return use(Strands<>(reader, seat));
    }
    if (reader.slice.dtype == Dtype::kBf16) return use(Strands<__nv_bfloat162>(reader, seat));
    if (reader.slice.dtype == Dtype::kF16) return use(Strands<__half2>(reader, seat));
    return use(Strands<float>(reader, seat));
  }
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_ROW_STRANDS_CUH_
