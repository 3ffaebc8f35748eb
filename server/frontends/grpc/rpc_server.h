// The gRPC listeners: the Sampler service with reflection and health, and the port for probes.
#ifndef SERVER_FRONTENDS_GRPC_RPC_SERVER_H_
#define SERVER_FRONTENDS_GRPC_RPC_SERVER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/engine/backend.h"
#include "server/frontends/grpc/connections.h"
#include "server/frontends/messages/limits.h"
#include "server/frontends/messages/open_calls.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace tokendraw {

class Acceptor;
class Dispatcher;

struct TlsOptions {
  std::string cert_path;  // empty for no TLS
  std::string key_path;
  std::string client_ca_path;
  absl::Duration reload;
};

class RpcServer {
 public:
  static constexpr int kMaxProbeConnections = 64;

  struct Options {
    std::vector<std::string> addresses;
    std::string probe_address;
    TlsOptions tls;
    RequestLimits limits;
    uint64_t transport_bytes = 0;  // where gRPC itself starts to reset calls
    std::function<int64_t()> heap_bytes;
    int64_t unadmitted_bytes = 0;  // these two are as in HeapWatch::Memory
    int64_t max_heap_bytes = 0;
    int max_calls = 0;
    int max_connections = 0;
    absl::Duration max_connection_age;
  };

  // Health answers SERVING from here on, so warm up first.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const Options& options,
                                                          const Backend::Traits& backend,
                                                          const Dispatcher& dispatcher,
                                                          OpenCalls& calls);
  // Cancels the calls that are left. Their jobs must have ended.
  ~RpcServer();

  // With the ports that were chosen for port 0.
  const std::vector<std::string>& addresses() const { return addresses_; }
  void SetReady(bool ready);
  // For a process that will exit without this destructor.
  void RemoveSockets() const;

 private:
  RpcServer();

  std::vector<std::string> addresses_;
  Connections connections_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::vector<std::unique_ptr<grpc::Server>> servers_;
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_GRPC_RPC_SERVER_H_
