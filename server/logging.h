// Logs go to standard error, a line each, whatever text they quote. They never hold logits.
#ifndef SERVER_LOGGING_H_
#define SERVER_LOGGING_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace tokendraw {

// Also routes gRPC's messages, throttled, into the same log.
absl::Status SetUpLogging(std::string_view format, std::string_view level);

void LogThrottledText(std::string_view text);

// A warning that callers can cause at will: at most ten a second are written, the rest counted.
template <typename... Pieces>
void LogThrottled(const Pieces&... pieces) {
  LogThrottledText(absl::StrCat(pieces...));
}

}  // namespace tokendraw

#endif  // SERVER_LOGGING_H_
