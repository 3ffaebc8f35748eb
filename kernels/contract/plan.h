// An output's parameters, narrowed once to the numbers that the filters and the draw use.
#ifndef KERNELS_CONTRACT_PLAN_H_
#define KERNELS_CONTRACT_PLAN_H_

#include <cstdint>

#include "kernels/contract/arithmetic.h"
#include "kernels/contract/task.h"

namespace tokendraw {

// A value that equals a limit up to rounding counts as having reached it.
inline constexpr double kSlack = 1 - 0x1p-20;

// A share below 1, in units of 2^-64.
TD_SHARED uint64_t FractionOf(double share) {
  return static_cast<uint64_t>(share * kSlack * 0x1p64);
}

TD_SHARED uint64_t MassLimit(uint64_t fraction, uint64_t total) {
  const uint64_t limit = Portion(fraction, total);
  return limit > 0 ? limit : 1;
}

TD_SHARED bool IsChained(const Params& params) {
  return params.top_n_sigma > 0 || params.typical_p < 1 || params.epsilon_cutoff > 0 ||
         params.eta_cutoff > 0 || (params.xtc_threshold > 0 && params.xtc_probability > 0) ||
         params.min_keep > 1;
}

// With top-k: whether nothing before it needs the whole row, and nothing after it brings a token
// back. The draw then depends on the k greatest values alone.
TD_SHARED bool StaysInHead(const Params& params) {
  return !(params.top_n_sigma > 0) && params.min_keep <= params.top_k &&
         !(params.filter_order == FilterOrder::kJoint && params.top_p < 1);
}

struct Plan {
  uint64_t top_p_fraction;
  double min_p_term;  // added to the largest logit, or multiplied by the largest probability
  float filter_scale;
  float draw_scale;
  int32_t top_k;  // 0 is off
  FilterOrder order;
  bool greedy;
  bool top_p;
  bool min_p;
  bool probabilities;
  bool chained;  // it has one of the rarer filters
  bool race;

  // The least value that min-p keeps; never -inf.
  TD_SHARED float MinPCutoff(float max) const {
    if (!min_p) return kLowest;
    return LeastFloatFrom(probabilities ? max * min_p_term : max + min_p_term);
  }

  // Top-p keeps the fewest values, from the top, that weigh this much.
  TD_SHARED uint64_t TopPLimit(uint64_t total) const { return MassLimit(top_p_fraction, total); }
};

TD_SHARED Plan MakePlan(const Params& params, int32_t vocab, bool probabilities) {
  Plan plan{};
  plan.probabilities = probabilities;
  plan.greedy = params.temperature == 0;
  if (plan.greedy) return plan;
  plan.chained = IsChained(params);
  plan.race = Races(params);
  plan.order = params.filter_order;
  const bool last = plan.order == FilterOrder::kTemperatureLast;
  plan.draw_scale = WeightScale(params.temperature);
  plan.filter_scale = last ? WeightScale(1) : plan.draw_scale;
  plan.top_k = params.top_k > 0 && params.top_k < vocab ? static_cast<int32_t>(params.top_k) : 0;
  plan.top_p = params.top_p < 1;
  plan.top_p_fraction = FractionOf(params.top_p);
  plan.min_p = params.min_p > 0;
  if (plan.min_p) {
    const double ratio = params.min_p * kSlack;
    plan.min_p_term = probabilities ? ratio : (last ? 1 : params.temperature) * Log(ratio);
  }
  return plan;
}

// Why a row fails, from its NaN-propagating maximum after the controls.
TD_SHARED Reason CheckMax(float max, bool probabilities) {
  if (max != max) return Reason::kNanLogits;
  if (probabilities && max == kInfinity) return Reason::kInvalidProbability;
  return max == -kInfinity ? Reason::kNoCandidates : Reason::kNone;
}

}  // namespace tokendraw

#endif  // KERNELS_CONTRACT_PLAN_H_
