// The C ABI's own checks, on the CPU. Python's tests cover what it computes.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <string>
#include <vector>

#include "kernels/capi/tokendraw.h"

namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CapiTest : public ::testing::Test {
 protected:
  CapiTest() {
    const tokendraw_options options{.struct_size = sizeof(options), .device = TOKENDRAW_CPU};
    EXPECT_EQ(tokendraw_create(&options, &sampler_), 0);
  }
  ~CapiTest() override { tokendraw_destroy(sampler_); }

  // The error, or nothing.
  std::string Argmax(const std::vector<tokendraw_column>& columns) {
    call_.batch.columns = columns.data();
    call_.batch.num_columns = columns.size();
    return tokendraw_argmax(sampler_, &call_.batch, nullptr) == 0 ? "" : tokendraw_last_error();
  }

  tokendraw_sampler* sampler_ = nullptr;
  const std::array<float, 6> logits_ = {1, 3, 2, 6, 4, 5};
  std::array<int32_t, 2> tokens_{};
  struct {
    tokendraw_batch batch;
    int64_t later_field;
  } call_{{.struct_size = sizeof(tokendraw_batch),
           .dtype = TOKENDRAW_DTYPE_F32,
           .logits = logits_.data(),
           .rows = 2,
           .vocab = 3,
           .tokens = tokens_.data()}};
};

TEST_F(CapiTest, ANewerCallerRunsUnlessItUsesANewerField) {
  call_.batch.struct_size = sizeof(call_);
  EXPECT_EQ(Argmax({}), "");
  EXPECT_THAT(tokens_, ElementsAre(1, 0));
  call_.later_field = 1;
  EXPECT_THAT(Argmax({}), HasSubstr("needs a newer libtokendraw"));
}

TEST_F(CapiTest, ABadValueFailsTheCallOnTheHostAndItsOutputOnTheDevice) {
  const std::array<int64_t, 2> banned = {1, 3};
  tokendraw_column column{"banned_token_ids", banned.data(), TOKENDRAW_DTYPE_I64, 0, 2};
  EXPECT_THAT(Argmax({column}), HasSubstr("banned_token_ids[0] is 3"));
  column.flags = TOKENDRAW_COLUMN_DEVICE;
  EXPECT_EQ(Argmax({column}), "");
  EXPECT_THAT(tokens_, ElementsAre(2, -1));
}

TEST_F(CapiTest, AColumnThatWouldBeReadOutOfBoundsIsRefused) {
  std::array<int64_t, 8> room{};
  constexpr uint32_t kDevice = TOKENDRAW_COLUMN_DEVICE;
  const std::vector<std::pair<tokendraw_column, const char*>> cases = {
      {{"top_q", room.data(), TOKENDRAW_DTYPE_F64}, "top_q"},
      {{"top_k", nullptr, TOKENDRAW_DTYPE_I64}, "top_k is NULL"},
      {{"top_k", room.data(), 9}, "unknown dtype"},
      {{"top_k", room.data(), TOKENDRAW_DTYPE_F64}, "integers"},
      {{"seed", room.data(), TOKENDRAW_DTYPE_I64, 0, 3}, "entries of seed is 3"},
      {{"seed", room.data(), TOKENDRAW_DTYPE_I64, kDevice, 2, 1, 4}, "seed is misaligned"},
      {{"mask", room.data(), TOKENDRAW_DTYPE_I64, kDevice, 2}, "int32 or uint32"},
      {{"logit_bias_ids", room.data(), TOKENDRAW_DTYPE_I64, kDevice, 2}, "logit_bias_values"},
      {{"drafts", room.data(), TOKENDRAW_DTYPE_I64, kDevice, 1, 2}, "the number of outputs is 2"},
      {{"probs", room.data(), TOKENDRAW_DTYPE_F32, kDevice, 2, 2}, "the width of probs is 2"},
      {{"tokens", room.data(), TOKENDRAW_DTYPE_F16, kDevice, 2}, "int32 or int64"},
      {{"target_ranks", room.data(), TOKENDRAW_DTYPE_I32, kDevice, 2}, "target_ids is NULL"}};
  for (const auto& [column, cause] : cases) EXPECT_THAT(Argmax({column}), HasSubstr(cause));
}

}  // namespace
