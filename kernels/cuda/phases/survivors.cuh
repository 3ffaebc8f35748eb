// Phase 3 for an output with the rarer filters: answers the questions of kernels/contract/chain.h.
//
// It lists the row's head once, and answers from that list wherever it holds the answer. After
// top-k it always does. Any other question takes a pass over the row, or a search.
#ifndef KERNELS_CUDA_PHASES_SURVIVORS_CUH_
#define KERNELS_CUDA_PHASES_SURVIVORS_CUH_

#include "kernels/contract/chain.h"
#include "kernels/cuda/phases/cutoff.cuh"
#include "kernels/cuda/phases/radius.cuh"
#include "kernels/cuda/phases/sums.cuh"

namespace tokendraw::cuda {

// Searches has ByCount(band, k), ByWeight(band, weigher, fraction) and ByRadius(question), which
// overwrite the list.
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
    constexpr bool kCommon = std::is_same_v<Summand, Weights> ||
                             std::is_same_v<Summand, Surprises> ||
                             std::is_same_v<Summand, Deviations>;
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
    const uint64_t total = Listed(band) > 0 ? 0 : Sum(band, Weights{weigher}).first;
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
    const RadiusQuestion question{band, distance, by_weight, limit};
    const auto item_at = [&](int i) { return question.ItemOf(storage_.list.tokens[i].value); };
    const Selected selected = Choose(item_at, [&](uint64_t) { return limit; }, ToKey(64.0F));
    const float radius = selected.reached ? FromKey(selected.position) : kInfinity;
    // The head's answer stands unless a token below the head could be as near.
    const float unlisted = HalvingsOf(bound_, distance.weigher) - distance.mean_halvings;
    if (Listed(band) > 0 || (selected.reached && bound_ <= band.high && unlisted >= radius))
      return radius;
    listed_ = 0;
    return searches_.ByRadius(question);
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

  const HeadStorage storage_;
  const Team team_;
  const Reader reader_;
  const Searches searches_;
  float bound_;  // the list holds the values from here up
  int listed_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_SURVIVORS_CUH_
