// A buffer that a server on this host reads directly, so that a step carries only a reference,
// and travels on the lease's own connection instead of gRPC.
//
//   auto buffer = SharedBuffer::LeaseHost("/run/tokendraw/buffers.sock", bytes);
//   decoder.WriteLogits((*buffer)->data());
//   stream.Sample(**buffer, {.data = (*buffer)->data(), .dtype = ..., .vocab = ...}, request);
//
// Leave the logits alone until their reply has come. After a server restart, or in the child of a
// fork, the buffer is leased again, at the same address and with the same contents. One thread at a
// time.
#ifndef CLIENT_CPP_SHARED_BUFFER_H_
#define CLIENT_CPP_SHARED_BUFFER_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "proto/unix_socket.h"
#include "tokendraw/v1/lease.pb.h"

namespace tokendraw {

namespace internal {
class Lease;
}

class SharedBuffer {
 public:
  // A new lease puts new pages at the old address. Whoever pins the buffer (cudaHostRegister) must
  // do it here, or copies from the GPU would go on into the old pages.
  struct Pinning {
    std::function<absl::Status(std::span<std::byte>)> pin;
    std::function<void(std::span<std::byte>)> unpin;
  };

  // `socket_path` is the server's --shared_socket. UNAVAILABLE if no server is there yet.
  static absl::StatusOr<std::unique_ptr<SharedBuffer>> LeaseHost(std::string socket_path,
                                                                 size_t bytes,
                                                                 Pinning pinning = {});
  // Offers the device allocation at `base`, which stays the caller's. See also cuda_buffer.h.
  static absl::StatusOr<std::unique_ptr<SharedBuffer>> OfferDevice(std::string socket_path,
                                                                   void* base,
                                                                   const v1::CudaBuffer& handles);
  ~SharedBuffer();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  friend class Stream;

  SharedBuffer(std::string socket_path, v1::LeaseRequest request, void* base);

  // Leases again if the server has ended the lease. UNAVAILABLE while there is no server.
  absl::Status Renew(absl::Time deadline = absl::InfiniteFuture());
  // Points `logits` at a view that lies in this buffer.
  absl::Status Describe(const LogitsView& view, v1::Logits& logits) const;
  absl::Status Map(const Descriptor& memfd);
  void Unpin();
  void LeaveToParent();

  const std::string socket_path_;
  const v1::LeaseRequest request_;
  std::byte* data_;
  size_t size_ = 0;
  Pinning pinning_;
  bool pinned_ = false;
  Descriptor memfd_;
  std::shared_ptr<internal::Lease> lease_;
};

}  // namespace tokendraw

#endif  // CLIENT_CPP_SHARED_BUFFER_H_
