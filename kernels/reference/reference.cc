#include "kernels/reference/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/adjust.h"
#include "kernels/plan.h"
#include "kernels/scores.h"

namespace tokendraw {
namespace {

using Values = std::vector<float>;
using Ids = std::vector<int32_t>;

Reason Check(const Values& values, bool probabilities) {
  if (std::ranges::any_of(values, [](float value) { return std::isnan(value); })) {
    return Reason::kNanLogits;
  }
  return CheckMax(std::ranges::max(values), probabilities);
}

float FindCutoff(const Values& values, const Plan& plan) {
  Values sorted = values;
  std::erase(sorted, -kInfinity);
  std::ranges::sort(sorted, std::greater());
  const float max = sorted.front();
  if (max == kInfinity) return max;

  const bool k_binds = plan.top_k > 0 && std::cmp_less(plan.top_k, sorted.size());
  const float by_top_k = k_binds ? sorted[plan.top_k - 1] : kLowest;
  const float by_both = std::max(by_top_k, plan.MinPCutoff(max));
  if (!plan.top_p) return by_both;

  float counted_from = by_top_k;
  if (plan.order == FilterOrder::kJoint) counted_from = kLowest;
  if (plan.order == FilterOrder::kMinPFirst) counted_from = by_both;
  const Weigher weigh{max, plan.filter_scale, plan.probabilities};
  uint64_t total = 0;
  for (const float value : sorted) total += value >= counted_from ? weigh(value) : 0;

  float by_top_p = max;
  uint64_t greater = 0;
  for (const float value : sorted) {
    if (greater >= plan.TopPLimit(total)) break;
    by_top_p = value;
    greater += weigh(value);
  }
  return std::max(by_both, by_top_p);
}

Ids IdsFrom(const Values& values, float cutoff) {
  Ids ids;
  for (size_t id = 0; id < values.size(); ++id) {
    if (values[id] >= cutoff) ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

void Draw(const Task& task, const Values& values, const Ids& kept, const Weigher& weigh) {
  const Results& results = task.results;
  std::vector<uint64_t> running;
  running.reserve(kept.size());
  uint64_t total = 0;
  for (const int32_t id : kept) running.push_back(total += weigh(values[id]));
  for (int sample = 0; sample < results.num_samples; ++sample) {
    const uint64_t target = Portion(RandomBits(task.params, sample), total);
    results.tokens[sample] = kept[std::ranges::upper_bound(running, target) - running.begin()];
  }

  float least = kInfinity;
  for (size_t i = 0; i < kept.size(); ++i) {
    const float probability = Probability(running[i] - (i > 0 ? running[i - 1] : 0), total);
    least = std::min(least, values[kept[i]]);
    if (results.probs) results.probs[kept[i]] = probability;
    if (std::cmp_greater_equal(i, results.max_kept)) continue;
    if (results.kept_ids) results.kept_ids[i] = kept[i];
    if (results.kept_probs) results.kept_probs[i] = probability;
  }
  if (results.kept_count) *results.kept_count = static_cast<int32_t>(kept.size());
  if (results.kept_cutoff) *results.kept_cutoff = least;
}

void Score(const Task& task, Values values, const Ids& kept) {
  const Results& results = task.results;
  const Row& row = task.row;
  if (results.logprob_kind == LogprobKind::kRaw) {
    for (int id = 0; id < row.vocab; ++id) {
      values[id] = WithoutFaults(RawValue(row, id), row.probabilities);
    }
  }
  const float max = std::ranges::max(values);
  Ids possible =
      results.logprob_kind == LogprobKind::kDrawn ? kept : IdsFrom(values, LeastPossible(max));
  const double temperature = LogprobTemperature(results.logprob_kind, task.params);
  const Weigher weigh{max, WeightScale(temperature), row.probabilities};
  uint64_t total = 0;
  for (const int32_t id : possible) total += weigh(values[id]);
  const LogprobScorer scorer(weigh, temperature, kLowest, total);
  Values logprobs(row.vocab, -kInfinity);
  for (const int32_t id : possible) logprobs[id] = scorer(values[id]);

  for (int sample = 0; sample < results.num_samples; ++sample) {
    const int32_t token = results.tokens[sample];
    if (results.sampled_logprobs) results.sampled_logprobs[sample] = logprobs[token];
    if (!results.ranks) continue;
    const auto greater = [&](float value) { return value > values[token]; };
    results.ranks[sample] = static_cast<int32_t>(1 + std::ranges::count_if(values, greater));
  }
  for (int i = 0; i < results.num_requested; ++i) {
    results.requested_logprobs[i] = logprobs[results.requested_ids[i]];
  }
  if (results.top_n == 0) return;
  std::ranges::stable_sort(possible, std::greater(), [&](int32_t id) { return values[id]; });
  possible.resize(results.top_n, -1);
  for (int i = 0; i < results.top_n; ++i) {
    results.top_ids[i] = possible[i];
    results.top_logprobs[i] = possible[i] < 0 ? -kInfinity : logprobs[possible[i]];
  }
}

}  // namespace

void SampleByReference(const Task& task) {
  const Row& row = task.row;
  const Results& results = task.results;
  Values values(row.vocab);
  for (int id = 0; id < row.vocab; ++id) values[id] = AdjustedValue(row, task.controls, id);

  const Reason reason = Check(values, row.probabilities);
  if (results.reason) *results.reason = reason;
  if (results.probs) std::fill_n(results.probs, row.vocab, 0.0F);
  if (reason != Reason::kNone) {
    std::fill_n(results.tokens, results.num_samples, -1);
    return;
  }

  const Plan plan = MakePlan(task.params, row.vocab, row.probabilities);
  const auto top = std::ranges::max_element(values);
  const Ids kept = plan.greedy ? Ids{static_cast<int32_t>(top - values.begin())}
                               : IdsFrom(values, FindCutoff(values, plan));
  Draw(task, values, kept, Weigher{*top, plan.draw_scale, row.probabilities});
  if (results.logprob_kind != LogprobKind::kNone) Score(task, std::move(values), kept);
}

}  // namespace tokendraw
