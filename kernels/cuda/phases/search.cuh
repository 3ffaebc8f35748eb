// Phase 3 the long way: finds a cutoff in any row, when the head does not hold it.
//
// Each round, a histogram proposes a narrow window, and an exact tally decides whether the cutoff
// is above, inside or below it. Only the tally decides, so a poor proposal costs a round and never
// changes the answer. One round is usual; after a few, the search halves the range of keys instead,
// which ends within their 32 bits.
#ifndef KERNELS_CUDA_PHASES_SEARCH_CUH_
#define KERNELS_CUDA_PHASES_SEARCH_CUH_

#include "kernels/contract/plan.h"
#include "kernels/cuda/phases/histogram.cuh"

namespace tokendraw::cuda {

inline constexpr int kGuidedRounds = 4;

// The histogram and the list are never needed at once, and may share their memory.
struct SearchStorage {
  HistogramStorage& histogram;
  SelectStorage& bins;
  FoundStorage& found;
  CandidateList& list;
};

struct Tally {
  uint64_t total = 0;
  uint64_t above = 0;
  uint64_t below = 0;
  uint32_t inside_count = 0;
  Key inside_lowest = INT32_MAX;
  Key inside_highest = INT32_MIN;

  TD_DEVICE Tally OverWarp() const {
    return {WarpSum(total),        WarpSum(above),         WarpSum(below),
            WarpSum(inside_count), WarpMin(inside_lowest), WarpMax(inside_highest)};
  }
};

// Measures the values from `floor` up against a window, and exposes those in [low, high].
template <typename Measure>
TD_DEVICE Tally TallyWindow(FoundStorage& found, const Team& team, const Reader& reader,
                            Measure measure, float floor, float low, float high) {
  typename Measure::Amount total = 0, above = 0, below = 0;
  uint32_t inside_count = 0;
  float lowest = kInfinity;
  float highest = -kInfinity;
  const auto note = [&](float value) {
    lowest = fminf(lowest, value);
    highest = fmaxf(highest, value);
  };
  Collector collector{found};
  reader.ForEachOwn<kHot>([&](int, int first_id, Octet& octet) {
    octet.DropBelow(floor);
    uint32_t inside = 0;
    measure.ForEach(octet, [&](int i, auto amount) {
      const bool is_above = octet.values[i] > high;
      const bool is_below = !(octet.values[i] >= low);
      total += amount;
      if (is_above) above += amount;
      if (is_below) below += amount;
      if (!is_above && !is_below) inside |= 1U << i;
    });
    inside_count += __popc(inside);
    // In a row of ties, every octet would otherwise take the collector's slow loop.
    if (inside != 0xFF || !collector.full) return collector.Add(first_id, octet, inside, note);
#pragma unroll
    for (const float value : octet.values) note(value);
  });
  __syncthreads();  // the block's candidates are complete before they are counted
  team.block().Contribute(Tally{total, above, below, inside_count, ToKey(lowest), ToKey(highest)});
  found.Expose(team, 0);
  __syncthreads();  // the tallies and the candidates are written before the exchange
  return team.ReduceContributed<Tally>();
}

// The highest value that reaches limit_of(total) with those above it, counting from `floor` up;
// `floor` if there is none. It is likely within `reach` of `max`.
template <typename Measure, typename LimitOf>
TD_DEVICE float Search(const SearchStorage& storage, const Team& team, const Reader& reader,
                       float max, float floor, float reach, Measure measure, LimitOf limit_of) {
  KeyRange range{ToKey(floor), ToKey(max)};  // holds the cutoff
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
      window = Propose(storage.histogram, team, reader, Binning(range, round == 0 ? reach : 0),
                       measure, target_of, round == 0 && !Measure::kExact);
    }
    const Tally tally = TallyWindow(storage.found, team, reader, measure, floor,
                                    FromKey(window.low), FromKey(window.high));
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
      if (range.low == range.high || tally.inside_count > kListCapacity) continue;
      const int count = storage.found.Gather(team, storage.list);
      return CutoffInList(
          storage.bins, team.block(), storage.list, count, FromKey(range.high), floor, measure,
          [&](uint64_t) { return limit - above_range; }, range.Span());
    }
  }
  return fmaxf(floor, fminf(FromKey(range.low), max));
}

// The k-th largest value, or `floor` if that is higher.
TD_DEVICE float SearchByCount(const SearchStorage& storage, const Team& team, const Reader& reader,
                              float max, float floor, uint64_t k) {
  const float reach = reader.slice.has(Slice::kProbabilities) ? 0 : 32;
  return Search(storage, team, reader, max, floor, reach, ByCount(), [k](uint64_t) { return k; });
}

// Top-p's cutoff among the values from `floor` up.
TD_DEVICE float SearchByWeight(const SearchStorage& storage, const Team& team, const Reader& reader,
                               uint64_t fraction, float floor, const Weigher& weigher) {
  // 29 of the scale's 64 halvings; less than that rarely adds up to anything.
  const float reach = weigher.probabilities ? 0 : fminf(__fdividef(0.45F, weigher.scale), 1e30F);
  // Probabilities are binned by key, where those that weigh nothing would waste the bins.
  if (weigher.probabilities) floor = fmaxf(floor, weigher.max * 0x1p-41F);
  return Search(storage, team, reader, weigher.max, floor, reach, ByWeight{weigher},
                [&](uint64_t total) { return MassLimit(fraction, total); });
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_SEARCH_CUH_
