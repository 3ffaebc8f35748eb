// The quick way's one pass over the row, and the index that it leaves: a ceiling for each strand.
// Whatever is asked later is about a few great values, and reads only the strands that may hold
// one.
#ifndef KERNELS_CUDA_QUICK_INDEX_CUH_
#define KERNELS_CUDA_QUICK_INDEX_CUH_

#include "kernels/cuda/quick/rough_weights.cuh"
#include "kernels/cuda/row/strands.cuh"

namespace tokendraw::cuda {

inline constexpr int kMaxCells = kMaxQuickSlice / (8 * kCellOctets);
inline constexpr int kMaxQueuedStrands = 1024;
inline constexpr int kQuickGroups = 256;

struct IndexStorage {
  alignas(16) __nv_bfloat16 ceilings[kMaxCells * kCellStrands];  // the maxima, rounded up
  // The team's threads form groups, an equal share in each block. These are their maxima.
  alignas(16) Key groups[kQuickGroups];
  uint16_t queue[kMaxQueuedStrands];
  int queued;  // it only grows, which spares a barrier

  TD_DEVICE Key& OwnGroup(const Seat& seat) {
    const int each = kQuickGroups >> seat.halvings();
    return groups[seat.rank * each + (ThreadId() & (each - 1))];
  }

  // A __syncthreads follows.
  TD_DEVICE void Clear(const Seat& seat) {
    if (ThreadId() < kQuickGroups >> seat.halvings()) OwnGroup(seat) = INT32_MIN;
    if (ThreadId() == 0) queued = 0;
  }
};

// The maxima of all groups, spread over each warp.
struct GroupMaxima {
  static constexpr int kPerLane = kQuickGroups / 32;

  const Key* all;
  Key own[kPerLane];

  TD_DEVICE explicit GroupMaxima(const Key* groups) : all(groups) {
#pragma unroll
    for (int i = 0; i < kPerLane / 4; ++i) {
      const int4 four = reinterpret_cast<const int4*>(groups)[32 * i + LaneId()];
      own[4 * i] = four.x, own[4 * i + 1] = four.y, own[4 * i + 2] = four.z,
              own[4 * i + 3] = four.w;
    }
  }

  // NaN if the row holds one.
  TD_DEVICE float Max() const {
    Key highest = own[0];
#pragma unroll
    for (int i = 1; i < kPerLane; ++i) highest = max(highest, own[i]);
    return FromKey(WarpMax(highest));
  }
};

// A thread's own part of it.
struct IndexState {
  float edge = -kInfinity;
  int dequeued = 0;
};

class Index {
 public:
  TD_DEVICE Index(IndexStorage& storage, IndexState& state, const Reader& reader, const Seat& seat)
      : storage_(storage), state_(state), reader_(reader), cells_(reader.slice, seat) {}

  TD_DEVICE const Cells& cells() const { return cells_; }
  TD_DEVICE float edge() const { return state_.edge; }

  // Adds the thread's values to `total`, if that is wanted. Complete follows.
  template <typename Row>
  TD_DEVICE void Build(const Row& row, const Seat& seat, RoughTotal& total) {
    float own_max = -kInfinity;
    const auto note = [&](int index, const auto& strand) {
      const float max = MaxOrNan(strand.MaxOf(0), strand.MaxOf(1));
      storage_.ceilings[index] = __float2bfloat16_ru(max);
      own_max = MaxOrNan(own_max, max);
      return max;
    };
    const auto note_and_weigh = [&](int index, const auto& strand) {
      total.MakeRoomFor(note(index, strand));
      total.Add(strand.Half(0));
      total.Add(strand.Half(1));
    };
    const auto read_edge = [&] { state_.edge = row.OwnEdge(); };
    if (total.wanted()) {
      row.template Stream<false>(note_and_weigh, read_edge);
    } else {
      row.template Stream<true>(note, read_edge);
    }
    own_max = MaxOrNan(own_max, state_.edge);
    if (total.wanted() && state_.edge > -kInfinity) {
      total.MakeRoomFor(state_.edge);
      total.Add(state_.edge);
    }
    atomicMax(&storage_.OwnGroup(seat), own_max != own_max ? INT32_MAX : ToKey(own_max));
  }

  TD_DEVICE GroupMaxima Complete(const Team& team) const {
    __syncthreads();  // the ceilings and the block's groups are complete before they are read
    return GroupMaxima(team.Share(storage_.groups));
  }

  // Has the block call visit(first id, octet, a bit for each value wanted) for the values that
  // reach limit_of(cell), and for the edges from `floor` up. Returns false, with the strands not
  // read, if they are too many. A barrier must pass between two calls.
  template <typename LimitOf, typename Visit>
  TD_DEVICE bool Revisit(float floor, LimitOf limit_of, Visit visit) {
    if (state_.edge >= floor) visit(EdgeId(reader_.slice), Octet{{state_.edge}}, 1U);
#pragma unroll 1
    for (int cell = ThreadId(); cell < cells_.count; cell += kThreads) {
      const uint4 ceilings = reinterpret_cast<const uint4*>(storage_.ceilings)[cell];
      const float limit = limit_of(cell);
      if (PackedMax<__nv_bfloat162>(ceilings) < limit) continue;
      uint32_t wanted = OctetOfBf16(ceilings).From(limit);
      int slot = atomicAdd(&storage_.queued, __popc(wanted)) - state_.dequeued;
      for (; wanted != 0 && slot < kMaxQueuedStrands; wanted &= wanted - 1)
        storage_.queue[slot++] = cell * kCellStrands + __ffs(wanted) - 1;
    }
    __syncthreads();  // the queue is complete before it is worked off
    const int queued = storage_.queued - state_.dequeued;
    state_.dequeued += queued;
    if (queued > kMaxQueuedStrands) return false;
#pragma unroll 1
    for (unsigned i = ThreadId(); i < 2 * queued; i += kThreads) {
      const unsigned strand = storage_.queue[i / 2];
      const int index = cells_.FirstOctet(strand) + i % 2 * kCellStrands;
      if (!reader_.slice.Whole(index)) continue;
      const Octet octet = reader_.Read(index);
      const uint32_t wanted = octet.From(limit_of(strand / kCellStrands));
      if (wanted != 0) visit(reader_.slice.FirstId(index), octet, wanted);
    }
    return true;
  }

 private:
  IndexStorage& storage_;
  IndexState& state_;
  const Reader reader_;
  const Cells cells_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_INDEX_CUH_
