// The whole chain of filters, written once for every backend. Each filter narrows the band of
// values that survive. A backend gives a Row that answers four questions about a band:
//
//   Sums Sum(Band, summand)
//   float KthLargest(Band, k)                       band.low if it holds fewer
//   float CutAtWeight(Band, weigher, fraction)      going down, where MassLimit is reached
//   float Radius(Band, atypicality, by_weight, limit, the band's weight)
//       the least atypicality within which the weight, or else the count, reaches the limit; or
//       +inf
#ifndef KERNELS_CONTRACT_CHAIN_H_
#define KERNELS_CONTRACT_CHAIN_H_

#include <initializer_list>

#include "kernels/contract/plan.h"
#include "kernels/contract/sums.h"

namespace tokendraw {

enum class Filter : uint8_t { kSigma, kTopK, kTopP, kMinP, kTypical, kEpsilon, kEta, kXtc, kEnd };

inline constexpr int kNumFilters = static_cast<int>(Filter::kEnd);

// Filters in order, in one word: a GPU would keep an array in slow memory.
class FilterList {
 public:
  constexpr FilterList() = default;
  constexpr FilterList(std::initializer_list<Filter> filters) {
    for (const Filter* each = filters.end(); each != filters.begin();) PushFront(*--each);
  }

  // kEnd just past the last.
  constexpr Filter operator[](int step) const {
    return static_cast<Filter>(bits_ >> 4 * step & 15);
  }
  constexpr void PushFront(Filter filter) { bits_ = bits_ << 4 | static_cast<uint64_t>(filter); }

 private:
  static_assert(kNumFilters < 16);

  uint64_t bits_ = kNumFilters;
};

TD_SHARED FilterList FiltersIn(FilterOrder order) {
  using enum Filter;
  constexpr FilterList kKFirst{kSigma, kTopK, kTopP, kMinP, kTypical, kEpsilon, kEta, kXtc};
  constexpr FilterList kJoint{kSigma, kTopP, kTopK, kMinP, kTypical, kEpsilon, kEta, kXtc};
  constexpr FilterList kMinPFirst{kSigma, kMinP, kTopK, kTopP, kTypical, kEpsilon, kEta, kXtc};
  constexpr FilterList kUntempered{kSigma, kTopK, kTypical, kTopP, kMinP, kEpsilon, kEta, kXtc};
  return order == FilterOrder::kJoint             ? kJoint
         : order == FilterOrder::kMinPFirst       ? kMinPFirst
         : order == FilterOrder::kTemperatureLast ? kUntempered
                                                  : kKFirst;
}

TD_SHARED bool IsOn(Filter filter, const Params& params, const Plan& plan) {
  switch (filter) {
    case Filter::kSigma:
      return params.top_n_sigma > 0;
    case Filter::kTopK:
      return plan.top_k > 0;
    case Filter::kTopP:
      return plan.top_p;
    case Filter::kMinP:
      return plan.min_p;
    case Filter::kTypical:
      return params.typical_p < 1;
    case Filter::kEpsilon:
      return params.epsilon_cutoff > 0;
    case Filter::kEta:
      return params.eta_cutoff > 0;
    case Filter::kXtc:
      return params.xtc_threshold > 0 &&
             WordsOf(params, 0).word[2] < params.xtc_probability * 0x1p32;
    case Filter::kEnd:
      break;
  }
  return false;
}

// The filters that are on. Unrolled, this takes a GPU no branch for one that is off.
TD_SHARED FilterList FiltersOf(const Params& params, const Plan& plan) {
  uint32_t on = 0;
  TD_UNROLL
  for (int i = 0; i < kNumFilters; ++i)
    on |= IsOn(static_cast<Filter>(i), params, plan) ? 1U << i : 0;
  const FilterList all = FiltersIn(plan.order);
  FilterList filters;
  TD_UNROLL
  for (int step = kNumFilters - 1; step >= 0; --step) {
    if (on >> static_cast<int>(all[step]) & 1) filters.PushFront(all[step]);
  }
  return filters;
}

template <typename Row>
class Chain {
 public:
  // `max` is finite.
  TD_SHARED Chain(Row& row, const Params& params, const Plan& plan, float max)
      : row_(row), params_(params), plan_(plan), band_{kLowest, max} {}

  TD_SHARED Band Run() {
    const FilterList filters = FiltersOf(params_, plan_);
    for (int step = 0; filters[step] != Filter::kEnd; ++step) {
      const Filter filter = filters[step];
      const Sums sums = SumsFor(filter);
      if (filter == Filter::kTypical) {
        KeepTypical(sums);
      } else if (filter == Filter::kXtc) {
        DropTopChoices(sums);
      } else {
        KeepFrom(CutoffOf(filter, sums));
      }
    }
    return band_;
  }

 private:
  TD_SHARED Weigher weigher() const {
    return {band_.high, plan_.filter_scale, plan_.probabilities};
  }

  // What a filter needs of the survivors: their weight and entropy, their weight, or nothing.
  TD_SHARED Sums SumsFor(Filter filter) {
    if (filter == Filter::kTypical || filter == Filter::kEta)
      return row_.Sum(band_, Surprises{weigher()});
    if (filter == Filter::kEpsilon || filter == Filter::kXtc)
      return row_.Sum(band_, Weights{weigher()});
    return {};
  }

  // For the filters that only drop the tail.
  TD_SHARED float CutoffOf(Filter filter, const Sums& sums) {
    switch (filter) {
      case Filter::kSigma:
        return SigmaCutoff();
      case Filter::kTopK:
        return row_.KthLargest(band_, plan_.top_k);
      case Filter::kTopP:
        return row_.CutAtWeight(band_, weigher(), plan_.top_p_fraction);
      case Filter::kMinP:
        return plan_.MinPCutoff(band_.high);
      case Filter::kEpsilon:
        return LeastWithProbability(Log(params_.epsilon_cutoff), sums);
      case Filter::kEta: {
        const double log_eta = Log(params_.eta_cutoff);
        return LeastWithProbability(std::fmin(log_eta, log_eta / 2 - Surprises::Entropy(sums)),
                                    sums);
      }
      case Filter::kTypical:
      case Filter::kXtc:
      case Filter::kEnd:
        break;
    }
    return kLowest;
  }

  TD_SHARED void KeepFrom(float cutoff) {
    cutoff = std::fmin(cutoff, band_.high);
    if (params_.min_keep > 1 && cutoff > band_.low) {
      cutoff = std::fmin(cutoff, row_.KthLargest(band_, params_.min_keep));
    }
    band_.low = std::fmax(band_.low, cutoff);
  }

  // The least value whose logit is at least the top's plus `gap`.
  TD_SHARED float LeastAt(double gap) const {
    return LeastFloatFrom(plan_.probabilities ? band_.high * Exp(gap) : band_.high + gap);
  }

  TD_SHARED float LeastWithProbability(double log_probability, const Sums& sums) const {
    const double temperature =
        plan_.order == FilterOrder::kTemperatureLast ? 1 : params_.temperature;
    return LeastAt(temperature * (log_probability + Log(kSlack) + Surprises::LogTotal(sums)));
  }

  TD_SHARED float SigmaCutoff() {
    Deviations deviations{band_.high, plan_.probabilities};
    Sums sums;
    for (bool first = true; first || deviations.Refit(sums); first = false) {
      sums = row_.Sum(band_, deviations);
      if (!first) break;
    }
    return LeastAt(-params_.top_n_sigma * deviations.StandardDeviation(sums) / kSlack);
  }

  TD_SHARED void KeepTypical(const Sums& sums) {
    const Atypicality atypicality{weigher(), static_cast<float>(Surprises::MeanHalvings(sums))};
    const uint64_t limit = MassLimit(FractionOf(params_.typical_p), sums.first);
    float radius = 0;
    for (int pass = 0; pass < (params_.min_keep > 1 ? 2 : 1); ++pass) {
      const bool by_weight = pass == 0;
      radius = std::fmax(radius, row_.Radius(band_, atypicality, by_weight,
                                             by_weight ? limit : params_.min_keep, sums.first));
    }
    // A backend may be quicker over a band that it knows to hold them all.
    const double reach =
        1.001 * (atypicality.mean_halvings + radius + 0.01) / (64.0 * plan_.filter_scale);
    const Sums typical = row_.Sum({std::fmax(band_.low, LeastAt(-reach)), band_.high},
                                  TypicalExtremes{atypicality, radius});
    // Only a row that is rewritten meanwhile has none.
    if (typical.count > 0) band_ = {typical.least, typical.greatest};
  }

  TD_SHARED void DropTopChoices(const Sums& sums) {
    const float threshold =
        std::fmax(band_.low, LeastWithProbability(Log(params_.xtc_threshold), sums));
    const Sums likely = row_.Sum({threshold, band_.high}, Extremes());
    if (likely.count == 0) return;
    const Band left{band_.low, likely.least};
    if (params_.min_keep <= 1 || row_.Sum(left, Extremes()).count >= params_.min_keep) band_ = left;
  }

  Row& row_;
  const Params& params_;
  const Plan& plan_;
  Band band_;
};

}  // namespace tokendraw

#endif  // KERNELS_CONTRACT_CHAIN_H_
