#ifndef SERVER_FRONTENDS_GRPC_INFLATE_PROBES_H_
#define SERVER_FRONTENDS_GRPC_INFLATE_PROBES_H_

#include "grpcpp/server_builder.h"
#include "grpcpp/support/byte_buffer.h"

namespace tokendraw {

inline constexpr int kMaxProbeBytes = 4096;

// Returns whether `bytes` is now plain. What is damaged or over kMaxProbeBytes stays compressed.
bool InflateSmallRequest(grpc::ByteBuffer& bytes);

// Lets gRPC's health service read a small compressed request, on a server that does its own
// inflating.
void InflateProbes(grpc::ServerBuilder& builder);

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_GRPC_INFLATE_PROBES_H_
