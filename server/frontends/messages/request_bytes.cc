#include "server/frontends/messages/request_bytes.h"

#include <zlib.h>

#include "absl/strings/str_cat.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace tokendraw {
namespace {

namespace io = google::protobuf::io;

// Protobuf's own GzipInputStream takes a stream that is cut short for a whole one.
class Inflater final : public io::CopyingInputStream {
 public:
  Inflater(io::ZeroCopyInputStream& source, uint64_t limit) : source_(source), limit_(limit) {}
  ~Inflater() override { inflateEnd(&zlib_); }

  int Read(void* buffer, int size) override {
    zlib_.next_out = static_cast<Bytef*>(buffer);
    zlib_.avail_out = size;
    while (state_ == Z_OK && zlib_.avail_out > 0 && zlib_.total_out <= limit_) {
      const void* input = nullptr;
      if (int count = 0; zlib_.avail_in == 0 && source_.Next(&input, &count)) {
        zlib_.next_in = static_cast<Bytef*>(const_cast<void*>(input));
        zlib_.avail_in = count;
        if (count == 0) continue;
      }
      state_ = inflate(&zlib_, Z_NO_FLUSH);
    }
    return size - static_cast<int>(zlib_.avail_out);
  }

  absl::StatusOr<uint64_t> Size() const {
    if (zlib_.total_out > limit_) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the request inflates to more than max_request_bytes, which is ", limit_));
    }
    if (state_ != Z_STREAM_END)
      return absl::InvalidArgumentError("the request's compressed bytes are damaged or cut short");
    return zlib_.total_out;
  }

 private:
  static constexpr int kGzipOrDeflate = 32;

  io::ZeroCopyInputStream& source_;
  const uint64_t limit_;
  z_stream zlib_{};
  int state_ = inflateInit2(&zlib_, MAX_WBITS + kGzipOrDeflate);
};

}  // namespace

bool IsCompressed(const grpc::ByteBuffer& bytes) {
  // byte_buffer.h promises this representation, and has no accessor.
  static_assert(sizeof(bytes) == sizeof(grpc_byte_buffer*));
  const auto* raw = *reinterpret_cast<grpc_byte_buffer* const*>(&bytes);
  return raw && raw->data.raw.compression != GRPC_COMPRESS_NONE;
}

absl::StatusOr<uint64_t> ReadRequestBytes(
    grpc::ByteBuffer& bytes, uint64_t limit,
    const std::function<void(io::ZeroCopyInputStream&)>& read) {
  grpc::ProtoBufferReader reader(&bytes);
  if (!IsCompressed(bytes)) {
    read(reader);
    return bytes.Length();
  }
  Inflater inflater(reader, limit);
  io::CopyingInputStreamAdaptor inflated(&inflater);
  read(inflated);
  inflated.Skip(INT32_MAX);
  return inflater.Size();
}

}  // namespace tokendraw
