// The race on the GPU, where its rough scores and weights are closest to deciding wrongly.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "kernels/batch/staging.h"
#include "kernels/cuda/launch_shapes.h"
#include "kernels/cuda/reference_tokens.h"
#include "kernels/testing/gpu.h"
#include "kernels/testing/race_row.h"
#include "kernels/testing/rows.h"

namespace tokendraw::cuda {
namespace {

TEST(Race, AMillionDrawsEqualTheDefinitionInEveryLaunchShape) {
  TD_NEED_GPU();
  const testing::RaceRow row;
  std::vector<int32_t> expected(1 << 20);
  for (uint32_t i = 0; i < expected.size(); ++i) expected[i] = row.Winner(i, 0);
  const testing::DeviceArray logits(row.values);
  for (const LaunchShape& shape : Shapes()) {
    const Launcher launcher = Launcher::Create(0, shape.form).value();
    const testing::DeviceArray<std::byte> scratch(kScratchBytes);
    const testing::DeviceArray tokens(std::vector<int32_t>(expected.size(), -2));
    const Batch batch{
        .logits = {logits.get(), 0, 300, Dtype::kF32, Place::kDevice},
        .rows = 1,
        .common = testing::RaceRow::kParams,
        .results = {.tokens = Column::Dense(tokens.get(), Dtype::kI32, Place::kDevice)}};
    const int64_t step = launcher.form() == Form::kCooperative ? 128 / shape.team_size : 1 << 16;
    for (int64_t first = 0; first < std::ssize(expected); first += step) {
      const Batch piece = Staging({.gpu = true}).Stage(batch, first, step);
      CHECK_OK(launcher.Launch({{&piece, 1}, nullptr, shape.team_size}, scratch.get(), nullptr));
    }
    EXPECT_TRUE(tokens.Read() == expected)
        << "form " << static_cast<int>(shape.form) << " x" << shape.team_size;
  }
}

// Puts each output's limit next to the weight above its unfiltered winner, from far inside the
// margin of the rough weights to outside it.
std::vector<double> TopPsNearTheWinners(const std::vector<float>& row, const Params& common,
                                        int outputs) {
  testing::Random random(row.size());
  const Weigher weigher{std::ranges::max(row), WeightScale(common.temperature), false};
  std::vector<double> top_ps;
  for (Params params = common; params.stream < outputs; ++params.stream) {
    const Race race(WordsOf(params, 0), params.temperature, false);
    Runner best;
    for (int32_t id = 0; id < std::ssize(row); ++id) {
      if (const Runner runner = race.Run(id, row[id]); runner.Beats(best)) best = runner;
    }
    double above = 0;
    double total = 0;
    for (const float value : row) {
      total += static_cast<double>(weigher(value));
      if (value > best.value) above += static_cast<double>(weigher(value));
    }
    const double gap = (random() % 2 ? 1 : -1) * std::exp2(testing::Uniform(random, -30, -10));
    top_ps.push_back(std::clamp(above / total / kSlack + gap, 0.5, 1.0));
  }
  return top_ps;
}

TEST(Race, AWinnerAtTheEdgeOfTheNucleusIsJudgedExactly) {
  TD_NEED_GPU();
  for (const auto& [vocab, outputs, top_k] :
       {std::tuple{1000, 4000, 0}, {40'001, 100, 0}, {150, 4000, 120}}) {
    testing::Random random(vocab);
    const std::vector<float> row = testing::MakeRow(testing::RowKind::kFlat, vocab, random);
    const Params common{.temperature = 0.7,
                        .top_k = top_k,
                        .seed = 5,
                        .filter_order = FilterOrder::kJoint,
                        .draw = Draw::kRace};
    ExpectReferenceTokens(row, common, TD_PARAM_INDEX(top_p),
                          TopPsNearTheWinners(row, common, outputs));
  }
}

// The streams, among the first few million, whose race passes a test.
template <typename Test>
std::vector<int64_t> StreamsWhere(Params params, Test test) {
  std::vector<int64_t> streams;
  for (; params.stream < 4'000'000 && streams.size() < 200; ++params.stream) {
    if (test(Race(WordsOf(params, 0), params.temperature, false))) streams.push_back(params.stream);
  }
  EXPECT_GE(streams.size(), 10);
  return streams;
}

TEST(Race, AMaximumThatArrivesVeryLateCanLose) {
  TD_NEED_GPU();
  std::vector<float> row(4000, -10.5F);
  row[777] = 0;
  const Params common{.seed = 3, .draw = Draw::kRace};
  const auto late = [](const Race& race) { return race.Run(777, 0).time > 12; };
  ExpectReferenceTokens(row, common, TD_PARAM_INDEX(stream), StreamsWhere(common, late));
}

TEST(Race, ANearTieIsSettledExactlyOnEveryWay) {
  TD_NEED_GPU();
  std::vector<float> row(2000);
  for (size_t id = 0; id < row.size(); ++id)
    row[id] = -60 - 0.01F * static_cast<float>(id * 37 % 2000);
  row[5] = -20;
  row[1500] = -20.5F;
  const Params common{.seed = 4, .draw = Draw::kRace};
  const std::vector<int64_t> streams = StreamsWhere(common, [&](const Race& race) {
    return std::abs(race.Run(5, row[5]).score - race.Run(1500, row[1500]).score) < 2e-5;
  });
  for (Params params : {Params{}, Params{.top_p = 0.99}, Params{.top_k = 3},
                        Params{.top_p = 0.99, .top_k = 3, .filter_order = FilterOrder::kJoint},
                        Params{.top_k = 3, .epsilon_cutoff = 0.01}}) {
    params.seed = common.seed;
    params.draw = common.draw;
    ExpectReferenceTokens(row, params, TD_PARAM_INDEX(stream), streams);
  }
}

}  // namespace
}  // namespace tokendraw::cuda
