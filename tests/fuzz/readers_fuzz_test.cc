#include <gtest/gtest.h>

#include <vector>

#include "absl/strings/escaping.h"
#include "client/cli/matrix.h"
#include "tests/fuzz/mutate.h"

namespace tokendraw::cli {
namespace {

std::string WithLength(const std::string& header, size_t length_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), length_bytes) + header +
         std::string(24, '\x3C');
}

TEST(ReadersFuzz, EveryFileGivesAWholeMatrixOrAMessage) {
  const std::string npy("\x93NUMPY\x01\x00", 8);
  const std::vector<std::string> seeds = {
      npy + WithLength("{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }\n", 2),
      npy + WithLength("{'descr': '>f2', 'fortran_order': True, 'shape': (3, 1, 4), }\n", 2),
      WithLength(
          R"({"__metadata__":{"a":"b"},"x":{"dtype":"BF16","shape":[2,6],"data_offsets":[0,24]}})",
          8),
      R"({"logits": [[1.5, -Infinity, "NaN"], [2e3, 0, -1]], "note": "a \" b"})",
      "\xEF\xBB\xBFTitle\r\n\r\n,a,b\r\n0,1.5,-inf\r\n1,\"2.5\",3\r\n",
      "a;b\n1,5;2,25\n-3,0;4\n",
      "3 2 2 1\n",
      std::string("\xFF\xFE"
                  "3\0 \0"
                  "2\0\n\0",
                  10)};
  constexpr std::string_view kWords[] = {"\n",  "\r",   ",",    ";", "\t",   "\"", "[",    "]",
                                         "{",   "}",    "(",    ")", ":",    "\\", "-",    ".",
                                         "inf", "null", "1e99", "#", "True", "f8", "0,1,2"};
  auto random = fuzz::Generator();
  const auto maybe = [&]() {
    return random() % 4 ? std::nullopt : std::optional<bool>(random() % 2);
  };
  for (const std::string& seed : seeds)
    ASSERT_EQ(ReadMatrix(seed, {}).status(), absl::OkStatus()) << seed;
  uint64_t accepted = 0;
  for (uint64_t round = 0; round < fuzz::Rounds(); ++round) {
    const std::string mutated = fuzz::Mutate(seeds[round % seeds.size()], kWords, random);
    // Of exactly its size, so that ASan sees a read past the end.
    const std::vector<char> file(mutated.begin(), mutated.end());
    const auto matrix =
        ReadMatrix({file.data(), file.size()}, {.header = maybe(), .index_column = maybe()});
    if (!matrix.ok()) {
      ASSERT_TRUE(absl::IsInvalidArgument(matrix.status())) << absl::CEscape(mutated);
      ASSERT_FALSE(matrix.status().message().empty());
      continue;
    }
    ++accepted;
    ASSERT_FALSE(matrix->data.empty()) << absl::CEscape(mutated);
    ASSERT_EQ(matrix->data.size(),
              size_t{matrix->rows} * matrix->vocab * (matrix->dtype == v1::DTYPE_F32 ? 4 : 2));
  }
  EXPECT_GT(accepted, fuzz::Rounds() / 20);
}

}  // namespace
}  // namespace tokendraw::cli
