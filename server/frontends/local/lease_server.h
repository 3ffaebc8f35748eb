// Serves lease.proto on a Unix socket, from one thread of its own.
#ifndef SERVER_FRONTENDS_LOCAL_LEASE_SERVER_H_
#define SERVER_FRONTENDS_LOCAL_LEASE_SERVER_H_

#include <sys/types.h>

#include <list>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/unix_socket.h"
#include "server/engine/job.h"
#include "server/regions/registry.h"

namespace tokendraw {

class LeaseServer {
 public:
  struct Options {
    std::string path;
    std::vector<uid_t> uids;
  };

  static absl::StatusOr<std::unique_ptr<LeaseServer>> Start(Options options,
                                                            RegionRegistry& registry);
  // Ends every lease and removes the socket.
  ~LeaseServer();

 private:
  struct Connection {
    Descriptor socket;
    Clock::time_point opened = Clock::now();
    std::string buffer_id;  // empty until its request is granted
  };

  LeaseServer(Options options, RegionRegistry& registry, Descriptor listener);

  void Run(const std::stop_token& stop);
  void Accept();
  // Returns whether the connection stays.
  bool Serve(Connection& connection);
  absl::StatusOr<RegionRegistry::Lease> Grant(int socket, std::string_view packet);

  const Options options_;
  RegionRegistry& registry_;
  const Descriptor listener_;
  std::list<Connection> connections_;
  std::jthread thread_;
};

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_LOCAL_LEASE_SERVER_H_
