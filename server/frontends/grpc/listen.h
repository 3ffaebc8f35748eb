#ifndef SERVER_FRONTENDS_GRPC_LISTEN_H_
#define SERVER_FRONTENDS_GRPC_LISTEN_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/unix_socket.h"

namespace tokendraw {

// Opens the sockets for HOST:PORT, unix:PATH or unix-abstract:NAME, as gRPC reads those. They do
// not block. A port of 0 in `address` is replaced with the one chosen.
absl::StatusOr<std::vector<Descriptor>> Listen(std::string& address);

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_GRPC_LISTEN_H_
