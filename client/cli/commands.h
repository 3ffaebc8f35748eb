// The CLI's commands, and the flags that several of them share.
#ifndef CLIENT_CLI_COMMANDS_H_
#define CLIENT_CLI_COMMANDS_H_

#include <cstdint>
#include <span>
#include <string>

#include "absl/flags/declare.h"
#include "absl/status/statusor.h"
#include "client/cpp/client.h"

ABSL_DECLARE_FLAG(bool, json);

namespace tokendraw::cli {

// Also the status of a run in which some rows or calls failed, but the command went through.
inline constexpr absl::StatusCode kPartlyFailed = absl::StatusCode::kAborted;

// `arguments` follow the command's name.
absl::Status RunSample(std::span<const std::string> arguments);
absl::Status RunBench();

ClientOptions ClientOptionsFromFlags();
absl::StatusOr<v1::Params> ParamsFromFlags();
std::string ToJson(const google::protobuf::Message& message);

}  // namespace tokendraw::cli

#endif  // CLIENT_CLI_COMMANDS_H_
