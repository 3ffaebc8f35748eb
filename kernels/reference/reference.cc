#include "kernels/reference/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/contract/adjust.h"
#include "kernels/contract/plan.h"
#include "kernels/contract/scores.h"

namespace tokendraw {
namespace {

using Values = std::vector<float>;
using Ids = std::vector<int32_t>;

bool HasBit(const View& words, int id) {
  return id / 32 < words.size && words[id / 32].bits >> id % 32 & 1;
}

// How often each token occurs in a list, and whether any other id does, padding aside.
struct Occurrences {
  Ids of;
  int total = 0;
  bool stray = false;

  Occurrences(const View& list, int vocab) : of(vocab) {
    for (int i = 0; i < list.size; ++i) {
      const int64_t id = list[i].Integer();
      const bool known = id >= 0 && id < vocab;
      if (known) ++of[id], ++total;
      stray |= !known && !(list.padded && id == -1);
    }
  }
};

// Nothing if a list holds a bad value.
std::optional<Values> Adjust(const Task& task) {
  const int vocab = task.row.vocab;
  const Controls& lists = task.controls;
  const Occurrences biased(lists.logit_bias_ids, vocab), allowed(lists.allowed_token_ids, vocab),
      banned(lists.banned_token_ids, vocab), prompt(lists.prompt_token_ids, vocab),
      output(lists.output_token_ids, vocab);
  if (biased.stray || allowed.stray || banned.stray) return std::nullopt;
  Values biases(vocab);
  for (int i = 0; i < lists.logit_bias_ids.size; ++i) {
    const int64_t id = lists.logit_bias_ids[i].Integer();
    if (id < 0) continue;
    biases[id] = static_cast<float>(lists.logit_bias_values[i].Real());
    if (!(biases[id] < kInfinity) || biased.of[id] > 1 || task.row.probabilities) return {};
  }
  const Penalties penalties = Penalties::Of(task.params);
  const View counts = penalties.ReadOutput() ? lists.output_token_counts : View{};
  Values values(vocab, -kInfinity);
  for (int id = 0; id < vocab; ++id) {
    const int64_t dense = id < counts.size ? counts[id].Integer() : 0;
    if (dense < 0 || dense > kMaxHistory) return std::nullopt;
    const auto count = static_cast<uint32_t>(dense + output.of[id]);
    const bool seen = count > 0 || prompt.of[id] > 0 || HasBit(lists.prompt_mask, id);
    if (banned.of[id] || (allowed.total && !allowed.of[id])) continue;
    if (task.mask && !HasBit(task.mask, id)) continue;
    values[id] =
        ApplyEdit(RawValue(task.row, id), {biases[id], count | seen * Edit::kSeen}, penalties);
  }
  return values;
}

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

Ids Draw(const Task& task, const Values& values, const Ids& kept, const Weigher& weigh) {
  const Results& results = task.results;
  std::vector<uint64_t> running;
  running.reserve(kept.size());
  uint64_t total = 0;
  for (const int32_t id : kept) running.push_back(total += weigh(values[id]));
  Ids tokens(task.wanted.num_samples);
  for (size_t sample = 0; sample < tokens.size(); ++sample) {
    const uint64_t target = Portion(RandomBits(task.params, sample), total);
    tokens[sample] = kept[std::ranges::upper_bound(running, target) - running.begin()];
    results.tokens.Set(sample, tokens[sample]);
  }

  float least = kInfinity;
  for (size_t i = 0; i < kept.size(); ++i) {
    const float probability = Probability(weigh(values[kept[i]]), total);
    least = std::min(least, values[kept[i]]);
    results.probs.Set(kept[i], probability);
    results.kept_ids.Set(i, kept[i]);
    results.kept_probs.Set(i, probability);
  }
  results.kept_counts.Set(0, static_cast<int32_t>(kept.size()));
  results.kept_cutoffs.Set(0, least);
  return tokens;
}

void Score(const Task& task, Values values, const Ids& kept, const Ids& tokens) {
  const Results& results = task.results;
  const Row& row = task.row;
  if (task.wanted.logprob_kind == LogprobKind::kRaw) {
    for (int id = 0; id < row.vocab; ++id) {
      values[id] = WithoutFaults(RawValue(row, id), row.probabilities);
    }
  }
  const float max = std::ranges::max(values);
  Ids possible =
      task.wanted.logprob_kind == LogprobKind::kDrawn ? kept : IdsFrom(values, LeastPossible(max));
  const double temperature = LogprobTemperature(task.wanted.logprob_kind, task.params);
  const Weigher weigh{max, WeightScale(temperature), row.probabilities};
  uint64_t total = 0;
  for (const int32_t id : possible) total += weigh(values[id]);
  const LogprobScorer scorer(weigh, temperature, kLowest, total);
  Values logprobs(row.vocab, -kInfinity);
  for (const int32_t id : possible) logprobs[id] = scorer(values[id]);

  for (size_t sample = 0; sample < tokens.size(); ++sample) {
    const auto greater = [&](float value) { return value > values[tokens[sample]]; };
    results.sampled_logprobs.Set(sample, logprobs[tokens[sample]]);
    results.ranks.Set(sample, static_cast<int32_t>(1 + std::ranges::count_if(values, greater)));
  }
  for (int i = 0; i < task.logprob_token_ids.size; ++i) {
    const int64_t id = task.logprob_token_ids[i].Integer();
    results.requested_logprobs.Set(i, id >= 0 && id < row.vocab ? logprobs[id] : NAN);
  }
  if (task.wanted.top_n == 0) return;
  std::ranges::stable_sort(possible, std::greater(), [&](int32_t id) { return values[id]; });
  possible.resize(task.wanted.top_n, -1);
  for (int i = 0; i < task.wanted.top_n; ++i) {
    results.top_ids.Set(i, possible[i]);
    results.top_logprobs.Set(i, possible[i] < 0 ? -kInfinity : logprobs[possible[i]]);
  }
}

}  // namespace

void SampleByReference(const Task& task) {
  const Row& row = task.row;
  const Results& results = task.results;
  const std::optional<Values> adjusted =
      task.refusal == Reason::kNone ? Adjust(task) : std::nullopt;
  Reason reason = task.refusal;
  if (reason == Reason::kNone) {
    reason = adjusted ? Check(*adjusted, row.probabilities) : Reason::kInvalidParams;
  }
  results.reasons.Set(0, static_cast<int32_t>(reason));
  for (int id = 0; id < results.probs.size; ++id) results.probs.Set(id, 0.0F);
  for (int sample = 0; sample < results.tokens.size; ++sample) results.tokens.Set(sample, -1);
  if (reason != Reason::kNone) return;

  const Values& values = *adjusted;
  const Plan plan = MakePlan(task.params, row.vocab, row.probabilities);
  const auto top = std::ranges::max_element(values);
  const Ids kept = plan.greedy ? Ids{static_cast<int32_t>(top - values.begin())}
                               : IdsFrom(values, FindCutoff(values, plan));
  const Ids tokens = Draw(task, values, kept, Weigher{*top, plan.draw_scale, row.probabilities});
  if (task.wanted.logprobs()) Score(task, values, kept, tokens);
}

}  // namespace tokendraw
