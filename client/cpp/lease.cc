#include "client/cpp/lease.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "absl/time/clock.h"

namespace tokendraw::internal {
namespace {

constexpr absl::Duration kLeaseTimeout = absl::Seconds(10);

// False at the deadline.
bool Await(const Descriptor& socket, int16_t events, absl::Time deadline) {
  pollfd watched{.fd = socket.get(), .events = events};
  while (true) {
    const timespec left = absl::ToTimespec(std::max(deadline - absl::Now(), absl::ZeroDuration()));
    const int ready = ppoll(&watched, 1, &left, nullptr);
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

absl::StatusOr<v1::LeaseResponse> Ask(const Descriptor& socket, const v1::LeaseRequest& request,
                                      absl::Time deadline, Descriptor& memfd) {
  const std::string question = request.SerializeAsString();
  std::array<char, 4096> answer;
  iovec content{answer.data(), answer.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &content,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  const bool answered = send(socket.get(), question.data(), question.size(), MSG_NOSIGNAL) >= 0 &&
                        Await(socket, POLLIN, std::min(deadline, absl::Now() + kLeaseTimeout));
  const ssize_t size = answered ? recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC) : 0;
  if (size <= 0) {
    return absl::UnavailableError("the server did not answer the request for a lease");
  }
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header && header->cmsg_type == SCM_RIGHTS) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(header), sizeof(number));
    memfd = Descriptor(number);
  }
  v1::LeaseResponse response;
  if (!response.ParseFromArray(answer.data(), static_cast<int>(size))) {
    return absl::InternalError("the server's answer is not a LeaseResponse");
  }
  if (!response.has_failure()) return response;
  return absl::Status(static_cast<absl::StatusCode>(response.failure().code()),
                      response.failure().message());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Lease>> Lease::Take(const std::string& path,
                                                   const v1::LeaseRequest& request,
                                                   absl::Time deadline, Descriptor& memfd) {
  TD_ASSIGN_OR_RETURN(const UnixAddress address, UnixAddress::Of(path));
  absl::StatusOr<Descriptor> socket = address.Connect(SOCK_SEQPACKET);
  if (!socket.ok()) return absl::UnavailableError(socket.status().message());
  auto lease = std::make_unique<Lease>();
  TD_ASSIGN_OR_RETURN(lease->terms_, Ask(*socket, request, deadline, memfd));
  lease->socket_ = *std::move(socket);
  return lease;
}

bool Lease::Ended() const {
  return !socket_.valid() || Await(socket_, POLLRDHUP, absl::InfinitePast());
}

void Lease::End(absl::Duration patience) {
  if (shutdown(socket_.get(), SHUT_WR) == 0) Await(socket_, POLLRDHUP, absl::Now() + patience);
  Disown();
}

absl::Status Lease::Send(const v1::SampleStreamRequest& step) {
  const std::string packet = step.SerializeAsString();
  busy_ = send(socket_.get(), packet.data(), packet.size(), MSG_NOSIGNAL) >= 0;
  if (busy_) return absl::OkStatus();
  End();
  return absl::UnavailableError("the lease has ended");
}

absl::StatusOr<v1::SampleStreamResponse> Lease::Receive(absl::Time deadline, absl::Duration spin) {
  const absl::Time spin_until = std::min(deadline, absl::Now() + spin);
  std::array<char, 64 << 10> packet;
  std::string bytes;
  for (bool more = true; more;) {
    const ssize_t size = recv(socket_.get(), packet.data(), packet.size(), 0);
    if (size > 0) {
      more = packet[0] != 0;
      bytes.append(&packet[1], size - 1);
    } else if (size == 0 || errno != EAGAIN) {
      End();
      return absl::UnavailableError("the lease has ended");
    } else if (absl::Now() < spin_until) {
      std::this_thread::yield();
    } else if (!Await(socket_, POLLIN, deadline)) {
      End();  // so that a late reply cannot answer another step
      return absl::DeadlineExceededError("no reply in time");
    }
  }
  busy_ = false;
  v1::SampleStreamResponse reply;
  if (reply.ParseFromString(bytes)) return reply;
  return absl::InternalError("the server's answer is not a SampleStreamResponse");
}

}  // namespace tokendraw::internal
