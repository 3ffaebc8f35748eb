#include "server/frontends/grpc/acceptor.h"

#include <poll.h>

#include <utility>

#include "server/logging.h"

namespace tokendraw {

using std::chrono_literals::operator""ms;

Acceptor::Acceptor(std::vector<Port> ports, HeapWatch watch, const CallParts& parts)
    : ports_(std::move(ports)),
      watch_(std::move(watch)),
      parts_(parts),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void Acceptor::Accept(int port, int listener) {
  const int socket = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  // Without a descriptor the listener stays ready, and polling it again would spin.
  if (socket < 0 && (errno == EMFILE || errno == ENFILE)) std::this_thread::sleep_for(10ms);
  if (socket < 0) return;
  if (parts_.connections.Add(socket, port, ports_[port].max_connections))
    return ports_[port].serve(listener, socket);
  LogThrottled("refused a connection: ", parts_.dispatcher.Refuse(Refusal::kConnections).message());
  close(socket);
}

void Acceptor::Run(const std::stop_token& stop) {
  std::vector<pollfd> polled;
  std::vector<int> port_of;
  for (int port = 0; port < std::ssize(ports_); ++port) {
    for (const Descriptor& socket : ports_[port].sockets) {
      polled.push_back({socket.get(), POLLIN});
      port_of.push_back(port);
    }
  }
  while (!stop.stop_requested()) {
    poll(polled.data(), polled.size(), watch_.Check());
    for (size_t i = 0; i < polled.size(); ++i) {
      if (polled[i].revents != 0) Accept(port_of[i], polled[i].fd);
    }
  }
}

}  // namespace tokendraw
