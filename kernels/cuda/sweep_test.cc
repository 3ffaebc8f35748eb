// The kernel against the reference, bit for bit, in every launch shape. For slow tools such as
// compute-sanitizer, TOKENDRAW_SWEEP_SCALE scales the number of rows.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <iostream>
#include <thread>

#include "kernels/batch/staging.h"
#include "kernels/cuda/launch_shapes.h"
#include "kernels/cuda/layout.h"
#include "kernels/reference/reference.h"
#include "kernels/testing/gpu.h"
#include "kernels/testing/rows.h"
#include "kernels/testing/scenario.h"

namespace tokendraw::cuda {

const void* DivideTestKernel();

namespace {

using testing::Check;
using testing::Scenario;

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
                      [](const Batch& batch) { return IsLean(batch) + IsPlainGreedy(batch); });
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
      const auto other = std::ranges::find(rest, !IsLean(rest[0]), IsLean);
      count =
          first == 0 || IsPlainGreedy(rest[0]) ? 1 : std::min<size_t>(step, other - rest.begin());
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
  testing::DeviceArray<std::byte> scratch_{kScratchBytes};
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

TEST(Divide, EqualsTheOperatorOnFourBillionPairs) {
  TD_NEED_GPU();
  const testing::DeviceArray wrong(std::vector<int32_t>{0});
  int32_t* address = wrong.get();
  void* argument = static_cast<void*>(&address);
  Check(cudaLaunchKernel(DivideTestKernel(), 4096, 256, &argument, 0, nullptr));
  EXPECT_EQ(wrong.Read()[0], 0);
}

TEST(Sweep, SmallVocabularies) { Sweep(0, 1'000'000, 1, 4096); }
TEST(Sweep, MiddleVocabularies) { Sweep(10'000'000, 10'000, 4096, 300'000); }
TEST(Sweep, Vocabulary128256) { Sweep(20'000'000, 20'000, 128'256, 128'256); }
TEST(Sweep, LargestVocabulary) { Sweep(30'000'000, 500, kMaxVocab, kMaxVocab); }

}  // namespace
}  // namespace tokendraw::cuda
