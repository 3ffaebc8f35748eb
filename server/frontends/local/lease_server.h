// Serves lease.proto on a Unix socket, from one thread of its own. Each lease gets a StepServer.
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
#include "server/frontends/local/step_server.h"
#include "server/regions/registry.h"

namespace tokendraw {

class LeaseServer {
 public:
  struct Options {
    std::string path;
    std::vector<uid_t> uids;
  };

  static absl::StatusOr<std::unique_ptr<LeaseServer>> Start(Options options,
                                                            RegionRegistry& registry,
                                                            const Dispatcher& dispatcher,
                                                            OpenCalls& calls);
  // Ends every lease and removes the socket.
  ~LeaseServer();

 private:
  struct Connection {
    Descriptor socket;
    Clock::time_point opened = Clock::now();
    std::string buffer_id;  // empty until its request is granted
    std::weak_ptr<const Region> region;
    std::unique_ptr<StepServer> steps;
  };

  LeaseServer(Options options, RegionRegistry& registry, const Dispatcher& dispatcher,
              OpenCalls& calls, Descriptor listener);

  void Run(const std::stop_token& stop);
  void Accept();
  // Returns whether the connection stays.
  bool Serve(Connection& connection);
  absl::StatusOr<RegionRegistry::Lease> Grant(const ucred& peer, std::string_view packet);

  const Options options_;
  RegionRegistry& registry_;
  const Dispatcher& dispatcher_;
  OpenCalls& calls_;
  const Descriptor listener_;
  std::list<Connection> connections_;
  // Each stays open until its region is gone, which tells the caller when to free its memory.
  std::list<Connection> closing_;
  std::jthread thread_;
};

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_LOCAL_LEASE_SERVER_H_
