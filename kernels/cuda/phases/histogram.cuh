// The guessing half of a search: a histogram of the row proposes the narrow window of values in
// which a limit is reached. It counts tokens only, and takes a bin's weight from its middle.
#ifndef KERNELS_CUDA_PHASES_HISTOGRAM_CUH_
#define KERNELS_CUDA_PHASES_HISTOGRAM_CUH_

#include "kernels/cuda/phases/measures.cuh"

namespace tokendraw::cuda {

inline constexpr int kBinsPerThread = 4;
inline constexpr int kBins = kThreads * kBinsPerThread;

struct HistogramStorage {
  uint4 of_block[kThreads + 1];  // bin kBins takes what is out of range, to spare a branch
  uint4 of_team[kThreads / 2];   // this block's share of the bins, summed over the team
};

struct KeyRange {
  Key low;
  Key high;

  TD_DEVICE uint32_t Span() const { return static_cast<uint32_t>(high) - low; }
};

// Bins by falling value: of equal width over `reach` below the top, the last taking the rest; or,
// with a reach of 0, by key.
class Binning {
 public:
  TD_DEVICE Binning(KeyRange range, float reach) : range_(range), reach_(reach) {}

  TD_DEVICE void Count(const Octet& octet, uint32_t* bins) const {
    const float low = FromKey(range_.low);
    if (reach_ > 0) {
#pragma unroll
      for (const float value : octet.values) {
        const float share = __saturatef((top_ - value) * inverse_reach_);
        const uint32_t bin = __float_as_uint(fmaf(share, kBins - 1, 0x1p23F)) % kBins;
        atomicAdd(&bins[value >= low ? bin : kBins], 1);
      }
    } else {
#pragma unroll
      for (const float value : octet.values) {
        const uint32_t bin = Depths{range_.high}.Of(value) >> shift_;
        atomicAdd(&bins[value >= low && value <= top_ ? bin : kBins], 1);
      }
    }
  }

  TD_DEVICE float Middle(int bin) const {
    if (reach_ > 0) return top_ - Distance(bin);
    return FromKey(KeyAt((uint64_t{1} * bin << shift_) + (1U << shift_) / 2));
  }

  TD_DEVICE KeyRange Window(int first, int last) const {
    if (reach_ == 0) {
      return {KeyAt(((last + uint64_t{1}) << shift_) - 1), KeyAt(uint64_t{1} * first << shift_)};
    }
    const auto clamped = [&](float value) {
      return min(max(ToKey(value), range_.low), range_.high);
    };
    return {last == kBins - 1 ? range_.low : clamped(top_ - Distance(last + 0.51F)),
            clamped(top_ - Distance(first - 0.51F))};
  }

 private:
  TD_DEVICE float Distance(float bins) const { return bins * (1.0F / (kBins - 1)) * reach_; }
  TD_DEVICE Key KeyAt(uint64_t depth) const {
    return depth > range_.Span() ? range_.low : static_cast<Key>(range_.high - depth);
  }

  KeyRange range_;
  float reach_;
  float top_ = FromKey(range_.high);
  float inverse_reach_ = 1 / reach_;
  int shift_ = BinShift<kBins>(range_.Span());
};

// This thread's bins, over the whole team. Each block sums a share of them for all.
TD_DEVICE uint4 CountBins(HistogramStorage& storage, const Team& team, const Reader& reader,
                          const Binning& binning) {
  const int share = kThreads >> team.halvings();
  __syncthreads();  // the storage's last user is done with it
  storage.of_block[ThreadId()] = {};
  if (ThreadId() < kThreads / 2) storage.of_team[ThreadId()] = {};
  __syncthreads();  // the bins are clear before anything is counted
  reader.ForEachOwn<kHot>(
      [&](int, int, const Octet& octet) { binning.Count(octet, &storage.of_block->x); });
  team.ExposeAll(storage.of_block, [] { return kThreads; });
  team.Sync();  // every block has counted before any reads the counts
  if (team.size == 1) return storage.of_block[ThreadId()];

  const int peer = (ThreadId() << team.halvings()) / unsigned{kThreads};
  uint4& sum = storage.of_team[ThreadId() & (share - 1)];
  const uint4 part =
      *team.At(peer, &storage.of_block[team.rank * share + (ThreadId() & (share - 1))]);
  atomicAdd(&sum.x, part.x);
  atomicAdd(&sum.y, part.y);
  atomicAdd(&sum.z, part.z);
  atomicAdd(&sum.w, part.w);
  team.ExposeAll(storage.of_team, [&] { return share; });
  team.Sync();  // every share is summed before any block reads it
  return *team.At(peer, &sum);
}

// The bins where the running amount seems to reach target_of(total), give or take a margin.
template <typename Measure, typename TargetOf>
TD_DEVICE KeyRange Propose(HistogramStorage& storage, const Team& team, const Reader& reader,
                           const Binning& binning, Measure measure, TargetOf target_of,
                           bool with_margin) {
  const uint4 packed = CountBins(storage, team, reader, binning);
  const uint32_t counts[kBinsPerThread] = {packed.x, packed.y, packed.z, packed.w};
  const int first = ThreadId() * kBinsPerThread;
  uint64_t amounts[kBinsPerThread];
  uint64_t own = 0;
#pragma unroll
  for (int i = 0; i < kBinsPerThread; ++i) {
    own += amounts[i] = counts[i] * (Measure::kExact ? 1 : measure(binning.Middle(first + i)));
  }
  int2& bins = team.block().broadcast.As<int2>();
  if (ThreadId() == 0) bins = {0, kBins - 1};
  const Prefix prefix = team.block().PrefixOf(own);
  const uint64_t target = min(target_of(prefix.total), prefix.total);
  // A bin's middle misjudges a weight by up to half a percent.
  const uint64_t margin = with_margin ? min(target, prefix.total - target) / 256 : 0;
  uint64_t before = prefix.before;
#pragma unroll
  for (int i = 0; i < kBinsPerThread; ++i) {
    const auto holds = [&](uint64_t at) { return before < at && at <= before + amounts[i]; };
    if (holds(target - margin)) bins.x = first + i;
    if (holds(target + margin)) bins.y = first + i;
    before += amounts[i];
  }
  __syncthreads();  // the threads that hold the two ends have said so
  return binning.Window(bins.x, bins.y);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_HISTOGRAM_CUH_
