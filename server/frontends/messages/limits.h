#ifndef SERVER_FRONTENDS_MESSAGES_LIMITS_H_
#define SERVER_FRONTENDS_MESSAGES_LIMITS_H_

#include <cstdint>

namespace tokendraw {

// What one request may ask for, beside the kernels' kMaxVocab and kMaxSamples, and
// Engine::kMaxOutputs.
struct RequestLimits {
  static constexpr int kMaxStreamSteps = 16;

  uint64_t max_request_bytes = 0;
  uint64_t max_reply_bytes = 0;
  // Admission lets a lone request run whatever its size, so this is what bounds that one.
  uint64_t max_parsed_bytes = UINT64_MAX;
};

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_MESSAGES_LIMITS_H_
