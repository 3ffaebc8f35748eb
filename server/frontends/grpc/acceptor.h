// The thread that accepts connections, and closes those whose unfinished messages take too much
// memory.
#ifndef SERVER_FRONTENDS_GRPC_ACCEPTOR_H_
#define SERVER_FRONTENDS_GRPC_ACCEPTOR_H_

#include <functional>
#include <thread>
#include <unordered_set>
#include <vector>

#include "server/frontends/grpc/reactors.h"

namespace tokendraw {

class Acceptor {
 public:
  struct Port {
    std::vector<Descriptor> sockets;
    int max_connections;
    std::function<void(int socket)> serve;  // takes the descriptor
  };

  struct Memory {
    std::function<int64_t()> heap;  // the bytes that the process has allocated
    int64_t allowance;  // for what admission has not counted; past it, stalled senders give way
    int64_t limit;      // for the whole heap above its idle size; past it, any sender does
  };

  // Connections at later ports are the first to be closed.
  Acceptor(std::vector<Port> ports, Memory memory, const CallParts& parts, int64_t max_message);

 private:
  void Run(const std::stop_token& stop);
  void Accept(int port, int listener);
  // Returns the bytes held outside the budgets.
  int64_t Watch();
  void Relieve(std::vector<Connections::Holder> holders, int64_t excess, bool at_limit);

  const std::vector<Port> ports_;
  const Memory memory_;
  const CallParts parts_;
  const int64_t max_message_;
  const int64_t idle_heap_ = memory_.heap();
  Clock::time_point last_survey_ = Clock::now();
  int64_t unmetered_level_ = 0;
  std::unordered_set<std::string> warned_;  // since the heap was last under its limit
  std::jthread thread_;
};

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_GRPC_ACCEPTOR_H_
