#ifndef SERVER_RPC_LIMITS_H_
#define SERVER_RPC_LIMITS_H_

#include <cstdint>

namespace tokendraw {

// What one request may ask for, beside the kernels' kMaxVocab and kMaxSamples.
struct RequestLimits {
  static constexpr int64_t kMaxOutputs = 1 << 16;
  static constexpr int kMaxStreamSteps = 16;

  uint64_t max_request_bytes = 0;
  uint64_t max_reply_bytes = 0;
};

}  // namespace tokendraw

#endif  // SERVER_RPC_LIMITS_H_
