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
    for (size_t first = 0; first < batches.size(); first += step) {
      // The first goes alone, because a lone batch takes another way into the kernel.
      const auto some = batches.subspan(first, std::min(step, batches.size() - first));
      CHECK_OK(launcher.Launch({some.first(1), nullptr, shape.team_size}, scratch_.get(),
                               stream_.get()));
      if (some.size() == 1) continue;
      CHECK_OK(launcher.Launch({some.subspan(1), outputs + first + 1, shape.team_size},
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

}  // namespace
}  // namespace tokendraw::cuda
