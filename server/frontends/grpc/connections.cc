#include "server/frontends/grpc/connections.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netdb.h>

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace tokendraw {
namespace {

// Less than this may be headers and pings alone.
constexpr int64_t kLeastHeld = 64 << 10;

ino_t InodeOf(int socket) {
  struct stat file{};
  return fstat(socket, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

tcp_info InfoOf(int socket) {
  tcp_info info{};
  socklen_t size = sizeof(info);
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

// As gRPC names it. Empty for a Unix socket.
std::string PeerOf(int socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  std::array<char, NI_MAXHOST> name{};
  std::array<char, NI_MAXSERV> port{};
  if (getpeername(socket, address, &size) != 0 || storage.ss_family == AF_UNIX ||
      getnameinfo(address, size, name.data(), name.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "";
  }
  const std::string_view host = name.data();
  return absl::StrContains(host, '.')
             ? absl::StrCat("ipv4:", absl::StripPrefix(host, "::ffff:"), ":", port.data())
             : absl::StrCat("ipv6:%5B", host, "%5D:", port.data());
}

}  // namespace

void Connections::Forget(int socket) {
  const auto entry = by_socket_.extract(socket);
  const auto meter = entry ? by_peer_.find(entry.mapped().peer) : by_peer_.end();
  if (meter != by_peer_.end() && meter->second.socket == socket) by_peer_.erase(meter);
}

void Connections::ForgetClosed() {
  std::vector<int> closed;
  for (const auto& [socket, entry] : by_socket_) {
    if (InodeOf(socket) != entry.inode) closed.push_back(socket);
  }
  for (const int socket : closed) Forget(socket);
}

bool Connections::Add(int socket, int port, int limit) {
  const Entry entry{InodeOf(socket), port, PeerOf(socket)};
  const Lock lock(mutex_);
  const auto at_port = [port](const auto& other) { return other.second.port == port; };
  Forget(socket);
  if (std::ranges::count_if(by_socket_, at_port) >= limit) ForgetClosed();
  if (std::ranges::count_if(by_socket_, at_port) >= limit) return false;
  by_socket_[socket] = entry;
  if (!entry.peer.empty()) by_peer_[entry.peer] = {socket};
  return true;
}

void Connections::Credit(const std::string& peer, uint64_t bytes) {
  const Lock lock(mutex_);
  if (const auto meter = by_peer_.find(peer); meter != by_peer_.end())
    meter->second.credited += static_cast<int64_t>(bytes);
}

bool Connections::Metered(const std::string& peer) const {
  const Lock lock(mutex_);
  const auto meter = by_peer_.find(peer);
  return meter != by_peer_.end() && InfoOf(meter->second.socket).tcpi_bytes_received > 0;
}

std::vector<Connections::Holder> Connections::Holders(int64_t most) {
  const Lock lock(mutex_);
  ForgetClosed();
  std::vector<Holder> holders;
  for (auto& [peer, meter] : by_peer_) {
    const tcp_info info = InfoOf(meter.socket);
    const auto received = static_cast<int64_t>(info.tcpi_bytes_received);
    const int64_t held = std::clamp<int64_t>(received - meter.credited, 0, most);
    meter.credited = received - held;
    if (held >= kLeastHeld)
      holders.emplace_back(peer, held, info.tcpi_last_data_recv, by_socket_[meter.socket].port);
  }
  return holders;
}

void Connections::Close(const std::string& peer) {
  const Lock lock(mutex_);
  const auto meter = by_peer_.find(peer);
  if (meter == by_peer_.end()) return;
  const int socket = meter->second.socket;
  // A duplicate stays the connection that it was checked to be, whatever gRPC closes meanwhile.
  const Descriptor duplicate(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  if (InodeOf(duplicate.get()) == by_socket_[socket].inode) shutdown(duplicate.get(), SHUT_RDWR);
  Forget(socket);
}

}  // namespace tokendraw
