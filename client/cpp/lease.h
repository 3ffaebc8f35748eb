// The client's end of lease.proto: a connection that holds a buffer, and carries steps.
#ifndef CLIENT_CPP_LEASE_H_
#define CLIENT_CPP_LEASE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/unix_socket.h"
#include "tokendraw/v1/lease.pb.h"

namespace tokendraw::internal {

class Lease {
 public:
  // UNAVAILABLE while there is no server. `memfd` is set for host memory.
  static absl::StatusOr<std::unique_ptr<Lease>> Take(const std::string& path,
                                                     const v1::LeaseRequest& request,
                                                     absl::Time deadline, Descriptor& memfd);

  const v1::LeaseResponse& terms() const { return terms_; }
  bool Ended() const;

  // Whether it can carry a step of that size now.
  bool Takes(size_t bytes) const { return !busy_ && bytes <= terms_.max_step_bytes(); }
  absl::Status Send(const v1::SampleStreamRequest& step);
  // It polls for `spin` before it sleeps. After an error the lease has ended.
  absl::StatusOr<v1::SampleStreamResponse> Receive(absl::Time deadline, absl::Duration spin);

  // Ends the lease, and with it a step under way. Waits that long for the server to let go of the
  // buffer.
  void End(absl::Duration patience = {});
  // In the child of a fork: leaves the connection to the parent.
  void Disown() { socket_ = Descriptor(); }

 private:
  Descriptor socket_;
  v1::LeaseResponse terms_;
  bool busy_ = false;
};

}  // namespace tokendraw::internal

#endif  // CLIENT_CPP_LEASE_H_
