#include "server/frontends/grpc/reflection.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/grpcpp.h"
#include "grpcpp/support/method_handler.h"
#include "grpcpp/support/sync_stream.h"
#include "kernels/status.h"
#include "server/frontends/grpc/inflate_probes.h"

namespace tokendraw {
namespace {

using grpc::ByteBuffer;
using grpc::internal::RpcMethod;

class WithoutReflectionPlugin final : public grpc::ServerBuilderOption {
 public:
  void UpdateArguments(grpc::ChannelArguments*) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    const std::string name = grpc::reflection::ProtoServerReflectionPlugin().name();
    std::erase_if(*plugins, [&](const auto& plugin) { return plugin->name() == name; });
  }
};

class Relay final : public grpc::Service {
 public:
  explicit Relay(std::unique_ptr<grpc::Service> described) : described_(std::move(described)) {
    for (const char* method : {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
                               "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"}) {
      AddMethod(new grpc::internal::RpcServiceMethod(
          method, RpcMethod::BIDI_STREAMING,
          new grpc::internal::BidiStreamingHandler<Relay, ByteBuffer, ByteBuffer>(
              [method](Relay* relay, grpc::ServerContext*, Stream* stream) {
                return relay->Serve(method, *stream);
              },
              this)));
    }
  }

  absl::Status StartInnerServer() {
    grpc::ServerBuilder builder;
    if (described_) builder.RegisterService(described_.get());
    // Without a callback service, gRPC has this server's thread poll every socket of the process,
    // and each sampling call that it reads must then be handed to another thread.
    builder.RegisterCallbackGenericService(&unimplemented_);
    server_ = builder.BuildAndStart();
    if (!server_) return absl::InternalError("gRPC's reflection did not start");
    channel_ = server_->InProcessChannel({});
    return absl::OkStatus();
  }

 private:
  using Stream = grpc::ServerReaderWriter<ByteBuffer, ByteBuffer>;

  grpc::Status Serve(const char* method, Stream& stream) {
    for (ByteBuffer request, reply; stream.Read(&request);) {
      if (!InflateSmallRequest(request)) {
        return {
            grpc::StatusCode::INVALID_ARGUMENT,
            absl::StrCat("a compressed reflection request must be whole, and inflate to at most ",
                         kMaxProbeBytes, " bytes")};
      }
      if (grpc::Status status = Ask(method, request, reply); !status.ok()) return status;
      if (!stream.Write(reply)) break;
    }
    return grpc::Status::OK;
  }

  // A call for each request, so that an idle caller holds nothing of the inner server.
  grpc::Status Ask(const char* method, const ByteBuffer& request, ByteBuffer& reply) {
    grpc::ClientContext context;
    const std::unique_ptr<grpc::ClientReaderWriter<ByteBuffer, ByteBuffer>> call(
        grpc::internal::ClientReaderWriterFactory<ByteBuffer, ByteBuffer>::Create(
            channel_.get(), RpcMethod(method, RpcMethod::BIDI_STREAMING), &context));
    call->WriteLast(request, {});
    const bool answered = call->Read(&reply);
    grpc::Status status = call->Finish();
    if (answered || !status.ok()) return status;
    return {grpc::StatusCode::INVALID_ARGUMENT, "the request is not a ServerReflectionRequest"};
  }

  std::unique_ptr<grpc::Service> described_;
  grpc::CallbackGenericService unimplemented_;
  std::unique_ptr<grpc::Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<grpc::Service>> AddReflection(
    grpc::ServerBuilder& builder, std::unique_ptr<grpc::Service> described) {
  auto relay = std::make_unique<Relay>(std::move(described));
  TD_RETURN_IF_ERROR(relay->StartInnerServer());
  builder.SetOption(std::make_unique<WithoutReflectionPlugin>());
  builder.RegisterService(relay.get());
  return relay;
}

}  // namespace tokendraw
