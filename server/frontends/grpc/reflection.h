// gRPC's reflection service parses a request before anyone can inflate it, so it runs on a server
// without a port, and this service passes it the inflated requests.
#ifndef SERVER_FRONTENDS_GRPC_REFLECTION_H_
#define SERVER_FRONTENDS_GRPC_REFLECTION_H_

#include <memory>

#include "absl/status/statusor.h"
#include "grpcpp/server_builder.h"

namespace tokendraw {

// Takes the place of gRPC's reflection on `builder`, whose server the result must outlive. It lists
// health, itself and `described`, which may be null and is never called.
absl::StatusOr<std::unique_ptr<grpc::Service>> AddReflection(
    grpc::ServerBuilder& builder, std::unique_ptr<grpc::Service> described);

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_GRPC_REFLECTION_H_
