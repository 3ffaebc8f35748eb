#include "client/cpp/shared_buffer.h"

#include <poll.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <utility>

#include "client/cpp/requests.h"

namespace tokendraw {

using namespace internal;

namespace {

constexpr int kLeaseTimeoutMs = 10'000;

bool Readable(const Descriptor& socket, int timeout_ms) {
  pollfd watched{.fd = socket.get(), .events = POLLIN};
  int ready = 0;
  do {
    ready = poll(&watched, 1, timeout_ms);
  } while (ready < 0 && errno == EINTR);
  return ready > 0;
}

absl::StatusOr<v1::LeaseResponse> Ask(const Descriptor& socket, const v1::LeaseRequest& request,
                                      Descriptor& memfd) {
  const std::string question = request.SerializeAsString();
  std::array<char, 4096> answer;
  iovec content{answer.data(), answer.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &content,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  const bool answered = send(socket.get(), question.data(), question.size(), MSG_NOSIGNAL) >= 0 &&
                        Readable(socket, kLeaseTimeoutMs);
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

SharedBuffer::SharedBuffer(std::string socket_path, v1::LeaseRequest request, void* base)
    : socket_path_(std::move(socket_path)),
      request_(std::move(request)),
      data_(static_cast<std::byte*>(base)) {}

void SharedBuffer::Unpin() {
  if (std::exchange(pinned_, false) && pinning_.unpin) pinning_.unpin({data_, size_});
}

SharedBuffer::~SharedBuffer() {
  Unpin();
  if (data_ && !request_.has_cuda()) munmap(data_, size_);
}

absl::StatusOr<std::unique_ptr<SharedBuffer>> SharedBuffer::LeaseHost(std::string socket_path,
                                                                      size_t bytes,
                                                                      Pinning pinning) {
  v1::LeaseRequest request;
  request.set_host_bytes(bytes);
  std::unique_ptr<SharedBuffer> self(new SharedBuffer(std::move(socket_path), request, nullptr));
  self->pinning_ = std::move(pinning);
  TD_RETURN_IF_ERROR(self->Renew());
  return self;
}

absl::StatusOr<std::unique_ptr<SharedBuffer>> SharedBuffer::OfferDevice(
    std::string socket_path, void* base, const v1::CudaBuffer& handles) {
  v1::LeaseRequest request;
  *request.mutable_cuda() = handles;
  std::unique_ptr<SharedBuffer> self(new SharedBuffer(std::move(socket_path), request, base));
  TD_RETURN_IF_ERROR(self->Renew());
  return self;
}

absl::Status SharedBuffer::Map(const Descriptor& memfd) {
  void* fresh = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, memfd.get(), 0);
  if (fresh == MAP_FAILED) return absl::ErrnoToStatus(errno, "mapping the shared buffer");
  if (!data_) {
    data_ = static_cast<std::byte*>(fresh);
    return absl::OkStatus();
  }
  Unpin();
  std::memcpy(fresh, data_, size_);
  if (mremap(fresh, size_, size_, MREMAP_MAYMOVE | MREMAP_FIXED, data_) != MAP_FAILED)
    return absl::OkStatus();
  const absl::Status status = absl::ErrnoToStatus(errno, "moving the shared buffer");
  munmap(fresh, size_);
  return status;
}

absl::Status SharedBuffer::Renew() {
  // The server sends nothing after its answer, so anything readable is the end of the lease.
  if (lease_.valid() && !Readable(lease_, 0)) return absl::OkStatus();
  TD_ASSIGN_OR_RETURN(const UnixAddress address, UnixAddress::Of(socket_path_));
  absl::StatusOr<Descriptor> socket = address.Connect(SOCK_SEQPACKET);
  if (!socket.ok()) return absl::UnavailableError(socket.status().message());
  Descriptor memfd;
  TD_ASSIGN_OR_RETURN(const v1::LeaseResponse response, Ask(*socket, request_, memfd));
  size_ = request_.has_cuda() ? response.bytes() : request_.host_bytes();
  if (!request_.has_cuda()) TD_RETURN_IF_ERROR(Map(memfd));
  if (pinning_.pin) TD_RETURN_IF_ERROR(pinning_.pin({data_, size_}));
  pinned_ = true;
  lease_ = *std::move(socket);
  id_ = response.buffer_id();
  return absl::OkStatus();
}

absl::Status SharedBuffer::Describe(const LogitsView& view, v1::Logits& logits) const {
  TD_ASSIGN_OR_RETURN(const size_t bytes, DescribeLogits(view, logits));
  const size_t offset = reinterpret_cast<uintptr_t>(view.data) - reinterpret_cast<uintptr_t>(data_);
  if (offset > size_ || bytes > size_ - offset) {
    return BadField("logits.data", "outside the shared buffer", "within its ", size_, " bytes");
  }
  logits.mutable_shared()->set_buffer_id(id_);
  logits.mutable_shared()->set_offset(offset);
  return absl::OkStatus();
}

}  // namespace tokendraw
