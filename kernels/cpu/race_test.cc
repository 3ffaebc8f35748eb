#include <gtest/gtest.h>

#include <cmath>
#include <map>

#include "hwy/targets.h"
#include "kernels/cpu/cpu_sampler.h"
#include "kernels/reference/reference.h"
#include "kernels/testing/race_row.h"

namespace tokendraw {
namespace {

using testing::RaceRow;

template <typename Sample>
std::vector<int32_t> AMillionDraws(const RaceRow& row, Sample sample) {
  std::vector<int32_t> tokens(1 << 20);
  Task task{.row = {row.values.data(), 300},
            .params = RaceRow::kParams,
            .wanted = {.num_samples = kMaxSamples}};
  for (size_t first = 0; first < tokens.size(); first += kMaxSamples, ++task.params.stream) {
    task.results.tokens = {&tokens[first], kMaxSamples};
    sample(task);
  }
  return tokens;
}

TEST(Race, AMillionDrawsAgreeAndFollowTheDistributionAcrossGroups) {
  const RaceRow row;
  const std::vector<int32_t> expected = AMillionDraws(row, SampleByReference);
  EXPECT_EQ(expected[3 * kMaxSamples + 5], row.Winner(3, 5));
  hwy::SetSupportedTargetsForTest(0);
  CpuSampler sampler;
  for (int64_t allowed = hwy::SupportedTargets(); allowed & HWY_STATIC_TARGET;
       allowed &= allowed - 1) {
    hwy::SetSupportedTargetsForTest(allowed);
    EXPECT_TRUE(AMillionDraws(row, [&](const Task& task) { sampler.Sample(task); }) == expected)
        << cpu::SimdTarget();
  }
  hwy::SetSupportedTargetsForTest(0);

  std::map<int32_t, double> counts;
  for (const int32_t token : expected) ++counts[token];
  const auto weight = [&](int32_t id) {
    return std::exp(row.values[id] / RaceRow::kParams.temperature);
  };
  double total = 0;
  double chi_square = 0;
  for (const int32_t id : RaceRow::kIds) total += weight(id);
  for (const int32_t id : RaceRow::kIds) {
    const double due = static_cast<double>(expected.size()) * weight(id) / total;
    chi_square += (counts[id] - due) * (counts[id] - due) / due;
  }
  EXPECT_EQ(counts.size(), RaceRow::kIds.size());
  EXPECT_LT(chi_square, 27.9) << "the 99.9th percentile for 9 degrees of freedom";
}

TEST(Race, EstimatesAreWellInsideTheMargin) {
  const Race race(WordsOf(RaceRow::kParams, 0), 1, false);
  double worst = 0;
  for (int32_t id = 0; id < kMaxVocab; ++id) {
    worst = std::max(worst, std::abs(race.Estimate(id, 0).log_time + race.Run(id, 0).score));
    const Race::Group group = race.Estimate(id);
    worst = std::max(worst, std::abs(group.log_first + race.Run(group.leader, 0).score));
  }
  EXPECT_LT(worst, Race::kMargin / 8);
}

}  // namespace
}  // namespace tokendraw
