// Lets the Python tests put the C++ client through the same faults as the Python client.
//
// Each line of input is a call: `ROWS VOCAB FILE REQUEST`, with float32 logits in the file and the
// request as JSON. Each line of output is its result, as JSON.

#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "client/cpp/stream.h"
#include "google/protobuf/util/json_util.h"
#include "kernels/status.h"
#include "nlohmann/json.hpp"

ABSL_FLAG(std::string, address, "", "the server's");
ABSL_FLAG(bool, stream, false, "send steps on a stream instead of calls");
ABSL_FLAG(std::string, shared_socket, "", "send steps through shared memory");
ABSL_FLAG(int, connections, 8, "to each address");
ABSL_FLAG(absl::Duration, timeout, absl::Seconds(30), "for a call with its retries");
ABSL_FLAG(absl::Duration, connect_timeout, absl::Seconds(10), "for reaching a server");

namespace tokendraw {
namespace {

class Driver {
 public:
  absl::StatusOr<v1::SampleResponse> Call(LogitsView view, const std::string& file,
                                          const std::string& json) {
    v1::SampleRequest request;
    TD_RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(json, &request));
    const size_t bytes = sizeof(float) * view.rows * view.vocab;
    const std::string socket = absl::GetFlag(FLAGS_shared_socket);
    if (!socket.empty() && (!buffer_ || buffer_->size() < bytes)) {
      TD_ASSIGN_OR_RETURN(buffer_, SharedBuffer::LeaseHost(socket, bytes));
    }
    std::vector<char> own(buffer_ ? 0 : bytes);
    char* logits = buffer_ ? reinterpret_cast<char*>(buffer_->data()) : own.data();
    if (!std::ifstream(file).read(logits, static_cast<std::streamsize>(bytes))) {
      return absl::NotFoundError("cannot read the logits in " + file);
    }
    view.data = logits;
    if (buffer_) return stream_.Sample(*buffer_, view, request);
    return absl::GetFlag(FLAGS_stream) ? stream_.Sample(view, request)
                                       : client_->Sample(view, request);
  }

 private:
  const std::unique_ptr<Client> client_ =
      Client::Create({.address = absl::GetFlag(FLAGS_address),
                      .connections = absl::GetFlag(FLAGS_connections),
                      .timeout = absl::GetFlag(FLAGS_timeout),
                      .connect_timeout = absl::GetFlag(FLAGS_connect_timeout)})
          .value();
  std::unique_ptr<SharedBuffer> buffer_;
  Stream stream_{*client_};
};

}  // namespace
}  // namespace tokendraw

// NOLINTNEXTLINE(bugprone-exception-escape): the test sees a crash.
int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  tokendraw::Driver driver;
  tokendraw::LogitsView view;
  for (std::string file, json; std::getline(std::cin >> view.rows >> view.vocab >> file, json);) {
    const auto reply = driver.Call(view, file, json);
    std::vector<int32_t> tokens;
    if (reply.ok()) tokens.assign(reply->token_ids().begin(), reply->token_ids().end());
    std::cout << nlohmann::json{{"code", reply.status().raw_code()},
                                {"message", reply.status().message()},
                                {"tokens", tokens}}
              << '\n'
              << std::flush;
  }
}
