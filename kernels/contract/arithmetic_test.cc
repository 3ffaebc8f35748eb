#include "kernels/contract/arithmetic.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "kernels/contract/plan.h"
#include "kernels/testing/rows.h"

namespace tokendraw {
namespace {

// The known answers that Random123 publishes for Philox4x32-10.
TEST(RandomBits, IsPhilox) {
  EXPECT_EQ(RandomBits({}, 0), 0xE169C58D6627E8D5);
  EXPECT_EQ(RandomBits({.seed = ~0ULL, .offset = ~0ULL, .stream = ~0U}, ~0U), 0x41C83B0E408F276D);
  EXPECT_EQ(
      RandomBits({.seed = 0x299F31D0A4093822, .offset = 0x85A308D3243F6A88, .stream = 0x13198A2E},
                 0x03707344),
      0x94FDCCEBD16CFE09);
}

TEST(Key, OrdersAsFloatsDoWithOneZero) {
  const float ascending[] = {-kInfinity, kLowest, -1,       -0x1p-149F, 0,
                             0x1p-149F,  1,       kHighest, kInfinity};
  for (size_t i = 0; i < std::size(ascending); ++i) {
    EXPECT_EQ(FromKey(ToKey(ascending[i])), ascending[i]);
    EXPECT_TRUE(i == 0 || ToKey(ascending[i - 1]) < ToKey(ascending[i]));
  }
  EXPECT_EQ(ToKey(-0.0F), ToKey(0.0F));
}

TEST(WidenF16, IsExactForEveryValue) {
  for (uint32_t bits = 0; bits < 0x7C00; ++bits) {
    const int exponent = static_cast<int>(bits >> 10);
    const double value =
        std::ldexp(bits % 1024 + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
    ASSERT_EQ(WidenF16(bits), value);
    ASSERT_EQ(WidenF16(bits | 0x8000), -value);
  }
  EXPECT_EQ(WidenF16(0xFC00), -kInfinity);
  EXPECT_TRUE(std::isnan(WidenF16(0x7C01)));
}

uint64_t WeightOf(float value, float max, float scale) { return Weigher{max, scale, false}(value); }

TEST(LogitWeight, HasExactEnds) {
  for (const double temperature : {1e-300, 0.7, 1.0, 1e300}) {
    const float scale = WeightScale(temperature);
    EXPECT_EQ(WeightOf(-3.5F, -3.5F, scale), kTopWeight);
    EXPECT_EQ(WeightOf(kInfinity, kInfinity, scale), kTopWeight);
    EXPECT_EQ(WeightOf(kHighest, kInfinity, scale), 0);
    EXPECT_EQ(WeightOf(-kInfinity, 0, scale), 0);
  }
  EXPECT_EQ(WeightOf(-28, 0, WeightScale(1)), 0);
}

TEST(LogitWeight, GivesADistributionWithin2e6OfFloat64) {
  testing::Random random(1);
  for (const auto kind :
       {testing::RowKind::kPeaked, testing::RowKind::kFlat, testing::RowKind::kTieHeavy}) {
    const std::vector<float> row = MakeRow(kind, kMaxVocab, random);
    const float max = std::ranges::max(row);
    for (const double temperature : {0.1, 0.7, 1.0, 3.0}) {
      const auto exact = [&](float value) { return std::exp((double{value} - max) / temperature); };
      const auto ours = [&](float value) {
        return static_cast<double>(WeightOf(value, max, WeightScale(temperature)));
      };
      double exact_total = 0;
      double our_total = 0;
      double distance = 0;
      for (const float value : row) exact_total += exact(value), our_total += ours(value);
      for (const float value : row)
        distance += std::abs(exact(value) / exact_total - ours(value) / our_total) / 2;
      EXPECT_LT(distance, 2e-6) << temperature;
    }
  }
}

TEST(Log, AgreesWithTheLibraryOverAllMagnitudes) {
  EXPECT_EQ(Log(1), 0);
  testing::Random random(1);
  for (int exponent = -1073; exponent < 1023; ++exponent) {
    const double value = std::ldexp(testing::Uniform(random, 1, 2), exponent);
    ASSERT_NEAR(Log(value), std::log(value), 1e-12);
  }
}

TEST(Plan, NeverFiltersOutTheMaximum) {
  const Plan plan = MakePlan({.temperature = 1e-300, .top_p = 0, .min_p = 1}, 10, false);
  EXPECT_EQ(plan.MinPCutoff(5), 5);
  EXPECT_EQ(plan.TopPLimit(kTopWeight), 1);
}

}  // namespace
}  // namespace tokendraw
