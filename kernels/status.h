// Early returns for absl::Status, and the one shape of a message about a bad field.
#ifndef KERNELS_STATUS_H_
#define KERNELS_STATUS_H_

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define TD_RETURN_IF_ERROR(expression)                            \
  do {                                                            \
    if (absl::Status td_status = (expression); !td_status.ok()) { \
      return td_status;                                           \
    }                                                             \
  } while (false)

#define TD_JOIN_EXPANDED(a, b) a##b
#define TD_JOIN(a, b) TD_JOIN_EXPANDED(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TD_ASSIGN_OR_RETURN(target, expression)                                         \
  auto TD_JOIN(td_result, __LINE__) = (expression);                                     \
  if (!TD_JOIN(td_result, __LINE__).ok()) return TD_JOIN(td_result, __LINE__).status(); \
  target = *std::move(TD_JOIN(td_result, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace tokendraw {

// "top_p is 90, but must be in [0, 1]"
template <typename Value, typename... Allowed>
absl::Status BadField(std::string_view field, const Value& value, const Allowed&... allowed) {
  return absl::InvalidArgumentError(
      absl::StrCat(field, " is ", value, ", but must be ", allowed...));
}

template <typename Value>
absl::Status ValidateRange(std::string_view field, Value value, int64_t least, int64_t most) {
  if (std::cmp_greater_equal(value, least) && std::cmp_less_equal(value, most)) {
    return absl::OkStatus();
  }
  return BadField(field, value, "in [", least, ", ", most, "]");
}

inline absl::Status Prefixed(std::string_view prefix, const absl::Status& status) {
  return status.ok() ? status : absl::Status(status.code(), absl::StrCat(prefix, status.message()));
}

}  // namespace tokendraw

#endif  // KERNELS_STATUS_H_
