// Running sums in id order. A block's slice is cut into at most kSegments; after one
// pass has summed each, a warp can find its way to any token by reading a single segment.
#ifndef KERNELS_CUDA_SEGMENTS_CUH_
#define KERNELS_CUDA_SEGMENTS_CUH_

#include <cstdint>

#include "kernels/cuda/reader.cuh"

namespace tokendraw::cuda {

class Segments {
 public:
  // Sums amount_of(octet) over the row.
  template <typename AmountOf>
  TD_DEVICE Segments(const Team& team, const Reader& reader, AmountOf amount_of) {
    const int end = reader.end();
    const unsigned tiles = static_cast<unsigned>(end - reader.begin()) / 32;
    tiles_each_ = max(CeilDiv<unsigned>(tiles, kSegments), 1U);
    count_ = tiles <= kSegments ? tiles : CeilDiv<unsigned>(tiles, tiles_each_);
    uint64_t* sums = shared.exposed.segments;
    uint64_t sum = 0;
    int segment = WarpId();
    int to_fetch = tiles_each_;
    bool last_tile = false;
    __syncthreads();
    reader.Walk<kHot>(
        reader.begin() + 32 * tiles_each_ * WarpId() + LaneId(),
        [&](int octet) {
          last_tile = --to_fetch == 0 || octet + 32 >= end;
          if (!last_tile) return octet + 32;
          to_fetch = tiles_each_;
          return octet + 32 + 32 * (kWarps - 1) * tiles_each_;
        },
        [&](int, int, Octet& octet) {
          sum += amount_of(octet);
          if (!last_tile) return;
          sum = WarpSum(sum);
          if (LaneId() == 0) sums[segment] = sum;
          segment += kWarps;
          sum = 0;
        });
    __syncthreads();
    const auto accumulate = [&] {
      uint64_t own[kPerLane];
      uint64_t running = 0;
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        own[i] = running += kPerLane * LaneId() + i < count_ ? sums[kPerLane * LaneId() + i] : 0;
      }
      const uint64_t through = WarpRunningSum(running);
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) sums[kPerLane * LaneId() + i] = through - running + own[i];
      return Sum{FromLane(through, 31)};
    };
    blocks_ = team.Exchange(accumulate,
                            [&](Sum of_block) { return PrefixAt(team.rank, of_block.value); });
  }

  TD_DEVICE uint64_t total() const { return blocks_.total; }
  TD_DEVICE int count() const { return count_; }
  // The running sum before a segment of this block; `count()` gives that after the last.
  TD_DEVICE uint64_t Before(int segment) const {
    return blocks_.before + (segment > 0 ? shared.exposed.segments[segment - 1] : 0);
  }

  // This block's segment in which the running sum first exceeds `target`, or -1. For one warp.
  TD_DEVICE int Locate(uint64_t target) const {
    if (target < blocks_.before || target >= Before(kSegments)) return -1;
    uint32_t passed = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      passed += shared.exposed.segments[32 * i + LaneId()] <= target - blocks_.before;
    }
    return static_cast<int>(WarpSum(passed));
  }

  // Has one warp call visit(first id, octet, running sum before the octet, its amount) through a
  // segment, until that returns false. Returns the running sum that it reached.
  template <typename AmountOf, typename Visit>
  TD_DEVICE uint64_t Retrace(const Reader& reader, int segment, AmountOf amount_of,
                             Visit visit) const {
    uint64_t before = Before(segment);
    const int first = reader.begin() + 32 * tiles_each_ * segment;
    const int end = min(first + 32 * tiles_each_, reader.end());
#pragma unroll 1
    for (int index = first + LaneId(); index < end; index += 32) {
      Octet octet = reader.Read(index);
      const uint64_t amount = amount_of(octet);
      const uint64_t through = before + WarpRunningSum(amount);
      if (!visit(reader.FirstId(index), octet, through - amount, amount)) break;
      before = FromLane(through, 31);
    }
    return before;
  }

 private:
  static constexpr int kPerLane = kSegments / 32;

  int tiles_each_;
  int count_;
  Prefix blocks_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_SEGMENTS_CUH_
