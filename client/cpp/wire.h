// One SampleStream call, driven on the caller's thread so that no reply waits for a wake-up.
#ifndef CLIENT_CPP_WIRE_H_
#define CLIENT_CPP_WIRE_H_

#include <deque>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "grpcpp/client_context.h"
#include "grpcpp/completion_queue.h"
#include "tokendraw/v1/sampler.grpc.pb.h"

namespace tokendraw::internal {

class Wire {
 public:
  explicit Wire(v1::Sampler::Stub& stub);
  // Cancels the call, and returns once gRPC has let go of every message.
  ~Wire();

  // Does not wait.
  void Write(v1::SampleStreamRequest message);

  // The next reply, or null at the deadline. An error means that the call has ended.
  // It polls for `spin` before it sleeps.
  absl::StatusOr<std::unique_ptr<v1::SampleStreamResponse>> Read(absl::Time deadline,
                                                                 absl::Duration spin);

 private:
  // Handles one event; false at the deadline.
  bool Poll(absl::Time deadline);
  void Advance();

  grpc::ClientContext context_;
  grpc::CompletionQueue queue_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::SampleStreamRequest, v1::SampleStreamResponse>>
      call_;
  std::deque<v1::SampleStreamRequest> unwritten_;
  std::deque<std::unique_ptr<v1::SampleStreamResponse>> replies_;
  std::unique_ptr<v1::SampleStreamResponse> incoming_;
  grpc::Status status_;
  // Each is its operation's tag, and true while that is under way.
  bool starting_ = true;
  bool writing_ = false;
  bool reading_ = false;
  bool finishing_ = false;
  bool broken_ = false;
  bool ended_ = false;
};

}  // namespace tokendraw::internal

#endif  // CLIENT_CPP_WIRE_H_
