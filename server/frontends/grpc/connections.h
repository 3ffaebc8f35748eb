// The server's open connections. It accepts them itself and hands them to gRPC, because gRPC
// neither counts those that it refuses nor says which of them hold its memory.
//
// gRPC keeps a message until it is whole, and no budget of ours sees it before that. So the heap
// says how much is held outside the budgets, and the kernel's count of each connection's bytes,
// less the messages that have come of them, says who holds it. Every method is thread-safe.
#ifndef SERVER_FRONTENDS_GRPC_CONNECTIONS_H_
#define SERVER_FRONTENDS_GRPC_CONNECTIONS_H_

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "kernels/mutex.h"
#include "proto/unix_socket.h"

namespace tokendraw {

class Connections {
 public:
  struct Holder {
    std::string peer;
    int64_t bytes;
    int64_t silent_ms;
    int port;
  };

  // Returns false if that port already has `limit` connections.
  bool Add(int socket, int port, int limit);
  // A whole message has come from that peer.
  void Credit(const std::string& peer, uint64_t bytes);
  // Whether the kernel counts that peer's bytes, which it does not on a Unix socket.
  bool Metered(const std::string& peer) const;

  // The connections that seem to hold unfinished messages. Headers and dropped messages make that
  // an estimate from above, so each is first lowered to `most`, which is all that the heap holds.
  std::vector<Holder> Holders(int64_t most);
  void Close(const std::string& peer);

 private:
  struct Entry {
    ino_t inode;  // tells this connection from a later use of its descriptor
    int port;
    std::string peer;
  };
  struct Meter {
    int socket;
    int64_t credited = 0;
  };

  void Forget(int socket) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ForgetClosed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  std::unordered_map<int, Entry> by_socket_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<std::string, Meter> by_peer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_GRPC_CONNECTIONS_H_
