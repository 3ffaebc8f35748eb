// The thread that accepts connections, and watches the heap in between.
#ifndef SERVER_FRONTENDS_GRPC_ACCEPTOR_H_
#define SERVER_FRONTENDS_GRPC_ACCEPTOR_H_

#include <functional>
#include <thread>
#include <vector>

#include "server/frontends/grpc/heap_watch.h"

namespace tokendraw {

class Acceptor {
 public:
  struct Port {
    std::vector<Descriptor> sockets;
    int max_connections;
    std::function<void(int listener, int socket)> serve;  // takes the socket
  };

  // Connections at later ports are the first to be closed.
  Acceptor(std::vector<Port> ports, HeapWatch watch, const CallParts& parts);

 private:
  void Run(const std::stop_token& stop);
  void Accept(int port, int listener);

  const std::vector<Port> ports_;
  HeapWatch watch_;
  const CallParts parts_;
  std::jthread thread_;
};

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_GRPC_ACCEPTOR_H_
