#include "server/frontends/grpc/inflate_probes.h"

#include "absl/strings/match.h"
#include "google/protobuf/io/coded_stream.h"
#include "server/frontends/messages/request_bytes.h"

namespace tokendraw {
namespace {

namespace hooks = grpc::experimental;

class Inflating final : public hooks::Interceptor {
 public:
  void Intercept(hooks::InterceptorBatchMethods* call) override {
    if (call->QueryInterceptionHookPoint(hooks::InterceptionHookPoints::POST_RECV_MESSAGE)) {
      // The health service takes raw bytes, and refuses those that stay compressed.
      auto* bytes = static_cast<grpc::ByteBuffer*>(call->GetRecvMessage());
      if (bytes) InflateSmallRequest(*bytes);
    }
    call->Proceed();
  }
};

class Factory final : public hooks::ServerInterceptorFactoryInterface {
 public:
  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    const bool health =
        call->method() && absl::StartsWith(call->method(), "/grpc.health.v1.Health/");
    return health ? new Inflating : nullptr;
  }
};

}  // namespace

bool InflateSmallRequest(grpc::ByteBuffer& bytes) {
  if (!IsCompressed(bytes)) return true;
  std::string plain(kMaxProbeBytes, 0);
  const auto size = ReadRequestBytes(bytes, kMaxProbeBytes, [&](auto& input) {
    google::protobuf::io::CodedInputStream(&input).ReadRaw(plain.data(), kMaxProbeBytes);
  });
  if (!size.ok()) return false;
  const grpc::Slice slice(plain.data(), *size);
  bytes = grpc::ByteBuffer(&slice, 1);
  return true;
}

void InflateProbes(grpc::ServerBuilder& builder) {
  std::vector<std::unique_ptr<hooks::ServerInterceptorFactoryInterface>> factories;
  factories.push_back(std::make_unique<Factory>());
  builder.experimental().SetInterceptorCreators(std::move(factories));
}

}  // namespace tokendraw
