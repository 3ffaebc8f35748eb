// The quick way's one pass over the row, and the index that it leaves: a ceiling for each strand.
// Whatever is asked later is about a few great values, and a thread reads again only those of its
// strands that may hold one.
#ifndef KERNELS_CUDA_QUICK_INDEX_CUH_
#define KERNELS_CUDA_QUICK_INDEX_CUH_

#include "kernels/cuda/quick/controls.cuh"
#include "kernels/cuda/quick/rough_weights.cuh"

namespace tokendraw::cuda {

inline constexpr int kMaxCells = kMaxQuickSlice / (8 * kCellOctets);
inline constexpr int kMaxSteps = kMaxCells / kStepCells;
static_assert(kMaxSteps <= 32, "a set of steps is one word");
inline constexpr int kQuickGroups = 256;

struct IndexStorage {
  __nv_bfloat16 ceilings[kMaxSteps][kThreads];  // the maxima, rounded up; before that, the marks
  // The team's threads form groups, an equal share in each block. These are their maxima.
  alignas(16) Key groups[kQuickGroups];
  int collected;  // it only grows, which spares a barrier

  TD_DEVICE Key& OwnGroup(const Seat& seat) {
    const int each = kQuickGroups >> seat.halvings();
    return groups[seat.rank * each + (ThreadId() & (each - 1))];
  }

  // For any thread.
  TD_DEVICE void Raise(unsigned strand, float value) {
    auto* pair = reinterpret_cast<uint32_t*>(ceilings) + strand / 2;
    const int shift = strand % 2 * 16;
    const uint32_t raised = __bfloat16_as_ushort(__float2bfloat16_ru(value)) << shift;
    for (uint32_t seen = atomicOr(pair, 0); WidenBf16(seen >> shift) < value;)
      seen = atomicCAS(pair, seen, (seen & ~(0xFFFFU << shift)) | raised);
  }

  // A __syncthreads follows.
  TD_DEVICE void Clear(const Seat& seat) {
    if (ThreadId() < kQuickGroups >> seat.halvings()) OwnGroup(seat) = INT32_MIN;
    if (ThreadId() == 0) collected = 0;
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
      memcpy(own + 4 * i, &four, sizeof(four));
    }
  }

  // Of the lane's groups.
  TD_DEVICE Key Highest() const {
    Key highest = own[0];
#pragma unroll
    for (int i = 1; i < kPerLane; ++i) highest = max(highest, own[i]);
    return highest;
  }

  // NaN if the row holds one.
  TD_DEVICE float Max() const { return FromKey(WarpMax(Highest())); }
};

// A thread's own part of the index.
struct IndexState {
  float edge = -kInfinity;
  float max = -kInfinity;  // of its strands; with controls, +inf, since any thread may raise them
  int collected = 0;       // by the block, in earlier calls
};

// Row is a Strands.
template <typename Row>
struct Index {
  IndexStorage& storage;
  IndexState& own;
  const Row& row;

  // Adds the thread's values to `total`, if that is wanted. Complete follows.
  template <typename Total>
  TD_DEVICE void Build(const typename Row::Ahead& ahead, const Seat& seat, Total& total) const {
    if constexpr (Row::kPlain) {
      ScanPlain(ahead, total);
    } else {
      ScanUntouched(ahead, total);
      AddEdited(total);
      if (total.wanted()) total.Include(own.edge);
    }
    const float max = MaxOrNan(own.max, own.edge);
    if (!Row::kPlain) own.max = kInfinity;
    atomicMax(&storage.OwnGroup(seat), max != max ? INT32_MAX : ToKey(max));
  }

  // `meanwhile` runs while the peers' groups are on their way.
  template <typename Meanwhile>
  TD_DEVICE GroupMaxima Complete(const Team& team, Meanwhile meanwhile) const {
    __syncthreads();  // the block's groups are complete before they are read
    return GroupMaxima(team.Share(storage.groups, meanwhile));
  }

  // The set of the thread's steps whose strands may reach limit_of(cell), which is from `floor` up.
  template <typename LimitOf>
  TD_DEVICE uint32_t StepsFrom(float floor, LimitOf limit_of) const {
    uint32_t steps = 0;
    if (own.max < floor) return 0;
    const auto test = [&](int step) {
      const float ceiling = storage.ceilings[step][ThreadId()];
      steps += steps + (ceiling >= limit_of(CellAt(step)));
    };
    int step = row.last_step();
#pragma unroll 1
    for (; step >= 3; step -= 4) test(step), test(step - 1), test(step - 2), test(step - 3);
#pragma unroll 1
    for (; step >= 0; --step) test(step);
    return steps;
  }

  // Calls visit(step, strand) for a set of steps.
  template <typename Visit>
  TD_DEVICE void Revisit(uint32_t steps, Visit visit) const {
    // Only one of them waits for DRAM.
#pragma unroll 1
    for (uint32_t later = steps & (steps - 1); later != 0; later &= later - 1) {
      for (const int half : {0, kCellStrands}) {
        const int octet = row.OctetAt(__ffs(later) - 1) + half;
        if (row.reader().slice.Whole(octet)) Prefetch(row.reader().slice.Address(octet));
      }
    }
#pragma unroll 1
    for (; steps != 0; steps &= steps - 1) visit(__ffs(steps) - 1, row.Fetch(__ffs(steps) - 1));
  }

  // Calls put(place, id) for the tokens that reach limit_of(cell) and the edges from `floor` up,
  // while there is room. Returns the block's count, which is past `room` if any were left out. A
  // barrier must pass between two calls.
  template <typename LimitOf, typename Put>
  TD_DEVICE int Collect(float floor, LimitOf limit_of, int room, Put put) const {
    const Slice& slice = row.reader().slice;
    const auto take_places = [&](int count) {
      return atomicAdd(&storage.collected, count) - own.collected;
    };
    if (__builtin_expect(own.edge >= floor, false)) {
      if (const int place = take_places(1); place < room) put(place, EdgeId(slice));
    }
    Revisit(StepsFrom(floor, limit_of), [&](int step, const auto& strand) {
      uint32_t tokens = row.TokensFrom(strand, limit_of(CellAt(step)));
#pragma unroll 1
      for (int place = take_places(__popc(tokens)); tokens != 0 && place < room; ++place)
        put(place, slice.FirstId(strand.octet) + TakeToken(tokens));
    });
    __syncthreads();  // the tokens are complete before they are counted
    const int count = storage.collected - own.collected;
    own.collected += count;
    return count;
  }

 private:
  TD_DEVICE float Note(int step, float max) const {
    storage.ceilings[step][ThreadId()] = __float2bfloat16_ru(max);
    own.max = MaxOrNan(own.max, max);
    return max;
  }

  template <typename Total>
  TD_DEVICE void ScanPlain(const typename Row::Ahead& ahead, Total& total) const {
    const auto note = [&](int step, const auto& strand) { return Note(step, row.MaxOf(strand)); };
    if (!total.wanted()) return row.template Stream<Row::kNarrow>(ahead, note);
    row.Stream(ahead, [&](int step, const auto& strand) {
      total.MakeRoomFor(note(step, strand));
      total.Add(row.Half(strand, 0));
      total.Add(row.Half(strand, 1));
    });
    total.Include(own.edge);
  }

  TD_DEVICE void ScanUntouched(const typename Row::Ahead& ahead, RoughTotal& total) const {
    MarkUntouched(row, reinterpret_cast<uint8_t*>(storage.ceilings));
    __syncthreads();  // the marks are written before they are read
    row.Stream(ahead, [&](int step, const auto& strand) {
      const uint32_t marks = __bfloat16_as_ushort(storage.ceilings[step][ThreadId()]);
      const Octet first = row.Marked(strand, 0, marks);
      const Octet second = row.Marked(strand, 1, marks);
      const float max = Note(step, MaxOrNan(MaxOrNan(first), MaxOrNan(second)));
      if (!total.wanted()) return;
      total.MakeRoomFor(max);
      total.Add(first);
      total.Add(second);
    });
  }

  // An edited token counts for the group and the total of the thread that comes upon it.
  TD_DEVICE void AddEdited(RoughTotal& total) const {
    __syncthreads();  // the ceilings are written before any is raised
    ForEachEdited(row, [&](int strand, float value) {
      storage.Raise(strand, value);
      own.max = MaxOrNan(own.max, value);
      if (total.wanted()) total.Include(value);
    });
  }

  TD_DEVICE static int CellAt(int step) { return step * kStepCells + threadIdx.x / kCellStrands; }
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_INDEX_CUH_
