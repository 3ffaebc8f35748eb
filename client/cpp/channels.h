// A client's connections, and the pacing of its retries.
#ifndef CLIENT_CPP_CHANNELS_H_
#define CLIENT_CPP_CHANNELS_H_

#include <unistd.h>

#include <future>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "client/cpp/client.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "kernels/status.h"
#include "tokendraw/v1/sampler.grpc.pb.h"

namespace tokendraw::internal {

struct Connection {
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<v1::Sampler::Stub> stub;
  pid_t process = getpid();
};

class Channels {
 public:
  static absl::StatusOr<std::unique_ptr<Channels>> Create(const ClientOptions& options);

  const ClientOptions& options() const { return options_; }
  // The least busy connection, which counts as busier until the pointer is gone.
  std::shared_ptr<const Connection> Take() const;

  // Waits for lent memory to come back: a call that ended early may still be writing.
  void Await(const std::future<void>& returned) const;

 private:
  ClientOptions options_;
  std::vector<std::shared_ptr<const Connection>> connections_;
};

bool IsReady(const Connection& connection);
absl::Status FromGrpc(const grpc::Status& status);

// The attempts at one call.
class Attempts {
 public:
  explicit Attempts(const ClientOptions& options) : options_(&options) {}

  absl::Time deadline() const { return deadline_; }

  // OK if there should be another attempt, once it is due; otherwise the error to report. `reached`
  // says whether a server is there.
  absl::Status Plan(const absl::Status& failure, bool reached, absl::Duration pushback);
  bool due() const { return absl::Now() >= resume_; }
  // With a channel, it ends as soon as a server that was away is back.
  void AwaitDue(grpc::Channel* channel);

  // Calls attempt(context) until it succeeds or may not be retried.
  template <typename Attempt>
  absl::Status Run(const Connection& connection, Attempt attempt) {
    while (true) {
      TD_RETURN_IF_ERROR(AwaitConnection(connection));
      grpc::ClientContext context;
      context.set_deadline(absl::ToChronoTime(deadline_));
      const grpc::Status status = attempt(context);
      if (status.ok()) return absl::OkStatus();
      TD_RETURN_IF_ERROR(Plan(FromGrpc(status), IsReady(connection), Pushback(context)));
      AwaitDue(connection.channel.get());
    }
  }

  // Waits for a connection, which a call would do for its whole deadline if the peer is silent.
  absl::Status AwaitConnection(const Connection& connection);

 private:
  static absl::Duration Pushback(const grpc::ClientContext& context);
  absl::Status GiveUp(bool unreachable, std::string_view cause) const;

  const ClientOptions* options_;
  absl::Time deadline_ = absl::Now() + options_->timeout;
  absl::Time unreachable_since_ = absl::InfiniteFuture();
  absl::Time resume_ = absl::InfinitePast();
  absl::Duration backoff_ = absl::Milliseconds(10);
};

}  // namespace tokendraw::internal

#endif  // CLIENT_CPP_CHANNELS_H_
