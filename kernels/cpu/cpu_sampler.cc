#include "kernels/cpu/cpu_sampler.h"

#include <algorithm>
#include <bit>

#include "kernels/adjust.h"
#include "kernels/scores.h"

namespace tokendraw {
namespace {

void ApplyControls(const Controls& controls, std::span<float> values) {
  for (size_t first = 0; first < values.size(); first += 32) {
    const auto index = static_cast<int32_t>(first / 32);
    const ControlWord word = controls.words ? controls.words[index] : ControlWord{.allowed = ~0U};
    const Edit* edit = controls.edits + word.first_edit;
    for (uint32_t bits = word.edited; bits != 0; bits &= bits - 1) {
      float& value = values[first + std::countr_zero(bits)];
      value = ApplyEdit(value, *edit++, controls);
    }
    for (uint32_t bits = ~(word.allowed & MaskWord(controls, index)); bits != 0; bits &= bits - 1) {
      const size_t id = first + std::countr_zero(bits);
      if (id < values.size()) values[id] = -kInfinity;
    }
  }
}

bool HasControls(const Task& task) { return task.controls.mask || task.controls.words; }

}  // namespace

std::span<float> CpuSampler::WidenRow(const Row& row) {
  values_.resize(std::max<size_t>(values_.size(), row.vocab));
  const auto values = std::span(values_).first(row.vocab);
  cpu::Widen(row, values.data());
  if (row.probabilities) std::ranges::transform(values, values.begin(), FromProbability);
  return values;
}

std::span<const float> CpuSampler::ReadAdjusted(const Task& task) {
  const Row& row = task.row;
  if (row.dtype == Dtype::kF32 && !row.probabilities && !HasControls(task)) {
    return {static_cast<const float*>(row.data), static_cast<size_t>(row.vocab)};
  }
  const std::span<float> values = WidenRow(row);
  if (HasControls(task)) ApplyControls(task.controls, values);
  return values;
}

float CpuSampler::FindCutoff(const Plan& plan, float max) {
  if (max == kInfinity) return max;
  const float by_min_p = plan.MinPCutoff(max);
  const float by_top_k = plan.top_k > 0 ? row_.KthLargest(plan.top_k, kLowest) : kLowest;
  const float by_both = std::max(by_min_p, by_top_k);
  if (!plan.top_p) return by_both;
  float counted_from = plan.order == FilterOrder::kMinPFirst ? by_both : by_top_k;
  if (plan.order == FilterOrder::kJoint) counted_from = kLowest;
  const Weigher weigher{max, plan.filter_scale, plan.probabilities};
  return row_.CutoffAtWeight(plan.TopPLimit(row_.Total(counted_from, weigher)), by_both, weigher);
}

void CpuSampler::WriteKeptSet(const Results& results, const KeptSet& kept,
                              const Weigher& weigher) const {
  int32_t count = 0;
  float least = kInfinity;
  ForEach(kept, [&](int32_t id, float value) {
    const float probability = Probability(weigher(value), kept.total);
    if (results.probs) results.probs[id] = probability;
    if (count < results.max_kept && results.kept_ids) results.kept_ids[count] = id;
    if (count < results.max_kept && results.kept_probs) results.kept_probs[count] = probability;
    least = std::min(least, value);
    ++count;
  });
  if (results.kept_count) *results.kept_count = count;
  if (results.kept_cutoff) *results.kept_cutoff = least;
}

void CpuSampler::WriteLogprobs(const Task& task, const KeptSet& kept, float max) {
  const Results& results = task.results;
  const bool probabilities = task.row.probabilities;
  if (results.logprob_kind == LogprobKind::kRaw && HasControls(task)) {
    const std::span<float> values = WidenRow(task.row);
    for (float& value : values) value = WithoutFaults(value, probabilities);
    max = row_.Reset(values);
  }
  const double temperature = LogprobTemperature(results.logprob_kind, task.params);
  const Weigher weigher{max, WeightScale(temperature), probabilities};
  KeptSet possible = results.logprob_kind == LogprobKind::kDrawn
                         ? kept
                         : KeptSet{LeastPossible(max), row_.Weigh(kLowest, weigher)};
  const LogprobScorer scorer(weigher, temperature, possible.cutoff, possible.total);
  const auto score = [&, only_id = possible.only_id](int32_t id) {
    return id < 0 || (only_id >= 0 && id != only_id) ? -kInfinity : scorer(row_[id]);
  };

  for (int sample = 0; sample < results.num_samples; ++sample) {
    const int32_t token = results.tokens[sample];
    if (results.sampled_logprobs) results.sampled_logprobs[sample] = score(token);
    if (results.ranks) results.ranks[sample] = 1 + row_.CountGreater(row_[token]);
  }
  std::transform(results.requested_ids, results.requested_ids + results.num_requested,
                 results.requested_logprobs, score);
  if (results.top_n == 0) return;

  possible.cutoff = row_.KthLargest(results.top_n, possible.cutoff);
  int ties_left = results.top_n - row_.CountGreater(possible.cutoff);
  top_ids_.clear();
  ForEach(possible, [&](int32_t id, float value) {
    if (value > possible.cutoff || ties_left-- > 0) top_ids_.push_back(id);
  });
  top_ids_.resize(results.top_n, -1);
  std::ranges::copy(top_ids_, results.top_ids);
  std::ranges::transform(top_ids_, results.top_logprobs, score);
}

void CpuSampler::Sample(const Task& task) {
  const Results& results = task.results;
  const float max = row_.Reset(ReadAdjusted(task));
  const Reason reason = CheckMax(max, task.row.probabilities);
  if (results.reason) *results.reason = reason;
  if (results.probs) std::fill_n(results.probs, task.row.vocab, 0.0F);
  if (reason != Reason::kNone) {
    std::fill_n(results.tokens, results.num_samples, -1);
    return;
  }

  const Plan plan = MakePlan(task.params, task.row.vocab, task.row.probabilities);
  const Weigher weigher{max, plan.draw_scale, plan.probabilities};
  KeptSet kept{max, kTopWeight};
  if (plan.greedy) {
    row_.ForEach(max,
                 [&](int32_t id, float) { kept.only_id = kept.only_id < 0 ? id : kept.only_id; });
    std::fill_n(results.tokens, results.num_samples, kept.only_id);
  } else {
    kept.cutoff = FindCutoff(plan, max);
    kept.total = row_.Weigh(kept.cutoff, weigher);
    for (int sample = 0; sample < results.num_samples; ++sample) {
      const uint64_t target = Portion(RandomBits(task.params, sample), kept.total);
      results.tokens[sample] = row_.IdAtWeight(target, kept.cutoff, weigher);
    }
  }
  if (results.WantsKeptSet() || results.probs) WriteKeptSet(results, kept, weigher);
  if (results.logprob_kind != LogprobKind::kNone) WriteLogprobs(task, kept, max);
}

}  // namespace tokendraw
