// Reads a request as it came. gRPC would inflate a compressed one whole before it checks the size,
// so the server has it leave that to this stream, which holds a few KiB at a time.
#ifndef SERVER_FRONTENDS_MESSAGES_REQUEST_BYTES_H_
#define SERVER_FRONTENDS_MESSAGES_REQUEST_BYTES_H_

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "google/protobuf/io/zero_copy_stream.h"
#include "grpcpp/support/byte_buffer.h"

namespace tokendraw {

bool IsCompressed(const grpc::ByteBuffer& bytes);

// Has `read` take what it wants of the request, and returns the request's size once inflated. One
// that inflates to over `limit` ends there, and is an error.
absl::StatusOr<uint64_t> ReadRequestBytes(
    grpc::ByteBuffer& bytes, uint64_t limit,
    const std::function<void(google::protobuf::io::ZeroCopyInputStream&)>& read);

}  // namespace tokendraw

#endif  // SERVER_FRONTENDS_MESSAGES_REQUEST_BYTES_H_
