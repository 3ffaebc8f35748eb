// The checks that the server and the library share. Each failure is INVALID_ARGUMENT and names
// the field, its value and what is allowed.
#ifndef KERNELS_VALIDATE_H_
#define KERNELS_VALIDATE_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "kernels/controls.h"
#include "kernels/status.h"
#include "kernels/task.h"

namespace tokendraw {

absl::Status ValidateParams(const Params& params, bool probabilities);
absl::Status ValidateControls(const ControlLists& lists, int32_t vocab, bool probabilities);

template <typename Value>
absl::Status ValidateRange(std::string_view field, Value value, int64_t least, int64_t most) {
  if (std::cmp_greater_equal(value, least) && std::cmp_less_equal(value, most)) {
    return absl::OkStatus();
  }
  return BadField(field, value, "in [", least, ", ", most, "]");
}

// Every index is in [0, size).
template <typename Index>
absl::Status ValidateIndices(std::string_view field, std::span<const Index> indices, int64_t size) {
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] < 0 || indices[i] >= size) {
      return ValidateRange(absl::StrCat(field, "[", i, "]"), indices[i], 0, size - 1);
    }
  }
  return absl::OkStatus();
}

}  // namespace tokendraw

#endif  // KERNELS_VALIDATE_H_
