#include "kernels/cuda/cuda_sampler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <chrono>
#include <numeric>
#include <set>
#include <thread>

#include "kernels/batch/control_table.h"
#include "kernels/reference/reference.h"
#include "kernels/testing/gpu.h"
#include "kernels/testing/rows.h"

namespace tokendraw {
namespace {

using testing::Check;
using testing::DeviceArray;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kRows = 32;
constexpr int kVocab = 51865;  // odd, so that rows are misaligned

class CudaSamplerTest : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    TD_NEED_GPU();
    cuda::Launcher::ForgetRefusalsForTest();
    testing::Random random(1);
    for (int row = 0; row < kRows; ++row) {
      const auto values =
          MakeRow(row % 2 ? testing::RowKind::kFlat : testing::RowKind::kPeaked, kVocab, random);
      host_logits_.insert(host_logits_.end(), values.begin(), values.end());
    }
    logits_ = std::make_unique<DeviceArray<float>>(host_logits_);
    tokens_ = std::make_unique<DeviceArray<int32_t>>(kRows);
    stream_ = cuda::CreateStream().value();
    sampler_ = Create(false);
  }

  static std::unique_ptr<CudaSampler> Create(bool no_workspace) {
    return CudaSampler::Create({.form = GetParam(),
                                .max_outputs = kRows,
                                .max_control_bytes = 1 << 20,
                                .no_workspace = no_workspace})
        .value();
  }

  // A different mode for each row.
  static std::vector<tokendraw_params> MixedParams(uint64_t offset) {
    std::vector<tokendraw_params> params(kRows);
    for (int i = 0; i < kRows; ++i) {
      params[i] = {.temperature = i % 7 ? 0.9 : 0,
                   .top_p = i % 3 ? 0.9 : 1,
                   .top_k = i % 5 ? 50 : 0,
                   .seed = 100U + i,
                   .offset = offset};
    }
    return params;
  }

  tokendraw_batch Call(std::span<const tokendraw_params> params) const {
    return {.struct_size = sizeof(tokendraw_batch),
            .dtype = TOKENDRAW_DTYPE_F32,
            .logits = logits_->get(),
            .rows = kRows,
            .vocab = kVocab,
            .params = params.data(),
            .num_params = std::ssize(params),
            .tokens = tokens_->get()};
  }

  int32_t Expected(int64_t row, const tokendraw_params& params, Task task = {}) const {
    int32_t token = 0;
    task.row = {&host_logits_[row * kVocab], kVocab};
    task.results.tokens = {&token, 1};
    task.params.temperature = params.temperature;
    task.params.top_p = params.top_p;
    task.params.top_k = params.top_k;
    task.params.seed = params.seed;
    task.params.offset = params.offset;
    task.params.stream = params.stream;
    SampleByReference(task);
    return token;
  }

  std::vector<int32_t> Expected(std::span<const tokendraw_params> params) const {
    std::vector<int32_t> tokens(params.size());
    for (int row = 0; row < std::ssize(params); ++row) tokens[row] = Expected(row, params[row]);
    return tokens;
  }

  std::vector<float> host_logits_;
  std::unique_ptr<DeviceArray<float>> logits_;
  std::unique_ptr<DeviceArray<int32_t>> tokens_;
  cuda::Stream stream_;
  std::unique_ptr<CudaSampler> sampler_;
};

TEST_P(CudaSamplerTest, OneEntryGivesEachOutputItsOwnStream) {
  const tokendraw_params one{.temperature = 1, .top_p = 1, .seed = 7, .stream = ~0U};
  ASSERT_EQ(sampler_->Sample(Call({&one, 1}), nullptr), absl::OkStatus());
  std::vector each(kRows, one);
  for (int i = 0; i < kRows; ++i) each[i].stream += i;
  EXPECT_EQ(tokens_->Read(), Expected(each));
}

TEST_P(CudaSamplerTest, ArgmaxNeedsNoParams) {
  ASSERT_EQ(sampler_->Argmax(Call({}), stream_.get()), absl::OkStatus());
  EXPECT_EQ(tokens_->Read(), Expected(std::vector<tokendraw_params>(kRows)));
}

TEST_P(CudaSamplerTest, BackToBackCallsDoNotWaitOrMixTheirParams) {
  constexpr int kCalls = 6;
  const cuda::Stream other = cuda::CreateStream().value();
  DeviceArray<int32_t> tokens(kCalls * kRows);
  ASSERT_EQ(sampler_->Sample(Call(MixedParams(0)), stream_.get()), absl::OkStatus());
  Check(cudaDeviceSynchronize());
  Check(cudaLaunchHostFunc(
      stream_.get(), [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(200)); },
      nullptr));
  std::vector<int32_t> expected;
  for (int call = 0; call < kCalls; ++call) {
    const auto params = MixedParams(call);
    tokendraw_batch batch = Call(params);
    batch.tokens = tokens.get() + call * kRows;
    ASSERT_EQ(sampler_->Sample(batch, call % 3 == 2 ? other.get() : stream_.get()),
              absl::OkStatus());
    if (call == 1) {
      EXPECT_EQ(cudaStreamQuery(stream_.get()), cudaErrorNotReady);
    }
  }
  for (int call = 0; call < kCalls; ++call) {
    std::ranges::copy(Expected(MixedParams(call)), std::back_inserter(expected));
  }
  EXPECT_EQ(tokens.Read(), expected);
}

TEST_P(CudaSamplerTest, GraphReplaysAdvanceTheOffsetAndDrawAfresh) {
  // The graph shifts a queue of parameters along, as a decoder's kernel would add 1 to the offset.
  constexpr int kReplays = 4;
  std::vector<tokendraw_params> steps;
  for (int step = 0; step <= kReplays; ++step)
    std::ranges::copy(MixedParams(step), std::back_inserter(steps));
  DeviceArray<tokendraw_params> queue(steps);
  DeviceArray<tokendraw_params> spare(steps.size());
  tokendraw_batch batch = Call({queue.get(), kRows});
  batch.flags = TOKENDRAW_DEVICE_PARAMS;
  const size_t rest = kReplays * kRows * sizeof(tokendraw_params);

  Check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeGlobal));
  EXPECT_THAT(sampler_->Sample(Call(MixedParams(0)), stream_.get()).message(), HasSubstr("graph"));
  ASSERT_EQ(sampler_->Sample(batch, stream_.get()), absl::OkStatus());
  Check(cudaMemcpyAsync(spare.get(), queue.get() + kRows, rest, cudaMemcpyDefault, stream_.get()));
  Check(cudaMemcpyAsync(queue.get(), spare.get(), rest, cudaMemcpyDefault, stream_.get()));
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  Check(cudaStreamEndCapture(stream_.get(), &graph));
  Check(cudaGraphInstantiate(&replay, graph));
  std::set<std::vector<int32_t>> draws;
  for (int step = 0; step < kReplays; ++step) {
    Check(cudaGraphLaunch(replay, stream_.get()));
    EXPECT_EQ(*draws.insert(tokens_->Read()).first, Expected(MixedParams(step)));
  }
  EXPECT_EQ(draws.size(), kReplays);
  Check(cudaGraphExecDestroy(replay));
  Check(cudaGraphDestroy(graph));
}

TEST_P(CudaSamplerTest, TakesTheCallersWorkspace) {
  const auto sampler = Create(true);
  const auto params = MixedParams(0);
  tokendraw_batch batch = Call(params);
  EXPECT_THAT(sampler->Sample(batch, nullptr).message(), HasSubstr("workspace is NULL"));
  DeviceArray workspace(std::vector(sampler->WorkspaceBytes(), std::byte{0xFF}));
  batch.workspace = workspace.get();
  EXPECT_THAT(sampler->Sample(batch, nullptr).message(), HasSubstr("workspace_bytes"));
  batch.workspace_bytes = sampler->WorkspaceBytes();
  ASSERT_EQ(sampler->Sample(batch, nullptr), absl::OkStatus());
  EXPECT_EQ(tokens_->Read(), Expected(params));
}

TEST_P(CudaSamplerTest, StreamOrderedWorkspaceRetainsNothing) {
  const auto sampler = Create(true);
  const auto params = MixedParams(0);
  cudaMemPool_t pool = nullptr;
  Check(cudaDeviceGetDefaultMemPool(&pool, 0));
  for (int rows = 2; rows <= kRows; ++rows) {
    tokendraw_batch batch = Call(std::span(params).first(rows));
    batch.rows = rows;
    batch.flags = TOKENDRAW_STREAM_WORKSPACE;
    ASSERT_EQ(sampler->Sample(batch, stream_.get()), absl::OkStatus());
    Check(cudaStreamSynchronize(stream_.get()));
    uint64_t reserved = 1;
    Check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved));
    EXPECT_EQ(reserved, 0) << "after a batch of " << rows;
  }
  EXPECT_EQ(tokens_->Read(), Expected(params));
}

template <typename Index>
void ExpectIndicesWork(CudaSampler& sampler, tokendraw_batch batch, int32_t of_row_5) {
  const std::vector<Index> indices = {5, kRows, 5, -1};
  const DeviceArray<Index> on_device(indices);
  const DeviceArray<int32_t> tokens(4);
  const DeviceArray<int32_t> reasons(4);
  batch.flags = sizeof(Index) == 8 ? TOKENDRAW_INT64_INDICES : 0;
  batch.indices = indices.data();
  batch.num_indices = 4;
  batch.tokens = tokens.get();
  batch.reasons = reasons.get();
  EXPECT_THAT(sampler.Argmax(batch, nullptr).message(), HasSubstr("indices[1] is 32"));
  batch.num_indices = 1;
  ASSERT_EQ(sampler.Argmax(batch, nullptr), absl::OkStatus());
  EXPECT_EQ(tokens.Read()[0], of_row_5);

  batch.flags |= TOKENDRAW_DEVICE_INDICES;
  batch.indices = on_device.get();
  batch.num_indices = 4;
  ASSERT_EQ(sampler.Argmax(batch, nullptr), absl::OkStatus());
  EXPECT_THAT(tokens.Read(), ElementsAre(of_row_5, -1, of_row_5, -1));
  EXPECT_THAT(reasons.Read(),
              ElementsAre(0, TOKENDRAW_REASON_INVALID_INDEX, 0, TOKENDRAW_REASON_INVALID_INDEX));
}

TEST_P(CudaSamplerTest, IndicesOfBothWidthsOnHostAndDevice) {
  ExpectIndicesWork<int32_t>(*sampler_, Call({}), Expected(5, {}));
  ExpectIndicesWork<int64_t>(*sampler_, Call({}), Expected(5, {}));
}

TEST_P(CudaSamplerTest, BadDeviceParamsFailTheirRowAlone) {
  auto params = MixedParams(0);
  auto expected = Expected(params);
  params[3].top_p = NAN;
  expected[3] = -1;
  const DeviceArray on_device(params);
  const DeviceArray<int32_t> reasons(kRows);
  tokendraw_batch batch = Call({on_device.get(), kRows});
  batch.flags = TOKENDRAW_DEVICE_PARAMS;
  batch.reasons = reasons.get();
  ASSERT_EQ(sampler_->Sample(batch, nullptr), absl::OkStatus());
  EXPECT_EQ(tokens_->Read(), expected);
  EXPECT_EQ(reasons.Read()[3], TOKENDRAW_REASON_INVALID_PARAMS);
}

TEST_P(CudaSamplerTest, DenseProbabilitiesUnderControlsAndMasks) {
  constexpr int kWords = CeilDiv(kVocab, 32);
  std::vector<uint32_t> mask(kRows * kWords);
  std::ranges::generate(mask, std::mt19937(2));
  std::vector<int32_t> history(3000);
  std::iota(history.begin(), history.end(), 0);
  std::vector<tokendraw_controls> controls(kRows);
  for (size_t i = 0; i < kRows; ++i) {
    controls[i] = {
        .output = {history.data(), 90 * i}, .repetition_penalty = 1.5F, .presence_penalty = 1};
  }
  const auto params = MixedParams(0);
  const DeviceArray device_mask(mask);
  const DeviceArray<float> probs(kRows * kVocab);
  tokendraw_batch batch = Call(params);
  batch.controls = controls.data();
  batch.num_controls = batch.mask_rows = kRows;
  batch.mask = device_mask.get();
  batch.mask_words = kWords;
  batch.probs = probs.get();
  ASSERT_EQ(sampler_->Sample(batch, stream_.get()), absl::OkStatus());

  std::vector<float> expected(kRows * kVocab);
  for (int row = 0; row < kRows; ++row) {
    const Task task{.params = {.repetition_penalty = 1.5, .presence_penalty = 1},
                    .controls = {.output_token_ids = {history.data(), 90 * row}},
                    .mask = {&mask[row * kWords], kWords},
                    .wanted = {.probs = true},
                    .results = {.probs = {&expected[row * kVocab], kVocab, Dtype::kF32}}};
    EXPECT_EQ(tokens_->Read()[row], Expected(row, params[row], task));
  }
  EXPECT_TRUE(probs.Read() == expected);
}

TEST_P(CudaSamplerTest, TheRoomThatTheHeaderStatesHoldsLongBiasLists) {
  constexpr int kIds = 16000;
  const auto sampler =
      CudaSampler::Create({.form = GetParam(),
                           .max_outputs = kRows,
                           .max_control_bytes = kRows * (CeilDiv(3 * kVocab, 8) + 8 * kIds)})
          .value();
  std::vector<int32_t> ids(kIds);
  std::iota(ids.begin(), ids.end(), 0);
  std::vector<float> biases(kIds, -1);
  biases.back() = 100;
  const std::vector controls(
      kRows, tokendraw_controls{
                 .biased = {ids.data(), kIds}, .biases = biases.data(), .repetition_penalty = 1});
  const auto params = MixedParams(0);
  tokendraw_batch batch = Call(params);
  batch.controls = controls.data();
  batch.num_controls = kRows;
  ASSERT_EQ(sampler->Sample(batch, nullptr), absl::OkStatus());
  EXPECT_EQ(tokens_->Read(), std::vector(kRows, ids.back()));
}

TEST_P(CudaSamplerTest, EditsCountOnBothSidesOfTheListsLimit) {
  constexpr int kRepeats = 10;
  static constexpr Draw kDraw = Draw::kRace;  // without top-k, only it takes the quick way
  const auto sampler =
      CudaSampler::Create({.form = GetParam(), .max_outputs = kRows, .max_control_bytes = 1 << 23})
          .value();
  const auto params = MixedParams(0);
  std::vector<std::vector<int32_t>> histories(kRows);
  std::vector<tokendraw_controls> controls;
  std::vector<int32_t> expected;
  for (int row = 0; row < kRows; ++row) {
    std::vector<int32_t>& history = histories[row];
    const int edits = kMaxListedEdits - 1 + row % 3;
    for (int i = 0; i < edits; ++i) history.push_back(i * (kVocab / edits));
    // The list's last token is favoured so much that it wins some draws.
    history.insert(history.end(), kRepeats, history.back());
    controls.push_back({.output = {history.data(), history.size()},
                        .repetition_penalty = 1,
                        .frequency_penalty = -1});
    const Task task{.params = {.frequency_penalty = -1, .draw = kDraw},
                    .controls = {.output_token_ids = {history.data(), edits + kRepeats}}};
    expected.push_back(Expected(row, params[row], task));
  }
  tokendraw_batch batch = Call(params);
  batch.controls = controls.data();
  batch.num_controls = kRows;
  const tokendraw_column draw{.name = "draw", .data = &kDraw, .dtype = TOKENDRAW_DTYPE_I64};
  batch.columns = &draw;
  batch.num_columns = 1;
  ASSERT_EQ(sampler->Sample(batch, nullptr), absl::OkStatus());
  EXPECT_EQ(tokens_->Read(), expected);
}

TEST_P(CudaSamplerTest, RefusesWhatWouldEndTheContext) {
  const auto params = MixedParams(0);
  tokendraw_batch batch = Call(params);
  batch.logits = host_logits_.data();
  EXPECT_THAT(sampler_->Sample(batch, nullptr).message(), HasSubstr("logits is in host memory"));
  batch.logits = reinterpret_cast<const char*>(logits_->get()) + 2;
  EXPECT_THAT(sampler_->Sample(batch, nullptr).message(), HasSubstr("logits is misaligned"));
  const uint32_t host_mask = 1;
  batch = Call(params);
  batch.mask = &host_mask;
  batch.mask_rows = batch.mask_words = 1;
  EXPECT_THAT(sampler_->Sample(batch, nullptr).message(), HasSubstr("mask is in host memory"));
}

TEST_P(CudaSamplerTest, ARefusedLaunchFallsBackAndIsRemembered) {
  const auto form = static_cast<cuda::Form>(GetParam());
  const auto launcher = cuda::Launcher::Create(0, form).value();
  const DeviceArray<std::byte> scratch(launcher.ScratchBytes());
  Batch batch{.logits = Column::Dense(logits_->get(), Dtype::kF32, Place::kDevice, kVocab),
              .rows = kRows,
              .common = {.temperature = 0},
              .outputs = kRows,
              .results = {.tokens = Column::Dense(tokens_->get(), Dtype::kI32, Place::kDevice)}};
  // No GPU has clusters this large, or holds this many blocks at once.
  ASSERT_EQ(launcher.Launch({{&batch, 1}, nullptr, 256}, scratch.get(), nullptr), absl::OkStatus());
  EXPECT_EQ(tokens_->Read(), Expected(std::vector<tokendraw_params>(kRows)));
  EXPECT_EQ(cuda::Launcher::Create(0, form)->form(), cuda::Form::kOneBlock);

  cuda::Launcher::ForgetRefusalsForTest();
  batch.outputs = 0;
  EXPECT_FALSE(launcher.Launch({{&batch, 1}, nullptr, 2}, scratch.get(), nullptr).ok())
      << "an empty grid";
  EXPECT_TRUE(form == cuda::Form::kOneBlock || launcher.form() != cuda::Form::kOneBlock);
}

INSTANTIATE_TEST_SUITE_P(Forms, CudaSamplerTest,
                         ::testing::Values(TOKENDRAW_FORM_AUTO, TOKENDRAW_FORM_COOPERATIVE,
                                           TOKENDRAW_FORM_ONE_BLOCK));

}  // namespace
}  // namespace tokendraw
