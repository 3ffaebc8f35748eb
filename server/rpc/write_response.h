// Turns the workers' Reply into a SampleResponse.
#ifndef SERVER_RPC_WRITE_RESPONSE_H_
#define SERVER_RPC_WRITE_RESPONSE_H_

#include "absl/status/status.h"
#include "server/batching/job.h"
#include "tokendraw/v1/sampler.pb.h"

namespace tokendraw {

// How long a refused caller is asked to wait.
inline constexpr int kPushbackMs = 25;

v1::SampleResponse WriteResponse(const Request& request, const Reply& reply, bool report_seeds);

v1::Failure WriteFailure(const absl::Status& status);

}  // namespace tokendraw

#endif  // SERVER_RPC_WRITE_RESPONSE_H_
