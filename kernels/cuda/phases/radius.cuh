// Finds typical sampling's radius in any row, when the head does not hold it.
//
// As in search.cuh, a histogram proposes a window and only an exact tally decides. The window is
// one of radii, so it has values on both sides of the entropy. After a miss the range is halved.
#ifndef KERNELS_CUDA_PHASES_RADIUS_CUH_
#define KERNELS_CUDA_PHASES_RADIUS_CUH_

#include "kernels/contract/sums.h"
#include "kernels/cuda/phases/search.cuh"

namespace tokendraw::cuda {

// Within which distance does the band's weight, or else its count, reach the limit?
struct RadiusQuestion {
  Band band;
  Atypicality distance;
  bool by_weight;
  uint64_t limit;

  // A distance is never negative, so its bits are its key.
  TD_DEVICE Item ItemOf(float value) const {
    if (!band.Holds(value)) return {};
    return {__float_as_uint(distance(value)), by_weight ? distance.weigher(value) : 1};
  }
};

struct RadiusTally {
  uint64_t nearer = 0;
  uint64_t inside = 0;
  uint32_t inside_count = 0;
  uint32_t beyond_count = 0;  // past the window, but in the range
  Key farthest_inside = 0;
  Key nearest_beyond = INT32_MAX;

  TD_DEVICE RadiusTally OverWarp() const {
    return {WarpSum(nearer),       WarpSum(inside),          WarpSum(inside_count),
            WarpSum(beyond_count), WarpMax(farthest_inside), WarpMin(nearest_beyond)};
  }
};

// Measures the band against a window, and exposes the values in it.
TD_DEVICE RadiusTally TallyRadii(FoundStorage& found, const Team& team, const Reader& reader,
                                 RadiusQuestion question, KeyRange window, Key farthest) {
  RadiusTally tally;
  Collector collector{found};
  reader.ForEachOwn<kHot>([&](int, int first_id, const Octet& octet) {
    question.distance.weigher.probabilities = octet.probabilities;  // a constant of the loop
    const uint32_t inside = octet.Sum([&](int i, float value) {
      const Item item = question.ItemOf(value);
      const auto radius = static_cast<Key>(item.position);
      const bool counts = item.amount > 0;
      const bool is_inside = counts & (radius >= window.low) & (radius <= window.high);
      if (radius < window.low) tally.nearer += item.amount;
      if (is_inside) {
        tally.inside += item.amount;
        tally.farthest_inside = max(tally.farthest_inside, radius);
      }
      if (counts & (radius > window.high) & (radius <= farthest)) {
        ++tally.beyond_count;
        tally.nearest_beyond = min(tally.nearest_beyond, radius);
      }
      return is_inside ? 1U << i : 0;
    });
    tally.inside_count += __popc(inside);
    if (!collector.full) collector.Add(first_id, octet, inside, [](float) {});
  });
  __syncthreads();  // the block's candidates are complete before they are counted
  team.block().Contribute(tally);
  found.Expose(team, 0);
  __syncthreads();  // the tallies and the candidates are written before the exchange
  return team.ReduceContributed<RadiusTally>();
}

// The nearer part of a range: by value while that is promising, and then by key, which ends within
// 31 rounds.
TD_DEVICE KeyRange NearerPart(KeyRange range, int round) {
  if (round >= 12) return {range.low, static_cast<Key>(range.low + range.Span() / 2)};
  const float low = FromKey(range.low);
  const Key middle = ToKey((low + fminf(FromKey(range.high), low + 16)) / 2);
  return {range.low, min(max(middle, range.low), range.high - 1)};
}

// For a question by weight about logits.
TD_DEVICE KeyRange ProposeRadii(const SearchStorage& storage, const Team& team,
                                const Reader& reader, const RadiusQuestion& question) {
  const auto& [band, distance, by_weight, limit] = question;
  const float halvings = 2 * distance.mean_halvings + 8;  // little weight lies farther down
  const float width = halvings * (1.0F / (kBins - 1));
  const Binning binning({ToKey(band.low), ToKey(band.high)},
                        fminf(__fdividef(halvings / 64, distance.weigher.scale), 1e30F));
  const uint4 counts = CountBins(storage.histogram, team, reader, binning);
  const int shift = max(26 - __clzll(limit), 0);  // so that the limit fits an item
  const auto item_at = [&](int i) {
    const int own = i / kThreads;
    const int bin = ThreadId() * kBinsPerThread + own;
    const uint32_t count = own < 2 ? (own ? counts.y : counts.x) : (own > 2 ? counts.w : counts.z);
    const float middle = binning.Middle(bin);
    // The last bin has all the rest, whose weight is unknown.
    const uint64_t weight = bin < kBins - 1 ? count * distance.weigher(middle) >> shift : 0;
    return Item{__float2uint_rn(fminf(__fdividef(distance(middle), width), kBins)),
                min(weight, kTopWeight)};
  };
  const Selected guess = Select(
      storage.bins, team.block(), kBins, item_at, [&](uint64_t) { return limit >> shift; }, kBins);
  const float radius = guess.reached ? guess.position * width : halvings;
  return {ToKey(fmaxf(radius - 2 * width, 0)), ToKey(radius + 2 * width)};
}

// +inf if the band falls short of the limit.
TD_DEVICE float SearchRadius(const SearchStorage& storage, const Team& team, const Reader& reader,
                             const RadiusQuestion& question) {
  KeyRange range{0, ToKey(kInfinity)};  // holds the radius
  KeyRange window = question.by_weight && !question.distance.weigher.probabilities
                        ? ProposeRadii(storage, team, reader, question)
                        : NearerPart(range, 0);
#pragma unroll 1
  for (int round = 1; range.low < range.high; ++round) {
    const RadiusTally tally = TallyRadii(storage.found, team, reader, question, window, range.high);
    bool fits = false;
    // The range shrinks to the radii that are really there, so that ties end the search.
    if (tally.nearer >= question.limit) {
      range.high = window.low - 1;
    } else if (tally.nearer + tally.inside < question.limit) {
      if (tally.beyond_count == 0) return kInfinity;
      range.low = tally.nearest_beyond;
      fits = tally.beyond_count <= kListCapacity;
    } else {
      range = {window.low, tally.farthest_inside};
      if (tally.inside_count <= kListCapacity) {
        const int count = min(storage.found.Gather(team, storage.list), kListCapacity);
        const auto item_at = [&](int i) {
          const Item item = question.ItemOf(storage.list.tokens[i].value);
          return Item{item.position - range.low, item.amount};
        };
        const auto left = [&](uint64_t) { return question.limit - tally.nearer; };
        return FromKey(
            range.low +
            Select(storage.bins, team.block(), count, item_at, left, range.Span()).position);
      }
    }
    window = fits ? range : NearerPart(range, round);
  }
  return FromKey(range.low);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_RADIUS_CUH_
