// Phase 3 for an output with the rarer filters: answers the questions of kernels/contract/chain.h.
//
// It lists the row's head once, and answers from that list wherever it holds the answer. After
// top-k it always does. Any other question takes a pass over the row, or a search.
#ifndef KERNELS_CUDA_PHASES_SURVIVORS_CUH_
#define KERNELS_CUDA_PHASES_SURVIVORS_CUH_

#include "kernels/contract/chain.h"
#include "kernels/cuda/phases/cutoff.cuh"
#include "kernels/cuda/phases/sums.cuh"

namespace tokendraw::cuda {

// Searches has ByCount(band, k) and ByWeight(band, weigher, fraction), which overwrite the list.
template <typename Searches>
class Survivors {
 public:
  TD_DEVICE Survivors(const HeadStorage& storage, const Team& team, const Reader& reader,
                      const Plan& plan, float max, Searches searches)
      : storage_(storage), team_(team), reader_(reader), searches_(searches) {
    const int groups = plan.top_k > 0 && plan.top_k <= kMaxHeadGroups ? plan.top_k : kNucleusGroups;
    bound_ = BoundOf(storage.bins, team.block(), groups, storage.top.GroupMax(team), kLowest, max,
                     plan.probabilities);
    const Head head = ListHead(storage, team, reader, bound_, false, {}, kLowest);
    listed_ = head.listed() ? head.count : 0;
  }

  // The length of the list if it holds the whole band, or else 0.
  TD_DEVICE int Listed(const Band& band) const { return band.low >= bound_ ? listed_ : 0; }

  template <typename Summand>
  TD_DEVICE Sums Sum(const Band& band, Summand add) const {
    if (Listed(band) > 0) return SumList(team_.block(), storage_.list, listed_, band, add);
    constexpr bool kCommon =
        std::is_same_v<Summand, Surprises> || std::is_same_v<Summand, Deviations>;
    return SumRow<kCommon>(team_, reader_, band, add);
  }

  TD_DEVICE float KthLargest(const Band& band, int64_t k) {
    const Selected selected =
        ByValue(band, [](float) { return uint64_t{1}; }, [k](uint64_t) { return k; });
    if (selected.reached) return Depths{ToKey(band.high)}.ValueAt(selected.position);
    if (Listed(band) > 0) return band.low;
    listed_ = 0;
    return searches_.ByCount(band, k);
  }

  TD_DEVICE float CutAtWeight(const Band& band, const Weigher& weigher, uint64_t fraction) {
    const uint64_t total = Listed(band) > 0 ? 0 : Sum(band, Surprises{weigher}).first;
    const auto limit_of = [&](uint64_t listed) {
      return MassLimit(fraction, total > 0 ? total : listed);
    };
    const Selected selected = ByValue(band, weigher, limit_of);
    if (selected.reached) return Depths{ToKey(band.high)}.ValueAt(selected.position);
    listed_ = 0;
    return searches_.ByWeight(band, weigher, fraction);
  }

  TD_DEVICE float Radius(const Band& band, const Atypicality& distance, bool by_weight,
                         uint64_t limit, uint64_t /*weight*/) {
    const auto amount_of = [&](float value) { return by_weight ? distance.weigher(value) : 1; };
    // The radius lies in (low, high], as keys. The values up to `low` amount to `nearer`.
    Key low = -1;
    Key high = ToKey(kInfinity);
    uint64_t nearer = 0;
    for (int round = 0;; ++round) {
      const auto item_at = [&](int i) {
        const float value = storage_.list.tokens[i].value;
        return band.Holds(value)
                   ? Item{static_cast<uint32_t>(ToKey(distance(value)) - low), amount_of(value)}
                   : Item{};
      };
      const Selected selected = Choose(
          item_at, [&](uint64_t) { return limit - nearer; },
          round == 0 ? ToKey(64.0F) : high - low);
      const float radius =
          selected.reached ? FromKey(low + static_cast<Key>(selected.position)) : kInfinity;
      // The head's answer stands unless a token below the head could be as near.
      const float unlisted = HalvingsOf(bound_, distance.weigher) - distance.mean_halvings;
      if (round > 0 || Listed(band) > 0 ||
          (selected.reached && bound_ <= band.high && unlisted >= radius)) {
        listed_ = round > 0 ? 0 : listed_;
        return radius;
      }
      if (!Narrow(band, distance, amount_of, limit, low, high, nearer)) return FromKey(high);
    }
  }

 private:
  template <typename ItemAt, typename TargetOf>
  TD_DEVICE Selected Choose(ItemAt item_at, TargetOf target_of, uint32_t likely_span) const {
    __syncthreads();  // the block's last reduction has been read before Select reuses its cells
    return Select(storage_.bins, team_.block(), listed_, item_at, target_of, likely_span);
  }

  template <typename AmountOf, typename TargetOf>
  TD_DEVICE Selected ByValue(const Band& band, AmountOf amount_of, TargetOf target_of) const {
    const auto item_at = [&](int i) {
      const float value = storage_.list.tokens[i].value;
      return band.Holds(value) ? Item{Depths{ToKey(band.high)}.Of(value), amount_of(value)}
                               : Item{};
    };
    return Choose(item_at, target_of, Depths::kLikelySpan);
  }

  // Halves the range of radii, a pass each time, until the values in it fit the list. Returns false
  // if instead only the radius `high` is left.
  template <typename AmountOf>
  TD_DEVICE bool Narrow(const Band& band, const Atypicality& distance, AmountOf amount_of,
                        uint64_t limit, Key& low, Key& high, uint64_t& nearer) {
    listed_ = 0;
    bool fits = false;
    for (int pass = 0; high - low > 1; ++pass) {
      // By value while that is promising, and then by key, which ends within 31 passes.
      const Key by_value = ToKey((FromKey(low) + fminf(FromKey(high), FromKey(low) + 16)) / 2);
      const Key middle = fits        ? high
                         : pass < 12 ? min(max(by_value, low + 1), high - 1)
                                     : low + (high - low) / 2;
      Collector collector{storage_.found};
      ReducibleSums sums;
      team_.Sync();  // no peer still reads this block's candidates
      reader_.ForEachOwn<kCold>([&](int, int first_id, const Octet& octet) {
        const uint32_t inside = octet.Sum([&](int i, float value) {
          const float radius = distance(value);
          if (!band.Holds(value) || ToKey(radius) <= low || ToKey(radius) > high) return 0U;
          ++sums.third;
          if (ToKey(radius) > middle) {
            sums.least = fminf(sums.least, radius);
            return 0U;
          }
          sums.first += amount_of(value);
          sums.greatest = fmaxf(sums.greatest, radius);
          return 1U << i;
        });
        sums.count += __popc(inside);
        if (fits) collector.Add(first_id, octet, inside, [](float) {});
      });
      if (fits) {
        __syncthreads();  // the block's candidates are complete before they are counted
        storage_.found.Expose(team_, 0);
        team_.Sync();  // every block's candidates are written before any block reads them
        listed_ = min(storage_.found.Gather(team_, storage_.list), kListCapacity);
        return true;
      }
      const Sums all = team_.Reduce(sums);
      const bool reached = nearer + all.first >= limit;
      if (!reached && all.third == all.count) return high = ToKey(kInfinity), false;
      // The range shrinks to the radii that are really there, so that ties end the search.
      if (reached) high = ToKey(all.greatest);
      if (!reached) low = ToKey(all.least) - 1, nearer += all.first;
      fits = (reached ? all.count : all.third - all.count) <= kListCapacity;
    }
    return false;
  }

  const HeadStorage storage_;
  const Team team_;
  const Reader reader_;
  const Searches searches_;
  float bound_;  // the list holds the values from here up
  int listed_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_SURVIVORS_CUH_
