// For tests that aim one parameter at a margin of the kernel.
#ifndef KERNELS_CUDA_REFERENCE_TOKENS_H_
#define KERNELS_CUDA_REFERENCE_TOKENS_H_

#include <gtest/gtest.h>

#include <vector>

#include "kernels/batch/staging.h"
#include "kernels/cuda/launcher.h"
#include "kernels/reference/reference.h"
#include "kernels/testing/gpu.h"

namespace tokendraw::cuda {

// Draws from one row, with a value of one parameter for each output.
template <typename T>
void ExpectReferenceTokens(const std::vector<float>& row, const Params& common, int param,
                           const std::vector<T>& values) {
  const Launcher launcher = Launcher::Create(0, Form::kAuto).value();
  const auto describe = [&](const float* logits, const T* each, const int32_t* tokens) {
    Batch batch{
        .logits = {logits, 0, static_cast<int32_t>(row.size()), Dtype::kF32, Place::kDevice},
        .rows = 1,
        .common = common,
        .results = {.tokens = Column::Dense(tokens, Dtype::kI32, Place::kDevice)}};
    batch.params[param] = Column::Dense(each, GetParam(common, param).dtype, Place::kDevice);
    return Staging({.gpu = true}).Stage(batch, 0, std::ssize(values));
  };
  std::vector<int32_t> expected(values.size());
  const Batch on_host = describe(row.data(), values.data(), expected.data());
  for (int i = 0; i < on_host.outputs; ++i) SampleByReference(TaskOf(on_host, i));
  const testing::DeviceArray logits(row);
  const testing::DeviceArray each(values);
  for (const int team_size : {1, 8}) {
    const testing::DeviceArray tokens(std::vector<int32_t>(values.size(), -2));
    const Batch batch = describe(logits.get(), each.get(), tokens.get());
    const bool clusters = launcher.form() == Form::kCluster;
    CHECK_OK(launcher.Launch({{&batch, 1}, nullptr, clusters ? team_size : 1}, nullptr, nullptr));
    EXPECT_TRUE(tokens.Read() == expected) << row.size() << " x" << team_size;
  }
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_REFERENCE_TOKENS_H_
