// The kernel against the reference, bit for bit, in every launch shape. For slow tools such as
// compute-sanitizer, TOKENDRAW_SWEEP_SCALE scales the number of rows, and TOKENDRAW_SWEEP_SHAPE
// picks one entry of kShapes.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <iostream>
#include <thread>

#include "kernels/batch/staging.h"
#include "kernels/cuda/launcher.h"
#include "kernels/reference/reference.h"
#include "kernels/testing/gpu.h"
#include "kernels/testing/race_row.h"
#include "kernels/testing/rows.h"
#include "kernels/testing/scenario.h"

namespace tokendraw::cuda {
namespace {

using testing::Check;
using testing::Scenario;

struct LaunchShape {
  Form form;
  int team_size;
};

constexpr LaunchShape kShapes[] = {
    {Form::kOneBlock, 1}, {Form::kAuto, 2},        {Form::kAuto, 4},        {Form::kAuto, 8},
    {Form::kAuto, 16},    {Form::kCooperative, 2}, {Form::kCooperative, 16}};

std::span<const LaunchShape> Shapes() {
  const char* only = std::getenv("TOKENDRAW_SWEEP_SHAPE");
  const std::span<const LaunchShape> all = kShapes;
  return only ? all.subspan(std::atoi(only) % all.size(), 1) : all;
}

// One thread's buffers and stream.
class Bench {
 public:
  // Returns the differences from the reference, over all launch shapes.
  std::vector<std::string> Compare(const std::vector<Scenario>& scenarios) {
    std::vector<std::byte> input;
    std::vector<std::byte> expected;
    std::vector<Batch> batches;
    Staging staging({.gpu = true}, {actual_.get(), staged_.get(), kBufferBytes});
    for (const Scenario& scenario : scenarios) {
      batches.push_back(staging.Stage(
          scenario.Place(input_.get() + input.size(), results_.get() + expected.size()), 0, 1));
      input.insert(input.end(), scenario.input().begin(), scenario.input().end());
      const auto results = scenario.Run(SampleByReference);
      expected.insert(expected.end(), results.begin(), results.end());
    }
    CHECK_LE(std::max(input.size(), expected.size()), kBufferBytes);
    Copy(input_.get(), input.data(), input.size());
    std::ranges::sort(batches, std::greater(),
                      [](const Batch& batch) { return batch.lean + (batch.lean && batch.greedy); });
    const OutputRef* outputs = staging.AppendOutputs(batches);
    CHECK_LE(staging.bytes(), kBufferBytes);
    Copy(staged_.get(), actual_.get(), staging.front_bytes());

    std::vector<std::string> differences;
    for (const LaunchShape& shape : Shapes()) {
      Check(cudaMemsetAsync(results_.get(), static_cast<int>(Scenario::kUnwritten), expected.size(),
                            stream_.get()));
      Launch(shape, batches, outputs);
      Copy(actual_.get(), results_.get(), expected.size());
      size_t offset = 0;
      for (const Scenario& scenario : scenarios) {
        scenario.Normalize(actual_.get() + offset);
        const std::string difference =
            scenario.Difference(&expected[offset], actual_.get() + offset);
        offset += scenario.result_bytes();
        if (difference.empty()) continue;
        differences.push_back(
            absl::StrCat("form ", shape.form, " x", shape.team_size, " ", difference));
      }
    }
    return differences;
  }

  static constexpr int kMaxBatch = 256;

 private:
  static constexpr size_t kBufferBytes = 64 << 20;

  void Copy(void* to, const void* from, size_t bytes) {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()));
    Check(cudaStreamSynchronize(stream_.get()));
  }

  void Launch(const LaunchShape& shape, std::span<const Batch> batches, const OutputRef* outputs) {
    const Launcher& launcher = launchers_[static_cast<int>(shape.form)];
    const size_t step =
        launcher.form() == Form::kCooperative ? 64 / shape.team_size : batches.size();
    // The first goes alone, because a lone batch takes another way into the kernel. The lean ones,
    // which come first, go apart from the others, and the greedy among them alone, to reach their
    // kernels.
    for (size_t first = 0, count = 1; first < batches.size(); first += count) {
      const auto rest = batches.subspan(first);
      const auto other = std::ranges::find(rest, !rest[0].lean, &Batch::lean);
      count = first == 0 || (rest[0].lean && rest[0].greedy)
                  ? 1
                  : std::min<size_t>(step, other - rest.begin());
      CHECK_OK(launcher.Launch({rest.first(count), outputs + first, shape.team_size},
                               scratch_.get(), stream_.get()));
    }
    CHECK(shape.team_size == 1 || launcher.form() != Form::kOneBlock) << "the launch was refused";
  }

  const Launcher automatic_ = Launcher::Create(0, Form::kAuto).value();
  const std::array<Launcher, 4> launchers_ = {automatic_, automatic_,
                                              Launcher::Create(0, Form::kCooperative).value(),
                                              Launcher::Create(0, Form::kOneBlock).value()};
  Stream stream_ = CreateStream().value();
  testing::DeviceArray<std::byte> input_{kBufferBytes};
  testing::DeviceArray<std::byte> results_{kBufferBytes};
  testing::DeviceArray<std::byte> scratch_{launchers_[2].ScratchBytes()};
  testing::DeviceArray<std::byte> staged_{kBufferBytes};
  PinnedMemory actual_ = AllocatePinned(kBufferBytes).value();
};

// Vocabularies are spread evenly over the octaves, and mixed within a batch.
void Sweep(uint64_t first_seed, int64_t rows, int least_vocab, int most_vocab) {
  TD_NEED_GPU();
  const char* scale = std::getenv("TOKENDRAW_SWEEP_SCALE");
  rows = std::llround(std::ceil(static_cast<double>(rows) * (scale ? std::atof(scale) : 1)));
  const int64_t batch = std::clamp((2 << 20) / most_vocab, 1, Bench::kMaxBatch);
  static std::vector<Bench> benches(
      scale && std::atof(scale) < 0.01 ? 1 : std::thread::hardware_concurrency());
  std::atomic<int64_t> next = 0;
  std::atomic<int> failures = 0;
  const auto run = [&](Bench& bench) {
    for (int64_t first = 0; failures < 20 && (first = next.fetch_add(batch)) < rows;) {
      testing::Random random(first_seed + first);
      std::vector<Scenario> scenarios;
      for (int64_t row = first; row < std::min(first + batch, rows); ++row) {
        const double octave =
            testing::Uniform(random, std::log2(least_vocab), std::log2(most_vocab));
        scenarios.emplace_back(first_seed + row, static_cast<int>(std::lround(std::exp2(octave))));
      }
      for (const std::string& difference : bench.Compare(scenarios)) {
        if (++failures <= 20) ADD_FAILURE() << difference;
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(benches.size());
    for (Bench& bench : benches) threads.emplace_back(run, std::ref(bench));
  }
  EXPECT_EQ(failures, 0);
  std::cout << rows << " rows in " << Shapes().size() << " launch shapes\n";
}

TEST(Sweep, SmallVocabularies) { Sweep(0, 1'000'000, 1, 4096); }
TEST(Sweep, MiddleVocabularies) { Sweep(10'000'000, 10'000, 4096, 300'000); }
TEST(Sweep, Vocabulary128256) { Sweep(20'000'000, 20'000, 128'256, 128'256); }
TEST(Sweep, LargestVocabulary) { Sweep(30'000'000, 500, kMaxVocab, kMaxVocab); }

TEST(Race, AMillionDrawsEqualTheDefinitionInEveryLaunchShape) {
  TD_NEED_GPU();
  const testing::RaceRow row;
  std::vector<int32_t> expected(1 << 20);
  for (uint32_t i = 0; i < expected.size(); ++i) expected[i] = row.Winner(i, 0);
  const testing::DeviceArray logits(row.values);
  for (const LaunchShape& shape : Shapes()) {
    const Launcher launcher = Launcher::Create(0, shape.form).value();
    const testing::DeviceArray<std::byte> scratch(launcher.ScratchBytes());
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
  const Launcher launcher = Launcher::Create(0, Form::kAuto).value();
  for (const auto& [vocab, outputs] : {std::pair{1000, 4000}, {40'001, 100}}) {
    testing::Random random(vocab);
    const std::vector<float> row = testing::MakeRow(testing::RowKind::kFlat, vocab, random);
    const Params common{.temperature = 0.7, .seed = 5, .draw = Draw::kRace};
    const std::vector<double> top_ps = TopPsNearTheWinners(row, common, outputs);
    const auto describe = [&](const float* logits, const double* top_p, const int32_t* tokens) {
      Batch batch{.logits = {logits, 0, vocab, Dtype::kF32, Place::kDevice},
                  .rows = 1,
                  .common = common,
                  .results = {.tokens = Column::Dense(tokens, Dtype::kI32, Place::kDevice)}};
      batch.params[TD_PARAM_INDEX(top_p)] = Column::Dense(top_p, Dtype::kF64, Place::kDevice);
      return Staging({.gpu = true}).Stage(batch, 0, outputs);
    };
    std::vector<int32_t> expected(outputs);
    const Batch on_host = describe(row.data(), top_ps.data(), expected.data());
    for (int i = 0; i < outputs; ++i) SampleByReference(TaskOf(on_host, i));
    const testing::DeviceArray logits(row);
    const testing::DeviceArray top_p(top_ps);
    for (const int team_size : {1, 8}) {
      const testing::DeviceArray tokens(std::vector<int32_t>(outputs, -2));
      const Batch batch = describe(logits.get(), top_p.get(), tokens.get());
      const bool clusters = launcher.form() == Form::kCluster;
      CHECK_OK(launcher.Launch({{&batch, 1}, nullptr, clusters ? team_size : 1}, nullptr, nullptr));
      EXPECT_TRUE(tokens.Read() == expected) << vocab << " x" << team_size;
    }
  }
}

}  // namespace
}  // namespace tokendraw::cuda
