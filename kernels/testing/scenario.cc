#include "kernels/testing/scenario.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <initializer_list>
#include <utility>

#include "absl/strings/str_format.h"
#include "kernels/arithmetic.h"
#include "kernels/controls.h"

namespace tokendraw::testing {
namespace {

template <typename T>
T OneOf(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

bool OneIn(Random& random, int chances) { return random() % chances == 0; }

std::vector<int32_t> SomeIds(Random& random, int vocab, int most) {
  std::vector<int32_t> ids(OneIn(random, 3) ? 0 : random() % (most + 1));
  const int range = OneIn(random, 2) ? vocab : std::min(vocab, 1000);
  for (int32_t& id : ids) id = static_cast<int32_t>(random() % range);
  return ids;
}

// With a guard zone after it.
size_t Padded(size_t bytes) { return CeilDiv<size_t>(bytes, 16) * 16 + 16; }

}  // namespace

Scenario::Scenario(uint64_t seed, int vocab) : seed_(seed), input_(16) {
  Random random(seed);
  task_.row = {nullptr, vocab, OneOf(random, {Dtype::kF32, Dtype::kF16, Dtype::kBf16}),
               OneIn(random, 8)};
  ChooseParams(random);
  if (OneIn(random, 3)) ChooseControls(random);
  ChooseResults(random);
  ChooseRow(random);
}

size_t Scenario::Append(std::span<const std::byte> bytes, size_t misalignment) {
  const size_t offset = input_.size() + misalignment;
  // Padding reads as NaN in every dtype, so a sampler that strays into it fails the row.
  input_.resize(Padded(offset + bytes.size()), std::byte{0xFF});
  std::ranges::copy(bytes, input_.begin() + static_cast<ptrdiff_t>(offset));
  return offset;
}

void Scenario::ChooseParams(Random& random) {
  const int64_t vocab = task_.row.vocab;
  const auto any_k = static_cast<int64_t>(1 + random() % vocab);
  task_.params = {
      .temperature = task_.row.probabilities
                         ? OneOf(random, {0.0, 1.0, 1.0, 1.0})
                         : OneOf(random, {0.0, 1.0, 1.0, 1.0, 0.8, 0.8, 0.3, 1.7,
                                          Uniform(random, 0, 5), 1e-60, 1e30}),
      .top_p =
          OneOf(random, {1.0, 1.0, 1.0, 0.9, 0.9, 0.999, Uniform(random, 0, 1), 0.0, 1 - 1e-12}),
      .min_p = OneOf(random, {0.0, 0.0, 0.0, 0.0, 0.05, 0.001, Uniform(random, 0, 1), 1e-13}),
      .top_k =
          OneOf<int64_t>(random, {0, 0, 0, 0, 1, 50, 50, 1 + any_k % 500, any_k, vocab - 1, vocab}),
      .seed = random(),
      .offset = random(),
      .stream = static_cast<uint32_t>(random()),
      .filter_order = static_cast<FilterOrder>(random() % 5)};
}

void Scenario::ChooseControls(Random& random) {
  const int vocab = task_.row.vocab;
  const int most =
      task_.row.probabilities ? 0 : OneOf(random, {4, 2000, std::min(2 * vocab, 131072)});
  std::vector<int32_t> biased = SomeIds(random, vocab, std::min(most, 300));
  std::ranges::sort(biased);
  biased.erase(std::ranges::unique(biased).begin(), biased.end());
  std::vector<float> biases(biased.size());
  for (float& bias : biases) {
    bias = OneIn(random, 10) ? -kInfinity : static_cast<float>(Uniform(random, -5, 15));
  }
  const auto allowed = SomeIds(random, vocab, OneIn(random, 4) ? vocab : 0);
  const auto banned = SomeIds(random, vocab, vocab / 4 + 1);
  const auto prompt = SomeIds(random, vocab, most);
  const auto output = SomeIds(random, vocab, most);
  const ControlLists lists{biased,
                           biases,
                           allowed,
                           banned,
                           prompt,
                           output,
                           OneOf(random, {1.0F, 1.3F, 0.7F}),
                           OneOf(random, {0.0F, 0.4F}),
                           OneOf(random, {0.0F, -0.5F})};
  std::vector<std::byte> packed(PackedBytes(lists, vocab));
  task_.controls = PackControls(lists, vocab, packed.data(), packed.data());
  if (task_.controls.words) {
    words_at_ = Append(packed);
    edits_at_ =
        words_at_ + (reinterpret_cast<const std::byte*>(task_.controls.edits) - packed.data());
  }
  if (OneIn(random, 2)) return;
  const int words = CeilDiv(vocab, 32);
  std::vector<uint32_t> mask(OneOf(random, {words, words, words + 3, words / 2 + 1}));
  const int thinning = OneOf(random, {0, 1, 6});
  for (uint32_t& word : mask) {
    word = static_cast<uint32_t>(random());
    for (int i = 0; i < thinning; ++i) word &= random();
  }
  task_.controls.mask_words = static_cast<int32_t>(mask.size());
  mask_at_ = Append(std::as_bytes(std::span(mask)));
}

template <typename Visit>
void Scenario::ForEachResult(Results& results, Visit visit) const {
  visit("reason", results.reason, 1);
  if (kept_) {
    visit("kept_count", results.kept_count, 1);
    visit("kept_cutoff", results.kept_cutoff, 1);
    visit("kept_ids", results.kept_ids, results.max_kept);
    visit("kept_probs", results.kept_probs, results.max_kept);
  }
  visit("tokens", results.tokens, results.num_samples);
  if (dense_) visit("probs", results.probs, task_.row.vocab);
  if (results.logprob_kind == LogprobKind::kNone) return;
  visit("sampled_logprobs", results.sampled_logprobs, results.num_samples);
  visit("ranks", results.ranks, results.num_samples);
  visit("top_ids", results.top_ids, results.top_n);
  visit("top_logprobs", results.top_logprobs, results.top_n);
  visit("requested_logprobs", results.requested_logprobs, results.num_requested);
}

void Scenario::ChooseResults(Random& random) {
  const int vocab = task_.row.vocab;
  Results& results = task_.results;
  results.num_samples = OneOf(random, {1, 1, 1, 3, 40});
  kept_ = !OneIn(random, 4);
  dense_ = OneIn(random, 8);
  results.max_kept = OneOf(random, {vocab, vocab, vocab, 0, 10});
  if (OneIn(random, 3)) {
    results.logprob_kind = static_cast<LogprobKind>(1 + random() % 4);
    const auto any_n = static_cast<int>(random() % (vocab + 1));
    results.top_n = std::min(vocab, OneOf(random, {0, 1, 5, 20, any_n % 600, any_n}));
    const std::vector<int32_t> requested = SomeIds(random, vocab, 20);
    results.num_requested = static_cast<int32_t>(requested.size());
    requested_at_ = Append(std::as_bytes(std::span(requested)));
  }
  ForEachResult(results,
                [&](const char*, auto*, size_t count) { result_bytes_ += Padded(4 * count); });
}

void Scenario::ChooseRow(Random& random) {
  const Row& row = task_.row;
  kind_ = OneIn(random, 5) ? RowKind::kPeaked : static_cast<RowKind>(random() % kRowKinds);
  std::vector<float> values = MakeRow(kind_, row.vocab, random);
  if (row.probabilities) {
    const float shift = kind_ == RowKind::kAllNegative ? -100 : 10;
    for (float& value : values) value = std::exp(std::min(value, 40.0F) - shift);
    if (OneIn(random, 20)) values[random() % row.vocab] = OneOf(random, {-0.5F, kInfinity});
  }
  const size_t element = ElementBytes(row.dtype);
  std::vector<std::byte> stored(values.size() * element);
  Store(values, row.dtype, stored.data());
  row_at_ = Append(stored, OneIn(random, 2) ? 0 : random() % 16 / element * element);
}

Task Scenario::Place(const std::byte* input, std::byte* results) const {
  const auto point = [input]<typename T>(const T*& field, size_t offset) {
    field = offset == 0 ? nullptr : reinterpret_cast<const T*>(input + offset);
  };
  Task task = task_;
  point(task.row.data, row_at_);
  point(task.controls.words, words_at_);
  point(task.controls.edits, edits_at_);
  point(task.controls.mask, mask_at_);
  point(task.results.requested_ids, requested_at_);
  ForEachResult(task.results, [&]<typename T>(const char*, T*& field, size_t count) {
    field = reinterpret_cast<T*>(std::exchange(results, results + Padded(4 * count)));
  });
  return task;
}

void Scenario::Normalize(std::byte* buffer) const {
  const Results results = Place(input_.data(), buffer).results;
  if (kept_ && *results.kept_cutoff == 0) *results.kept_cutoff = 0;
  std::vector<std::pair<int32_t, float>> top(results.top_n);
  for (size_t i = 0; i < top.size(); ++i) top[i] = {results.top_ids[i], results.top_logprobs[i]};
  std::ranges::sort(top);
  for (size_t i = 0; i < top.size(); ++i)
    std::tie(results.top_ids[i], results.top_logprobs[i]) = top[i];
}

std::string Scenario::Difference(const std::byte* expected, const std::byte* actual) const {
  if (std::memcmp(expected, actual, result_bytes_) == 0) return "";
  const size_t at =
      (std::mismatch(expected, expected + result_bytes_, actual).first - expected) / 4;
  std::string field;
  size_t start = 0;
  Results results = task_.results;
  ForEachResult(results, [&](const char* name, auto*, size_t count) {
    if (at >= start) field = absl::StrFormat("%s[%d of %d]", name, at - start, count);
    start += Padded(4 * count) / 4;
  });
  const auto word = [at](const std::byte* bytes) {
    return reinterpret_cast<const uint32_t*>(bytes)[at];
  };
  const Params& params = task_.params;
  return absl::StrFormat(
      "Scenario(%d, %d): %s row, dtype %d, probabilities %d, controls %d, T %g, k %d, p %g, min-p "
      "%g, "
      "order %d, logprobs %d: %s is %#x, not %#x",
      seed_, task_.row.vocab, kRowKindNames[static_cast<int>(kind_)],
      static_cast<int>(task_.row.dtype), task_.row.probabilities, words_at_ || mask_at_,
      params.temperature, params.top_k, params.top_p, params.min_p,
      static_cast<int>(params.filter_order), static_cast<int>(results.logprob_kind), field,
      word(actual), word(expected));
}

}  // namespace tokendraw::testing
