// Running sums in id order. A block's slice is cut into at most one segment a thread; after one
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
    const int begin = reader.begin();
    const int tiles = (reader.end() - begin) / 32;
    shift_ = tiles > kThreads ? 32 - __clz((tiles - 1) / kThreads) : 0;
    count_ = (tiles + (1 << shift_) - 1) >> shift_;
    const int in_segment = (1 << shift_) - 1;
    uint64_t* sums = shared.exposed.segments;
    uint64_t sum = 0;
    __syncthreads();
    reader.Walk<kHot>(
        [&](int step) {
          const int segment = (step >> shift_) * kWarps + WarpId();
          return begin + 32 * (segment << shift_ | (step & in_segment)) + LaneId();
        },
        [&](int index, int, Octet& octet) {
          sum += amount_of(octet);
          const int tile = (index - begin) >> 5;
          if ((tile & in_segment) != in_segment && tile != tiles - 1) return;
          sum = WarpSum(sum);
          if (LaneId() == 0) sums[tile >> shift_] = sum;
          sum = 0;
        });
    __syncthreads();
    const uint64_t own = ThreadId() < count_ ? sums[ThreadId()] : 0;
    const Prefix in_block = BlockPrefix(own);
    sums[ThreadId()] = in_block.before + own;
    block_sum_ = in_block.total;
    if (team.size == 1) __syncthreads();
    blocks_ = PrefixAt(team.rank, team.Share(Sum{block_sum_}).value);
  }

  TD_DEVICE uint64_t total() const { return blocks_.total; }
  TD_DEVICE int count() const { return count_; }
  // The running sum before a segment of this block; `count()` gives that after the last.
  TD_DEVICE uint64_t Before(int segment) const {
    return blocks_.before + (segment > 0 ? shared.exposed.segments[segment - 1] : 0);
  }

  // This block's segment in which the running sum first exceeds `target`, or -1. For one warp.
  TD_DEVICE int Locate(uint64_t target) const {
    if (target < blocks_.before || target - blocks_.before >= block_sum_) return -1;
    const auto exceeds = [&](int segment) { return Before(segment + 1) > target; };
    const int first = kWarps * FirstLaneWhere(exceeds(kWarps * LaneId() + kWarps - 1));
    return first + FirstLaneWhere(exceeds(first + LaneId() % kWarps));
  }

  // Has one warp call visit(first id, octet, running sum before the octet, its amount) through a
  // segment, until that returns false.
  template <typename AmountOf, typename Visit>
  TD_DEVICE void Retrace(const Reader& reader, int segment, AmountOf amount_of, Visit visit) const {
    uint64_t before = Before(segment);
    const int first = reader.begin() + 32 * (segment << shift_);
    const int end = min(first + (32 << shift_), reader.end());
    for (int index = first + LaneId(); index < end; index += 32) {
      Octet octet = reader.Read(index);
      const uint64_t amount = amount_of(octet);
      const uint64_t through = before + WarpRunningSum(amount);
      if (!visit(reader.FirstId(index), octet, through - amount, amount)) return;
      before = FromLane(through, 31);
    }
  }

 private:
  int shift_;  // a segment is 2^shift_ tiles
  int count_;
  uint64_t block_sum_;
  Prefix blocks_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_SEGMENTS_CUH_
