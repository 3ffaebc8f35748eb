// Running sums over a row in id order, without storing one for each token.
//
// A block's slice is cut into at most kSegments. One pass sums each segment; a warp then finds the
// segment in which the running sum passes a target, and reads only that one again.
#ifndef KERNELS_CUDA_ROW_SEGMENTS_CUH_
#define KERNELS_CUDA_ROW_SEGMENTS_CUH_

#include "kernels/cuda/row/reader.cuh"

namespace tokendraw::cuda {

inline constexpr int kSegments = 128;

struct SegmentStorage {
  uint64_t sums[kSegments];  // through each segment, within the block
};

class Segments {
 public:
  // Sums amount_of(octet) over the row.
  template <typename AmountOf>
  TD_DEVICE Segments(SegmentStorage& storage, const Team& team, const Reader& reader,
                     AmountOf amount_of)
      : sums_(storage.sums) {
    const int end = reader.slice.end;
    const unsigned tiles = static_cast<unsigned>(end - reader.slice.begin) / 32;
    tiles_each_ = max(CeilDiv<unsigned>(tiles, kSegments), 1U);
    count_ = tiles <= kSegments ? tiles : CeilDiv<unsigned>(tiles, tiles_each_);
    uint64_t sum = 0;
    int segment = WarpId();
    int to_fetch = tiles_each_;
    bool last_tile = false;
    __syncthreads();  // the storage's last user is done with it
    // A warp walks through one segment, and then jumps over those of the other warps.
    reader.Walk<kHot>(
        reader.slice.begin + 32 * tiles_each_ * WarpId() + LaneId(),
        [&](int index) {
          last_tile = --to_fetch == 0 || index + 32 >= end;
          if (!last_tile) return index + 32;
          to_fetch = tiles_each_;
          return index + 32 + 32 * (kWarps - 1) * tiles_each_;
        },
        [&](int, int, Octet& octet) {
          sum += amount_of(octet);
          if (!last_tile) return;
          sum = WarpSum(sum);
          if (LaneId() == 0) sums_[segment] = sum;
          segment += kWarps;
          sum = 0;
        });
    __syncthreads();  // every segment's sum is written before the first warp accumulates them
    blocks_ = team.Exchange([&] { return Accumulate(); },
                            [&](Sum of_block) { return PrefixAt(team.rank, of_block.value); });
  }

  TD_DEVICE uint64_t total() const { return blocks_.total; }
  TD_DEVICE int count() const { return count_; }
  // The running sum before a segment of this block; `count()` gives that after the last.
  TD_DEVICE uint64_t Before(int segment) const {
    return blocks_.before + (segment > 0 ? sums_[segment - 1] : 0);
  }

  // This block's segment in which the running sum first exceeds `target`, or -1. For one warp.
  TD_DEVICE int Locate(uint64_t target) const {
    if (target < blocks_.before || target >= Before(kSegments)) return -1;
    uint32_t passed = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      passed += sums_[32 * i + LaneId()] <= target - blocks_.before;
    return static_cast<int>(WarpSum(passed));
  }

  // Has one warp call visit(first id, octet, running sum before the octet, its amount) through a
  // segment, until that returns false. Returns the running sum that it reached.
  template <typename AmountOf, typename Visit>
  TD_DEVICE uint64_t Retrace(const Reader& reader, int segment, AmountOf amount_of,
                             Visit visit) const {
    uint64_t before = Before(segment);
    const int first = reader.slice.begin + 32 * tiles_each_ * segment;
    const int end = min(first + 32 * tiles_each_, reader.slice.end);
#pragma unroll 1
    for (int index = first + LaneId(); index < end; index += 32) {
      Octet octet = reader.Read(index);
      const uint64_t amount = amount_of(octet);
      const uint64_t through = before + WarpRunningSum(amount);
      if (!visit(reader.slice.FirstId(index), octet, through - amount, amount)) break;
      before = FromLane(through, 31);
    }
    return before;
  }

 private:
  static constexpr int kPerLane = kSegments / 32;

  // One warp turns the segments' sums into running sums, and returns the block's.
  TD_DEVICE Sum Accumulate() const {
    const int first = kPerLane * LaneId();
    uint64_t own[kPerLane];
    uint64_t running = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      own[i] = running += first + i < count_ ? sums_[first + i] : 0;
    const uint64_t through = WarpRunningSum(running);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) sums_[first + i] = through - running + own[i];
    return {FromLane(through, 31)};
  }

  uint64_t* sums_;
  int tiles_each_;
  int count_;
  Prefix blocks_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_ROW_SEGMENTS_CUH_
