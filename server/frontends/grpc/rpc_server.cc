#include "server/frontends/grpc/rpc_server.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "grpcpp/grpcpp.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/resource_quota.h"
#include "kernels/status.h"
#include "proto/unix_socket.h"
#include "server/frontends/grpc/reactors.h"
#include "server/frontends/grpc/tls.h"
#include "tokendraw/v1/sampler.grpc.pb.h"
#include "version.h"

namespace tokendraw {
namespace {

using grpc::CallbackServerContext;
using grpc::internal::RpcMethod;

v1::GetInfoResponse Describe(const RequestLimits& limits, const Backend::Traits& backend) {
  v1::GetInfoResponse info;
  info.set_version(kVersion);
  info.set_backend(backend.name);
  info.set_device(backend.device);
  v1::Limits& stated = *info.mutable_limits();
  stated.set_max_request_bytes(limits.max_request_bytes);
  stated.set_max_reply_bytes(limits.max_reply_bytes);
  stated.set_max_vocab(kMaxVocab);
  stated.set_max_samples(kMaxSamples);
  stated.set_max_outputs(Engine::kMaxOutputs);
  stated.set_max_stream_steps(RequestLimits::kMaxStreamSteps);
  return info;
}

// Registers its methods as generated code would, because that cannot serve Sample as a stream.
class SamplerService final : public grpc::Service {
 public:
  SamplerService(const Dispatcher& dispatcher, OpenCalls& calls, const v1::GetInfoResponse& info) {
    Add("/tokendraw.v1.Sampler/Sample", RpcMethod::BIDI_STREAMING,
        new grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, v1::SampleResponse>(
            [&](CallbackServerContext* context) {
              return StartSample(*context, dispatcher, calls);
            }));
    Add("/tokendraw.v1.Sampler/SampleStream", RpcMethod::BIDI_STREAMING,
        new grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, v1::SampleStreamResponse>(
            [&](CallbackServerContext* context) {
              return StartSampleStream(*context, dispatcher, calls);
            }));
    Add("/tokendraw.v1.Sampler/GetInfo", RpcMethod::NORMAL_RPC,
        new grpc::internal::CallbackUnaryHandler<v1::GetInfoRequest, v1::GetInfoResponse>(
            [info](CallbackServerContext* context, const v1::GetInfoRequest*,
                   v1::GetInfoResponse* response) {
              *response = info;
              grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
              reactor->Finish(grpc::Status::OK);
              return reactor;
            }));
  }

 private:
  void Add(const char* name, RpcMethod::RpcType type, grpc::internal::MethodHandler* handler) {
    AddMethod(new grpc::internal::RpcServiceMethod(name, type, nullptr));
    MarkMethodCallback(methods_++, handler);
  }

  int methods_ = 0;
};

void Configure(const RpcServer::Options& options, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(options.limits.max_request_bytes));
  grpc::ResourceQuota quota("transport");
  builder.SetResourceQuota(quota.Resize(options.transport_bytes));
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, options.max_connections);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, std::max(options.max_calls / 4, 100));
  // Pings find dead peers, whose streams would otherwise stay open; clients may ping too.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  if (options.max_connection_age > absl::ZeroDuration()) {
    const int64_t age = absl::ToInt64Milliseconds(options.max_connection_age);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               static_cast<int>(std::min<int64_t>(age, INT32_MAX)));
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, 30'000);
  }
}

// gRPC would replace a live server's Unix socket with its own.
absl::Status CheckNotTaken(std::string_view address) {
  if (!absl::ConsumePrefix(&address, "unix:")) return absl::OkStatus();
  TD_ASSIGN_OR_RETURN(const UnixAddress path, UnixAddress::Of(std::string(address)));
  if (!path.Connect(SOCK_STREAM).ok()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("cannot listen on unix:", address, ": the address is taken"));
}

// Replaces a port of 0 in `addresses` with the one chosen.
absl::StatusOr<std::unique_ptr<grpc::Server>> Listen(
    grpc::ServerBuilder& builder, std::vector<std::string>& addresses,
    const std::shared_ptr<grpc::ServerCredentials>& credentials) {
  // Otherwise a second server would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    TD_RETURN_IF_ERROR(CheckNotTaken(addresses[i]));
    builder.AddListeningPort(addresses[i], credentials, &ports[i]);
  }
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", absl::StrJoin(addresses, ", "),
                     ": the address is taken, or is neither HOST:PORT nor unix:PATH"));
  }
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (!addresses[i].ends_with(":0")) continue;
    addresses[i].replace(addresses[i].size() - 1, 1, std::to_string(ports[i]));
  }
  server->GetHealthCheckService()->SetServingStatus("liveness", true);
  return server;
}

}  // namespace

RpcServer::RpcServer() = default;

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const Options& options,
                                                            const Backend::Traits& backend,
                                                            const Dispatcher& dispatcher,
                                                            OpenCalls& calls) {
  grpc::EnableDefaultHealthCheckService(true);
  std::unique_ptr<RpcServer> self(new RpcServer);
  TD_ASSIGN_OR_RETURN(const auto credentials, ServerCredentials(options.tls));
  grpc::ServerBuilder builder;
  Configure(options, builder);
  self->services_.push_back(
      std::make_unique<SamplerService>(dispatcher, calls, Describe(options.limits, backend)));
  builder.RegisterService(self->services_.back().get());
  self->addresses_ = options.addresses;
  TD_ASSIGN_OR_RETURN(auto server, Listen(builder, self->addresses_, credentials));
  self->servers_.push_back(std::move(server));

  if (!options.probe_address.empty()) {
    grpc::ServerBuilder probe_builder;
    // Anyone may reach this port, and a probe is tiny.
    probe_builder.SetMaxReceiveMessageSize(4096);
    probe_builder.SetResourceQuota(grpc::ResourceQuota("probes").Resize(16 << 20));
    probe_builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS,
                                     kMaxProbeConnections);
    probe_builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 5'000);
    probe_builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 2'000);
    for (const auto algorithm : {GRPC_COMPRESS_GZIP, GRPC_COMPRESS_DEFLATE}) {
      probe_builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
    }
    std::vector<std::string> addresses = {options.probe_address};
    TD_ASSIGN_OR_RETURN(server,
                        Listen(probe_builder, addresses, grpc::InsecureServerCredentials()));
    self->servers_.push_back(std::move(server));
  }
  return self;
}

RpcServer::~RpcServer() {
  for (const auto& server : servers_) server->Shutdown(std::chrono::system_clock::now());
}

void RpcServer::RemoveSockets() const {
  for (std::string_view address : addresses_) {
    if (absl::ConsumePrefix(&address, "unix:")) unlink(std::string(address).c_str());
  }
}

void RpcServer::SetReady(bool ready) {
  for (const auto& server : servers_) {
    for (const char* service : {"", v1::Sampler::service_full_name()}) {
      server->GetHealthCheckService()->SetServingStatus(service, ready);
    }
  }
}

}  // namespace tokendraw
