// The row's maximum, and then its kept set. The filters themselves are in contract/chain.h, which
// asks the four questions that Survivors answers.
#ifndef KERNELS_CUDA_STEPS_FILTER_CUH_
#define KERNELS_CUDA_STEPS_FILTER_CUH_

#include "kernels/cuda/steps/nucleus.cuh"

namespace tokendraw::cuda {
namespace {

// Edits may have lowered the index's maximum. The list that shows it also serves top-k.
TD_APART float MaxAfterEdits(float bound) {
  float low = BoundFor({kLowest, bound}, 2 * int64_t{min(Block().plan.top_k, kThreads)} + 8);
#pragma unroll 1
  for (bool first = true;; first = false) {
    float max = -kInfinity;
    ForEachToken<1>(
        ListFrom(low), [&](int) { return low; },
        [&](float value, int) { max = fmaxf(max, value); });
    max = BlockMax(max);
    if (max >= low || !first) return max;
    low = fmaxf(max, kLowest);
  }
}

TD_DEVICE float FindMax() {
  const float max = IndexMax();
  return IsEdited() && fabsf(max) < kInfinity ? MaxAfterEdits(max) : max;
}

template <typename Summand>
TD_APART Sums SumOver(const Band band, const Summand add) {
  Sums sums;
  ListFrom(band.low);
  ForEachIn(band, [&](float value, int) { add(sums, value); });
  constexpr bool kWeighs = std::is_same_v<Summand, Weights> || std::is_same_v<Summand, Surprises>;
  constexpr bool kDeviates = std::is_same_v<Summand, Deviations>;
  if (kWeighs || kDeviates) sums.first = BlockSum(sums.first);
  if (std::is_same_v<Summand, Surprises> || kDeviates) sums.second = BlockSum(sums.second);
  if (kDeviates) sums.third = BlockSum(sums.third);
  if (kWeighs) return sums;
  sums.count = BlockSum(sums.count);
  sums.least = -BlockMax(-sums.least);
  sums.greatest = BlockMax(sums.greatest);
  return sums;
}

// For a band that is too wide for the list, or not in it yet.
TD_APART float CutWideBand(const Band band, const Weigher weigher, uint64_t fraction) {
  if (band.low == kLowest && RoughScale(Block().task) != 0) {
    const Band cutoff = BracketCutoff(band.high);
    if (cutoff.low == cutoff.high) return cutoff.low;
  }
  const uint64_t total = SumOver(band, Weights{weigher}).first;
  const float guess = GuessCutoff(weigher, static_cast<float>(total) * 0x1p-40F);
  for (const float low : {fmaxf(band.low, guess), band.low}) {
    ListFrom(low);
    const Crossing found = SelectByWeight({low, band.high}, weigher, {MassLimit(fraction, total)});
    if (found.reached()) return found.keys.low;
  }
  return band.low;
}

// Tokens far below the entropy's weight are seldom typical, so it first leaves them out.
TD_APART float FindRadius(const Band band, const Atypicality distance, bool by_weight,
                          uint64_t limit) {
  const Weigher& weigher = distance.weigher;
  float low = fmaxf(band.low, ValueBelow(weigher, distance.mean_halvings + kTypicalHalvings));
#pragma unroll 1
  for (;; low = band.low) {
    ListFrom(low);
    const Crossing found = Select({-kInfinity, 0}, {limit}, [&](auto add) {
      ForEachIn<1>({low, band.high}, [&](float value, int) {
        add(-distance(value), [&] { return by_weight ? weigher(value) : 1; });
      });
    });
    const float radius = found.reached() ? -found.keys.low : kInfinity;
    const float looked = HalvingsOf(low, weigher) - distance.mean_halvings;
    if (low == band.low || radius < looked - 0.01F) return radius;
  }
}

struct Survivors {
  template <typename Summand>
  TD_DEVICE Sums Sum(const Band& band, const Summand& summand) const {
    return SumOver(band, summand);
  }

  TD_DEVICE float KthLargest(const Band& band, int64_t k) const {
    const Crossing found = SelectKth(band, k);
    return found.reached() ? found.keys.low : band.low;
  }

  TD_DEVICE float CutAtWeight(const Band& band, const Weigher& weigher, uint64_t fraction) const {
    if (!IsListed(band.low)) return CutWideBand(band, weigher, fraction);
    const Crossing found = SelectByWeight(band, weigher, {fraction, true});
    return found.reached() ? found.keys.low : band.low;
  }

  TD_DEVICE float Radius(const Band& band, const Atypicality& distance, bool by_weight,
                         uint64_t limit, uint64_t /*weight*/) const {
    return FindRadius(band, distance, by_weight, limit);
  }
};

TD_DEVICE TokenSet FindKeptSet(float max) {
  const Shared& s = Block();
  if (s.plan.greedy) {
    int32_t first = s.task.row.vocab - 1;
    ListFrom(max);
    ForEachIn<1>({max, max}, [&](float, int id) { first = min(first, id); });
    return {{max, max}, -BlockMax(-first)};
  }
  if (max == kInfinity) return {{max, max}};
  Survivors survivors;
  Plan plan = s.plan;
  plan.probabilities = IsProbabilities();
  return {Chain(survivors, s.task.params, plan, max).Run(s.filters)};
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STEPS_FILTER_CUH_
