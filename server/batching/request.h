// A validated request, free of its wire format. It only points at the caller's data, which the
// job that carries it keeps alive.
#ifndef SERVER_BATCHING_REQUEST_H_
#define SERVER_BATCHING_REQUEST_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/controls.h"
#include "kernels/task.h"

namespace tokendraw {

enum class Transport { kInline, kSharedMemory, kCudaIpc };

// A run of bytes that lies in pieces, as gRPC received it.
class ScatteredBytes {
 public:
  void Append(std::span<const std::byte> piece);
  void CopyTo(size_t offset, size_t bytes, std::byte* out) const;
  // For shared buffers, which are one piece.
  const std::byte* data() const { return pieces_.front().data(); }

 private:
  std::vector<std::span<const std::byte>> pieces_;
  std::vector<size_t> ends_;
};

struct Logits {
  ScatteredBytes bytes;
  Transport transport = Transport::kInline;
  int64_t rows = 0;
  size_t stride_bytes = 0;
  Row shape;  // without data

  size_t RowBytes() const { return static_cast<size_t>(shape.vocab) * ElementBytes(shape.dtype); }
};

struct OutputSettings {
  Params params;
  ControlLists controls;
};

// What to report for every output.
struct Wanted {
  int32_t num_samples = 1;
  bool kept = false;
  int32_t max_kept = 0;
  LogprobKind logprob_kind = LogprobKind::kNone;
  int32_t top_n = 0;
  std::span<const int32_t> requested_ids;

  bool Logprobs() const { return logprob_kind != LogprobKind::kNone; }
  // The size of one output's results without, and of its longest, kept list.
  size_t FixedBytes() const;
  size_t KeptBytes() const { return 8 * static_cast<size_t>(max_kept); }
};

struct Request {
  Logits logits;
  int64_t outputs = 0;
  std::span<const int64_t> indices;
  std::vector<OutputSettings> settings;  // one, or one per output
  std::span<const std::byte> masks;      // none, one, or one per output
  size_t mask_bytes = 0;                 // of each
  Wanted wanted;

  int64_t RowOf(int64_t output) const { return indices.empty() ? output : indices[output]; }
  const ControlLists& ControlsOf(int64_t output) const;
  Params ParamsOf(int64_t output) const;
  // Without the words past the vocabulary.
  std::span<const std::byte> MaskOf(int64_t output) const;

  // Roughly the logits that sampling one output reads: the unit of admission and of batching.
  uint64_t WorkPerOutput() const;
};

}  // namespace tokendraw

#endif  // SERVER_BATCHING_REQUEST_H_
