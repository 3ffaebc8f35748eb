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
inline constexpr int kStepCells = kThreads / kCellStrands;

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

  // The other way, for an octet of the block's.
  TD_DEVICE bool Hold(unsigned octet) const { return (octet / kCellOctets & (size - 1)) == rank; }
  TD_DEVICE int StrandOf(unsigned octet) const {
    return (octet / kCellOctets >> Seat{rank, size}.halvings()) * kCellStrands +
           octet % kCellStrands;
  }
};

inline constexpr int kEdgeWarp = kWarps / 2;

// For the edge warp. Most lanes' lie past the row.
TD_DEVICE int EdgeId(const Slice& slice) {
  return LaneId() < slice.FirstId(slice.whole_begin) ? LaneId() : LaneId() + 8 * slice.whole_count;
}

// A set of a strand's tokens has bit i for token 2i, and bit 16 + i for token 2i + 1, as a packed
// comparison leaves them. This takes one out, and gives its id less that of the strand's first.
TD_DEVICE int TakeToken(uint32_t& tokens) {
  const int bit = 31 - __clz(tokens);
  tokens ^= 1U << bit;
  return bit % 4U * 2 + bit / 16U + (bit & 4) * 2 * kCellStrands;
}

// Without a Packed type it serves any dtype, and unless it is `kIsPlain` it applies the controls. A
// thread has one strand at each of its steps.
template <typename Packed = void, bool kIsPlain = !std::is_void_v<Packed>>
class Strands {
 public:
  static constexpr bool kPlain = kIsPlain;
  static constexpr bool kNarrow = !std::is_void_v<Packed> && !std::is_same_v<Packed, float>;

  // As loaded. `octet` is the index of the first.
  struct Strand {
    int octet;
    Stored stored[2];
  };

  // The strands that are on their way. More would cost the other phases their registers.
  struct Ahead {
    static constexpr int kCount = kNarrow ? 2 : 1;
    Strand strands[kCount];
  };

  TD_DEVICE Strands(const Reader& reader, const Seat& seat)
      : slice_(reader.slice), adjustments_(reader.adjustments), cells_(reader.slice, seat) {
    if constexpr (!std::is_void_v<Packed>) {
      slice_.dtype = kDtypeOf<Packed>;
      slice_.steps = kPlain ? 0 : Slice::kControls;
    }
  }

  TD_DEVICE Reader reader() const { return {slice_, adjustments_}; }
  TD_DEVICE const Cells& cells() const { return cells_; }
  TD_DEVICE int last_step() const { return (cells_.count - 1) / unsigned{kStepCells}; }
  TD_DEVICE int OctetAt(int step) const {
    return cells_.FirstOctet(ThreadId()) + step * kStepCells * kCellOctets * cells_.size;
  }

  TD_DEVICE Strand Fetch(int step) const {
    const int octet = OctetAt(step);
    const uint4* address = slice_.Address(octet);
    const int second = slice_.dtype == Dtype::kF32 ? 2 * kCellStrands : kCellStrands;
    return {octet,
            {FetchWhole(octet, address), FetchWhole(octet + kCellStrands, address + second)}};
  }

  TD_DEVICE Octet Half(const Strand& strand, int half) const {
    const int index = strand.octet + half * kCellStrands;
    Octet octet = slice_.Widen(strand.stored[half]);
    if (!kPlain && slice_.Whole(index)) reader().Adjust(slice_.FirstId(index), octet);
    return octet;
  }

  // Without the controls, and with -inf for each token that lacks its bit. `marks` has a byte for
  // each half.
  TD_DEVICE Octet Marked(const Strand& strand, int half, uint32_t marks) const {
    Octet octet = slice_.Widen(strand.stored[half]);
    octet.Map([&](int i, float value) { return marks >> (8 * half + i) & 1 ? value : -kInfinity; });
    return octet;
  }

  // For a plain row. NaN if the strand holds one.
  TD_DEVICE float MaxOf(const Strand& strand) const {
    return MaxOrNan(StoredMax<Packed>(strand.stored[0]), StoredMax<Packed>(strand.stored[1]));
  }

  // The set of its tokens from `limit` up, which is above -inf.
  TD_DEVICE uint32_t TokensFrom(const Strand& strand, float limit) const {
    uint32_t tokens = 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (kPlain && kNarrow) {
        const auto* pairs = reinterpret_cast<const Packed*>(&strand.stored[half].low);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          tokens |= __hge2_mask(pairs[i], RoundedUp(limit)) & 0x10001U << (4 * half + i);
      } else {
        tokens |= Half(strand, half).Sum([&](int i, float value) {
          return value >= limit ? 1U << (i % 2 * 16 + 4 * half + i / 2) : 0;
        });
      }
    }
    return tokens;
  }

  // For most threads, -inf.
  TD_DEVICE float OwnEdge(const Team& team) const {
    if ((team.rank != 0) | (team.warp != kEdgeWarp)) return -kInfinity;
    return EdgeId(slice_) < slice_.vocab ? reader().ValueAt(EdgeId(slice_)) : -kInfinity;
  }

  TD_DEVICE Ahead Start() const {
    Ahead ahead;
#pragma unroll
    for (int i = 0; i < Ahead::kCount; ++i) ahead.strands[i] = Fetch(last_step() - i);
    return ahead;
  }

  // Calls visit(step, strand) for each of the thread's strands, from the last. A light visitor
  // leaves registers for `kMore` of them on their way.
  template <int kMore = 0, typename Visit>
  TD_DEVICE void Stream(const Ahead& ahead, Visit visit) const {
    constexpr int kCount = Ahead::kCount + kMore;
    Strand ring[kCount];
    int step = last_step();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < Ahead::kCount) {
        ring[i] = ahead.strands[i];
      } else if (step >= Ahead::kCount) {
        ring[i] = Fetch(step - i);
      }
    }
#pragma unroll 1
    while (true) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        visit(step, ring[i]);
        if (step == 0) return;
        ring[i] = Fetch(step-- - kCount);
      }
    }
  }

 private:
  TD_DEVICE static auto RoundedUp(float limit) {
    if constexpr (std::is_same_v<Packed, __half2>) {
      return __half2half2(__float2half_ru(limit));
    } else {
      return __bfloat162bfloat162(__float2bfloat16_ru(limit));
    }
  }

  TD_DEVICE Stored FetchWhole(int octet, const uint4* address) const {
    const uint32_t nothing = slice_.dtype == Dtype::kF32    ? 0xFF800000
                             : slice_.dtype == Dtype::kBf16 ? 0xFF80FF80
                                                            : 0xFC00FC00;
    const uint4 none{nothing, nothing, nothing, nothing};
    Stored stored{none, none};
    if (slice_.Whole(octet)) {
      stored.low = LoadGlobal(address);
      if (slice_.dtype == Dtype::kF32) stored.high = LoadGlobal(address + 1);
    }
    return stored;
  }

  Slice slice_;
  const Adjustments& adjustments_;
  Cells cells_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_ROW_STRANDS_CUH_
