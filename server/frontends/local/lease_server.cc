#include "server/frontends/local/lease_server.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "kernels/status.h"
#include "proto/unix_socket.h"
#include "server/frontends/messages/write_response.h"
#include "server/logging.h"
#include "tokendraw/v1/lease.pb.h"

namespace tokendraw {
namespace {

// Connections that ask for nothing are bounded in time and number.
constexpr auto kRequestTimeout = std::chrono::seconds(5);
constexpr int kMaxSilent = 64;

absl::StatusOr<Descriptor> ListenOn(const std::string& path) {
  TD_ASSIGN_OR_RETURN(const UnixAddress address, UnixAddress::Of(path));
  // A killed server leaves its socket behind; anything else at the path is not ours to remove.
  if (address.IsAbandonedSocket()) unlink(path.c_str());
  // Anyone may connect, and be told that their user is not allowed.
  Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (bind(listener.get(), address.get(), address.size()) != 0 || chmod(path.c_str(), 0666) != 0 ||
      listen(listener.get(), kMaxSilent) != 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot listen on --shared_socket=", path));
  }
  return listener;
}

bool Send(int socket, const v1::LeaseResponse& response, int memfd) {
  std::string packet = response.SerializeAsString();
  iovec content{packet.data(), packet.size()};
  msghdr message{.msg_iov = &content, .msg_iovlen = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  if (memfd >= 0) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &memfd, sizeof(int));
  }
  return sendmsg(socket, &message, MSG_NOSIGNAL) >= 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LeaseServer>> LeaseServer::Start(Options options,
                                                                RegionRegistry& registry,
                                                                const Dispatcher& dispatcher,
                                                                OpenCalls& calls) {
  TD_ASSIGN_OR_RETURN(Descriptor listener, ListenOn(options.path));
  return std::unique_ptr<LeaseServer>(
      new LeaseServer(std::move(options), registry, dispatcher, calls, std::move(listener)));
}

LeaseServer::LeaseServer(Options options, RegionRegistry& registry, const Dispatcher& dispatcher,
                         OpenCalls& calls, Descriptor listener)
    : options_(std::move(options)),
      registry_(registry),
      dispatcher_(dispatcher),
      calls_(calls),
      listener_(std::move(listener)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

LeaseServer::~LeaseServer() { unlink(options_.path.c_str()); }

absl::StatusOr<RegionRegistry::Lease> LeaseServer::Grant(const ucred& peer,
                                                         std::string_view packet) {
  if (std::ranges::count(options_.uids, peer.uid) == 0) {
    return absl::PermissionDeniedError(
        absl::StrCat("user ", peer.uid, " may not lease buffers; add it to --shared_uids"));
  }
  v1::LeaseRequest request;
  if (!request.ParseFromString(packet) || request.buffer_case() == request.BUFFER_NOT_SET) {
    return absl::InvalidArgumentError("the packet is not a LeaseRequest with host_bytes or cuda");
  }
  if (!request.has_cuda()) return registry_.LeaseHost(request.host_bytes());
  const v1::CudaBuffer& cuda = request.cuda();
  return registry_.LeaseDevice({cuda.memory_handle(), cuda.event_handle(), cuda.device_uuid()});
}

bool LeaseServer::Serve(Connection& connection) {
  const int socket = connection.socket.get();
  std::array<char, 1024> packet;
  const ssize_t size = recv(socket, packet.data(), packet.size(), 0);
  if (size < 0 && errno == EAGAIN) return true;
  ucred peer{};
  socklen_t peer_size = sizeof(peer);
  if (size <= 0 || getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) != 0)
    return false;

  const auto lease = Grant(peer, {packet.data(), static_cast<size_t>(size)});
  v1::LeaseResponse response;
  if (!lease.ok()) {
    LogThrottled("refused a lease: ", lease.status().ToString());
    *response.mutable_failure() = WriteFailure(lease.status());
    Send(socket, response, -1);
    return false;
  }
  connection.buffer_id = lease->id;
  response.set_buffer_id(lease->id);
  response.set_bytes(lease->region->size());
  response.set_max_step_bytes(StepServer::kMaxStepBytes);
  connection.region = *registry_.Find(lease->id);
  if (!Send(socket, response, lease->region->memfd())) return false;
  // A process is one caller. One in another PID namespace has no id here, only its connection.
  const std::string caller = absl::StrCat("unix:local-", peer.pid != 0 ? peer.pid : -socket);
  connection.steps = std::make_unique<StepServer>(socket, caller, dispatcher_, calls_);
  return true;
}

void LeaseServer::Accept() {
  Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket.valid()) return std::this_thread::sleep_for(std::chrono::milliseconds(10));
  const auto silent = [](const Connection& connection) { return connection.buffer_id.empty(); };
  if (std::ranges::count_if(connections_, silent) >= kMaxSilent) {
    connections_.erase(std::ranges::find_if(connections_, silent));
  }
  connections_.push_back({std::move(socket)});
}

void LeaseServer::Run(const std::stop_token& stop) {
  std::vector<pollfd> watched;
  while (!stop.stop_requested()) {
    watched.assign(1, {.fd = listener_.get(), .events = POLLIN});
    for (const Connection& connection : connections_) {
      const int16_t events = connection.steps ? POLLRDHUP : POLLIN;
      watched.push_back({.fd = connection.socket.get(), .events = events});
    }
    registry_.Sweep();
    closing_.remove_if([](const Connection& connection) {
      return connection.region.expired() && (!connection.steps || connection.steps->ended());
    });
    const int timeout_ms = closing_.empty() ? 100 : 2;
    if (poll(watched.data(), watched.size(), timeout_ms) < 0) continue;

    auto connection = connections_.begin();
    for (size_t i = 1; i < watched.size(); ++i) {
      const auto current = connection++;
      const bool stays = current->steps ? watched[i].revents == 0 && !current->steps->ended()
                         : watched[i].revents != 0
                             ? Serve(*current)
                             : Clock::now() - current->opened < kRequestTimeout;
      if (stays) continue;
      if (current->steps) current->steps->Cancel();
      registry_.Release(current->buffer_id);
      closing_.splice(closing_.end(), connections_, current);
    }
    if (watched[0].revents != 0) Accept();
  }
}

}  // namespace tokendraw
