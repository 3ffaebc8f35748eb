// Validates a SampleRequest and turns it into the workers' Request.
#ifndef SERVER_RPC_READ_REQUEST_H_
#define SERVER_RPC_READ_REQUEST_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/batching/request.h"
#include "server/regions/region.h"
#include "server/rpc/limits.h"
#include "tokendraw/v1/sampler.pb.h"

namespace tokendraw {

// What a Request points at, beside its message.
struct RequestStorage {
  std::shared_ptr<const Region> region;
  std::vector<int32_t> biased;
  std::vector<float> biases;
};

using FindRegion =
    std::function<absl::StatusOr<std::shared_ptr<const Region>>(const std::string& id)>;

// Chooses a seed for each unseeded entry.
absl::StatusOr<Request> ReadRequest(const v1::SampleRequest& message, const RequestLimits& limits,
                                    const FindRegion& find_region, RequestStorage& storage);

// The size of the reply without its kept lists.
uint64_t FixedReplyBytes(const Request& request);

}  // namespace tokendraw

#endif  // SERVER_RPC_READ_REQUEST_H_
