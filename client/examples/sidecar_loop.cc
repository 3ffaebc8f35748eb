// A decode loop beside a sidecar: logits go into shared memory, and each step is one small message.
//
//   tokendraw-server --shared_socket=/tmp/tokendraw.sock &
//   sidecar_loop localhost:50051 /tmp/tokendraw.sock

#include <algorithm>
#include <iostream>
#include <span>

#include "client/cpp/stream.h"
#include "proto/grpc_defaults.h"

namespace {

constexpr int kVocab = 32000;

// Stands in for a model: it expects one of the next three tokens.
void Forward(int32_t token, std::span<float> logits) {
  std::ranges::fill(logits, -20.0F);
  for (int step = 1; step <= 3; ++step) logits[(token + step) % kVocab] = 0;
}

absl::Status Decode(const char* address, const char* shared_socket) {
  TD_ASSIGN_OR_RETURN(const auto client, tokendraw::Client::Create({.address = address}));
  TD_RETURN_IF_ERROR(client->GetInfo().status());  // waits for the server to start
  TD_ASSIGN_OR_RETURN(const auto buffer,
                      tokendraw::SharedBuffer::LeaseHost(shared_socket, kVocab * sizeof(float)));
  const std::span logits(reinterpret_cast<float*>(buffer->data()), kVocab);
  tokendraw::Stream stream(*client);

  tokendraw::v1::SampleRequest request;
  tokendraw::v1::Params& params = *request.add_params();
  params.set_top_p(0.9);
  params.set_seed(7);
  int32_t token = 0;
  for (int step = 0; step < 16; ++step) {
    Forward(token, logits);
    params.set_offset(step);
    const tokendraw::LogitsView view{.data = logits.data(), .vocab = kVocab};
    TD_ASSIGN_OR_RETURN(const auto reply, stream.Sample(*buffer, view, request));
    if (!reply.errors().empty()) return absl::InternalError(reply.errors(0).message());
    token = reply.token_ids(0);
    std::cout << token << "\n";
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  tokendraw::PreferLowLatencyGrpc();
  const absl::Status status =
      argc == 3 ? Decode(argv[1], argv[2])
                : absl::InvalidArgumentError("usage: sidecar_loop ADDRESS SHARED_SOCKET");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
