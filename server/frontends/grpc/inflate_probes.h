#ifndef SERVER_FRONTENDS_GRPC_INFLATE_PROBES_H_
#define SERVER_FRONTENDS_GRPC_INFLATE_PROBES_H_

#include "grpcpp/server_builder.h"

namespace tokendraw {

inline constexpr int kMaxProbeBytes = 4096;

// Lets gRPC's health service read a small compressed request, on a server that does its own
// inflating.
void InflateProbes(grpc::ServerBuilder& builder);

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_GRPC_INFLATE_PROBES_H_
