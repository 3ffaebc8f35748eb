#include "server/batching/slot.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

namespace tokendraw {
namespace {

// The kernels' widest load.
size_t Aligned(size_t bytes) { return CeilDiv<size_t>(bytes, 16) * 16; }

}  // namespace

size_t Slot::BytesPerOutput(const Request& request) {
  size_t controls = 0;
  for (const OutputSettings& settings : request.settings) {
    controls = std::max(controls, PackedBytes(settings.controls, request.logits.shape.vocab));
  }
  const Wanted& wanted = request.wanted;
  return sizeof(Task) + Aligned(request.logits.RowBytes()) + Aligned(controls) +
         Aligned(request.MaskOf(0).size()) + Aligned(wanted.requested_ids.size_bytes()) +
         Aligned(wanted.FixedBytes() + wanted.KeptBytes());
}

double Slot::FillRatio() const {
  return 1 - static_cast<double>(Room()) / static_cast<double>(memory_.host.size());
}

std::byte* Slot::Stage(size_t bytes) {
  return memory_.host.data() + std::exchange(bottom_, bottom_ + Aligned(bytes));
}

std::byte* Slot::Reserve(size_t bytes) { return memory_.host.data() + (top_ -= Aligned(bytes)); }

const std::byte* Slot::OnDevice(const std::byte* host) const {
  return memory_.device + (host - memory_.host.data());
}

template <typename T>
const T* Slot::PackCopy(std::span<const std::byte> bytes) {
  if (bytes.empty()) return nullptr;
  std::byte* staged = Stage(bytes.size());
  std::ranges::copy(bytes, staged);
  return reinterpret_cast<const T*>(OnDevice(staged));
}

const std::byte* Slot::CopyDirectly(const Logits& logits, int64_t first_row, int64_t rows) {
  const size_t bytes = (rows - 1) * logits.stride_bytes + logits.RowBytes();
  Reserve(bytes);
  copies_.push_back({logits.bytes.data() + first_row * logits.stride_bytes, top_, bytes});
  return memory_.device + top_;
}

const std::byte* Slot::PackRow(const Logits& logits, int64_t row) {
  if (logits.transport == Transport::kCudaIpc)
    return logits.bytes.data() + row * logits.stride_bytes;
  if (logits.transport == Transport::kSharedMemory && direct_copies_) {
    return CopyDirectly(logits, row, 1);
  }
  std::byte* staged = Stage(logits.RowBytes());
  logits.bytes.CopyTo(row * logits.stride_bytes, logits.RowBytes(), staged);
  return OnDevice(staged);
}

Results Slot::ReserveResults(const Wanted& wanted) {
  std::byte* next = Reserve(wanted.FixedBytes() + wanted.KeptBytes());
  const auto take = [&next]<typename T>(T*& field, size_t count) {
    if (count > 0) field = reinterpret_cast<T*>(std::exchange(next, next + count * sizeof(T)));
  };
  Results results{.num_samples = wanted.num_samples,
                  .max_kept = wanted.max_kept,
                  .logprob_kind = wanted.logprob_kind,
                  .top_n = wanted.top_n,
                  .num_requested = static_cast<int32_t>(wanted.requested_ids.size())};
  take(results.reason, 1);
  take(results.tokens, wanted.num_samples);
  if (wanted.Logprobs()) {
    take(results.sampled_logprobs, wanted.num_samples);
    take(results.ranks, wanted.num_samples);
    take(results.top_ids, wanted.top_n);
    take(results.top_logprobs, wanted.top_n);
    take(results.requested_logprobs, wanted.requested_ids.size());
  }
  if (wanted.kept) {
    take(results.kept_count, 1);
    take(results.kept_cutoff, 1);
    take(results.kept_ids, wanted.max_kept);
    take(results.kept_probs, wanted.max_kept);
  }
  return results;
}

void Slot::Pack(Piece piece) {
  const Request& request = piece.job->request();
  const Logits& logits = request.logits;
  const auto* requested_ids = PackCopy<int32_t>(std::as_bytes(request.wanted.requested_ids));
  const bool one_copy = logits.transport == Transport::kSharedMemory && direct_copies_ &&
                        request.indices.empty() && logits.stride_bytes == logits.RowBytes();
  const std::byte* block = one_copy ? CopyDirectly(logits, piece.first, piece.count) : nullptr;
  packed_rows_.clear();

  Task task{.row = logits.shape};
  for (int64_t i = 0; i < piece.count; ++i) {
    const int64_t output = piece.first + i;
    if (one_copy) {
      task.row.data = block + i * logits.stride_bytes;
    } else if (request.indices.empty()) {
      task.row.data = PackRow(logits, output);
    } else {
      const std::byte*& packed = packed_rows_[request.RowOf(output)];
      task.row.data = packed = packed ? packed : PackRow(logits, request.RowOf(output));
    }

    // What all outputs share is packed with the first.
    const uint32_t* mask = task.controls.mask;
    if (i == 0 || request.masks.size() > request.mask_bytes) {
      mask = PackCopy<uint32_t>(request.MaskOf(output));
    }
    if (i == 0 || request.settings.size() > 1) {
      const ControlLists& lists = request.ControlsOf(output);
      std::byte* staged = Stage(PackedBytes(lists, task.row.vocab));
      task.controls = PackControls(lists, task.row.vocab, staged, OnDevice(staged));
    }
    task.controls.mask = mask;
    task.controls.mask_words = static_cast<int32_t>(request.MaskOf(output).size() / 4);

    task.params = request.ParamsOf(output);
    task.results = ReserveResults(request.wanted);
    task.results.requested_ids = requested_ids;
    tasks_.push_back(task);
  }
  pieces_.push_back(std::move(piece));
}

Batch Slot::Seal() {
  auto* tasks = reinterpret_cast<Task*>(memory_.host.data() + bottom_);
  std::ranges::uninitialized_copy(tasks_, std::span(tasks, tasks_.size()));
  return {bottom_ + tasks_.size() * sizeof(Task), {tasks, tasks_.size()}, copies_};
}

void Slot::Collect() const {
  const Task* task = tasks_.data();
  for (const Piece& piece : pieces_) {
    for (int64_t i = 0; i < piece.count; ++i) piece.job->Collect(piece.first + i, task++->results);
  }
}

void Slot::Clear() {
  bottom_ = 0;
  top_ = memory_.host.size() / 16 * 16;
  pieces_.clear();
  tasks_.clear();
  copies_.clear();
}

}  // namespace tokendraw
