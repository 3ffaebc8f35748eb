// Finds a cutoff in any row, when the head does not hold it.
//
// Each round, a histogram of counts proposes a narrow window, and an exact tally decides whether
// the cutoff is above, inside or below it. Only the tally decides, so a poor proposal costs a
// round and never changes the answer. One round is usual; after a few, the search halves the range
// of keys instead, which ends within their 32 bits.
#ifndef KERNELS_CUDA_SEARCH_CUH_
#define KERNELS_CUDA_SEARCH_CUH_

#include <cstdint>

#include "kernels/cuda/head.cuh"

namespace tokendraw::cuda {

inline constexpr int kGuidedRounds = 4;

struct KeyRange {
  Key low;
  Key high;

  TD_DEVICE uint32_t Span() const { return static_cast<uint32_t>(high) - low; }
};

// Bins by falling value: of equal width over `reach` below the top, the last taking the rest; or,
// with a reach of 0, by key.
class Binning {
 public:
  TD_DEVICE Binning(KeyRange range, float reach)
      : range_(range),
        top_(FromKey(range.high)),
        reach_(reach),
        inverse_reach_(1 / reach),
        shift_(BinShift(range.Span(), std::bit_width(unsigned{kBins}) - 1)) {}

  TD_DEVICE void Count(const Octet& octet) const {
    const float low = FromKey(range_.low);
    if (reach_ > 0) {
#pragma unroll
      for (const float value : octet.values) {
        const float share = __saturatef((top_ - value) * inverse_reach_);
        const uint32_t bin = __float_as_uint(fmaf(share, kBins - 1, 0x1p23F)) % kBins;
        atomicAdd(&shared.exposed.histogram.of_block[value >= low ? bin : kBins], 1);
      }
    } else {
#pragma unroll
      for (const float value : octet.values) {
        const uint32_t bin = Depths{range_.high}.Of(value) >> shift_;
        atomicAdd(&shared.exposed.histogram.of_block[value >= low && value <= top_ ? bin : kBins],
                  1);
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
  float top_;
  float reach_;
  float inverse_reach_;
  int shift_;
};

// This thread's bins, over the whole team. Each block sums a share of them for all.
TD_DEVICE uint4 CountBins(const Team& team, const Reader& reader, const Binning& binning) {
  static_assert(kBinsPerThread == 4);
  auto* of_block = reinterpret_cast<uint4*>(shared.exposed.histogram.of_block);
  auto* of_team = reinterpret_cast<uint4*>(shared.exposed.histogram.of_team);
  const int share = kThreads >> team.halvings();
  __syncthreads();
  of_block[ThreadId()] = {};
  if (ThreadId() < kThreads / 2) of_team[ThreadId()] = {};
  __syncthreads();
  reader.ForEachOwn<kHot>([&](int, int, const Octet& octet) { binning.Count(octet); });
  team.ExposeAll(of_block, kThreads);
  team.Sync();
  if (team.size == 1) return of_block[ThreadId()];

  const int peer = (ThreadId() << team.halvings()) / unsigned{kThreads};
  const int in_share = ThreadId() & (share - 1);
  const uint4 part = *team.At(peer, of_block + team.rank * share + in_share);
  atomicAdd(&of_team[in_share].x, part.x);
  atomicAdd(&of_team[in_share].y, part.y);
  atomicAdd(&of_team[in_share].z, part.z);
  atomicAdd(&of_team[in_share].w, part.w);
  team.ExposeAll(of_team, share);
  team.Sync();
  return *team.At(peer, of_team + in_share);
}

// The bins where the running amount seems to reach target_of(total), give or take a margin.
template <typename Measure, typename TargetOf>
TD_DEVICE KeyRange Propose(const Team& team, const Reader& reader, const Binning& binning,
                           Measure measure, TargetOf target_of, bool with_margin) {
  const uint4 packed = CountBins(team, reader, binning);
  const uint32_t counts[] = {packed.x, packed.y, packed.z, packed.w};
  uint64_t amounts[kBinsPerThread];
  uint64_t own = 0;
#pragma unroll
  for (int i = 0; i < kBinsPerThread; ++i) {
    const int bin = ThreadId() * kBinsPerThread + i;
    own += amounts[i] = counts[i] * (Measure::kExact ? 1 : measure(binning.Middle(bin)));
  }
  int2& bins = As<int2>(shared.broadcast);
  if (ThreadId() == 0) bins = {0, kBins - 1};
  const Prefix prefix = BlockPrefix(own);
  const uint64_t target = min(target_of(prefix.total), prefix.total);
  // A bin's middle misjudges a weight by up to half a percent.
  const uint64_t margin = with_margin ? min(target, prefix.total - target) / 256 : 0;
  uint64_t before = prefix.before;
#pragma unroll
  for (int i = 0; i < kBinsPerThread; ++i) {
    const auto holds = [&](uint64_t point) {
      return before < point && point <= before + amounts[i];
    };
    if (holds(target - margin)) bins.x = ThreadId() * kBinsPerThread + i;
    if (holds(target + margin)) bins.y = ThreadId() * kBinsPerThread + i;
    before += amounts[i];
  }
  __syncthreads();
  return binning.Window(bins.x, bins.y);
}

// The highest value that reaches limit_of(total) with those above it, counting from `floor` up;
// `floor` if there is none. It is likely within `reach` of `max`.
template <typename Measure, typename LimitOf>
TD_DEVICE float Search(const Team& team, const Reader& reader, float max, float floor, float reach,
                       Measure measure, LimitOf limit_of) {
  KeyRange range{ToKey(floor), ToKey(max)};
  uint64_t limit = 0;
  uint64_t above_range = 0;
  uint64_t through_range = 0;
  for (int round = 0; range.low < range.high; ++round) {
    KeyRange window{static_cast<Key>(range.high - range.Span() / 2), range.high};
    if (round < kGuidedRounds) {
      const auto target_of = [&](uint64_t estimate) -> uint64_t {
        if (round == 0) return limit_of(estimate);
        if (Measure::kExact) return limit - above_range;
        const float share = __fdividef(limit - above_range, through_range - above_range);
        return static_cast<uint64_t>(share * estimate) + 1;
      };
      window = Propose(team, reader, Binning(range, round == 0 ? reach : 0), measure, target_of,
                       round == 0 && !Measure::kExact);
    }
    const Tally tally =
        TallyWindow(team, reader, measure, floor, FromKey(window.low), FromKey(window.high));
    limit = limit_of(tally.total);
    if (tally.total < limit) return floor;
    if (round == 0) through_range = tally.total;

    const uint64_t through_window = tally.total - tally.below;
    if (tally.above >= limit) {
      range.low = window.high + 1;
      through_range = tally.above;
    } else if (through_window < limit) {
      range.high = window.low - 1;
      above_range = through_window;
    } else {
      range = {tally.inside_lowest, tally.inside_highest};
      above_range = tally.above;
      through_range = through_window;
      if (range.low < range.high && tally.inside_count <= kListCapacity) {
        return CutoffInList(MergeFound(team), FromKey(range.high), floor, range.Span(), measure,
                            [&](uint64_t) { return limit - above_range; });
      }
    }
  }
  return fmaxf(floor, fminf(FromKey(range.low), max));
}

// The k-th largest value, or `floor` if that is higher.
TD_DEVICE_APART float SearchByCount(const Team team, float max, float floor, int k) {
  const Reader& reader = *shared_reader;
  const float reach = reader.has(Reader::kProbabilities) ? 0 : 32;
  return Search(team, reader, max, floor, reach, ByCount(),
                [k](uint64_t) { return static_cast<uint64_t>(k); });
}

// Top-p's cutoff among the values from `floor` up.
TD_DEVICE float SearchByWeight(const Team& team, float floor, const Weigher& weigher) {
  const Reader& reader = *shared_reader;
  // 29 of the scale's 64 halvings; less than that rarely adds up to anything.
  const float reach = weigher.probabilities ? 0 : fminf(__fdividef(0.45F, weigher.scale), 1e30F);
  // Probabilities are binned by key, where those that weigh nothing would waste the bins.
  if (weigher.probabilities) floor = fmaxf(floor, weigher.max * 0x1p-41F);
  return Search(team, reader, weigher.max, floor, reach, ByWeight{weigher},
                [](uint64_t total) { return shared.plan.TopPLimit(total); });
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_SEARCH_CUH_
