// What the draws must be, whatever the backend: the others are held equal to this one.

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "kernels/cpu/cpu_sampler.h"

namespace tokendraw {
namespace {

std::vector<int32_t> Draw(const std::vector<float>& row, const Params& params, int samples,
                          bool probabilities = false) {
  std::vector<int32_t> tokens(samples);
  CpuSampler().Sample(
      {.row = {row.data(), static_cast<int32_t>(row.size()), Dtype::kF32, probabilities},
       .params = params,
       .wanted = {.num_samples = samples},
       .results = {.tokens = {tokens.data(), samples}}});
  return tokens;
}

// Exact in every dtype and on every machine, with many ties.
std::vector<float> GoldenRow(int vocab) {
  std::vector<float> row(vocab);
  for (uint32_t id = 0; id < row.size(); ++id)
    row[id] = static_cast<float>(id * 2654435761U >> 22) / 64;
  return row;
}

// Released programs rely on these tokens. If this test fails, the change is wrong.
TEST(Golden, SeededTokensNeverChange) {
  const struct {
    Params params;
    bool probabilities;
    std::vector<int32_t> tokens;
  } cases[] = {
      {{.temperature = 0}, false, {987, 987, 987, 987}},
      {{.seed = 7}, false, {96218, 57081, 100852, 58105}},
      {{.temperature = 0.7, .seed = 7, .offset = 1ULL << 40, .stream = 3},
       false,
       {52311, 97, 22976, 69014}},
      {{.top_k = 500, .seed = ~0ULL}, false, {10713, 26217, 28801, 119186}},
      {{.temperature = 1.3, .top_p = 0.9, .seed = 1}, false, {114746, 15038, 53785, 86254}},
      {{.temperature = 2, .min_p = 0.05, .seed = 2}, false, {63781, 77332, 6587, 62155}},
      {{0.8, 0.6, 0.5, 9000, 3, 0, 0, FilterOrder::kTopKFirst},
       false,
       {15004, 70234, 49939, 92613}},
      {{4, 0.6, 0.3, 9000, 3, 0, 0, FilterOrder::kJoint}, false, {14991, 70234, 49913, 92600}},
      {{0.8, 0.6, 0.5, 9000, 3, 0, 0, FilterOrder::kMinPFirst},
       false,
       {15038, 70234, 49939, 92613}},
      {{0.8, 0.6, 0.3, 9000, 3, 0, 0, FilterOrder::kTemperatureLast},
       false,
       {14970, 70234, 49905, 92579}},
      {{.top_p = 0.9, .min_p = 0.1, .seed = 4}, true, {91180, 46732, 1661, 97116}},
  };
  const std::vector<float> row = GoldenRow(128256);
  for (const auto& golden : cases) {
    Params params = golden.params;
    params.draw = Draw::kCumulative;
    EXPECT_EQ(Draw(row, params, 4, golden.probabilities), golden.tokens);
  }
}

// A token changes only when a draw lands between two totals, so pin the totals themselves.
TEST(Golden, WeightsNeverChange) {
  const auto total = [](const Weigher& weigher) {
    uint64_t sum = 0;
    for (int i = 0; i < 1 << 20; ++i) sum += weigher(static_cast<float>(i) * 0x1p-15F);
    return sum;
  };
  EXPECT_EQ(total({32, WeightScale(1), false}), 36028247024695206U);
  EXPECT_EQ(total({32, WeightScale(0.7), false}), 25219607158193646U);
  EXPECT_EQ(total({33, 0, true}), 558991711561318408U);
}

// Pearson's statistic, in standard deviations above its mean.
double ChiSquareExcess(const std::vector<int>& counts, const std::vector<double>& weights) {
  double draws = 0;
  double total = 0;
  for (size_t i = 0; i < counts.size(); ++i) draws += counts[i], total += weights[i];
  double statistic = 0;
  int degrees = -1;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (weights[i] == 0 && counts[i] > 0) return INFINITY;
    if (weights[i] == 0) continue;
    const double expected = draws * weights[i] / total;
    statistic += std::pow(counts[i] - expected, 2) / expected;
    ++degrees;
  }
  return (statistic - degrees) / std::sqrt(2 * degrees);
}

TEST(Draws, FollowTheDistributionAlongEveryCounter) {
  constexpr int kVocab = 300;
  constexpr int kDraws = 200'000;
  std::vector<float> row(kVocab);
  std::vector<double> weights(kVocab);
  std::vector<double> too_warm(kVocab);
  for (int id = 0; id < kVocab; ++id) {
    // Ten tokens share each value, so top-k 195 keeps 200.
    const int level = id * 7 % 30;
    row[id] = static_cast<float>(level) / 8;
    weights[id] = level >= 10 ? std::exp(row[id] / 0.8) : 0;
    too_warm[id] = level >= 10 ? std::exp(row[id] / 0.85) : 0;
  }
  for (const std::string_view counter : {"seed", "offset", "stream", "sample"}) {
    std::vector<int> counts(kVocab);
    const int samples = counter == "sample" ? 10'000 : 1;
    Params params{.temperature = 0.8, .top_k = 195, .draw = Draw::kCumulative};
    for (int i = 0; i < kDraws / samples; ++i) {
      params.seed = counter == "seed" ? i : 0;
      params.stream = counter == "stream" ? i : 0;
      params.offset = counter == "offset" || counter == "sample" ? i : 0;
      for (const int32_t token : Draw(row, params, samples)) ++counts.at(token);
    }
    EXPECT_LT(std::abs(ChiSquareExcess(counts, weights)), 4) << counter;
    EXPECT_GT(ChiSquareExcess(counts, too_warm), 8)
        << "the test could not tell a wrong temperature";
  }
}

}  // namespace
}  // namespace tokendraw
