#ifndef SERVER_FRONTENDS_GRPC_TLS_H_
#define SERVER_FRONTENDS_GRPC_TLS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "grpcpp/security/server_credentials.h"
#include "server/frontends/grpc/rpc_server.h"

namespace tokendraw {

// Plain without a certificate. With one, the files are checked now and read again every
// `options.reload` for new connections.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> ServerCredentials(
    const TlsOptions& options);

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_GRPC_TLS_H_
