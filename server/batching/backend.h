// What the workers need of a GPU or the CPU.
#ifndef SERVER_BATCHING_BACKEND_H_
#define SERVER_BATCHING_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/task.h"

namespace tokendraw {

// A slot's memory as the worker writes it and, at equal offsets, as the backend reads it. The
// backend writes results straight to `host`.
struct SlotMemory {
  std::span<std::byte> host;
  std::byte* device = nullptr;
};

// From a shared buffer to `SlotMemory::device`, without staging.
struct DirectCopy {
  const std::byte* from;
  size_t offset;
  size_t bytes;
};

struct Batch {
  size_t staged_bytes;  // at the start of the slot; the tasks are their end
  std::span<const Task> tasks;
  std::span<const DirectCopy> copies;
};

struct BatchTimes {
  double transfer_seconds = 0;
  double kernel_seconds = 0;
};

// One stream with two slots. One thread at a time uses a lane, and any error is fatal.
class Lane {
 public:
  static constexpr int kSlots = 2;

  virtual ~Lane() = default;
  virtual SlotMemory Memory(int slot) = 0;
  virtual absl::Status Start(int slot, const Batch& batch) = 0;
  // Whether the slot's results are in host memory. Never blocks.
  virtual absl::StatusOr<bool> Finished(int slot) = 0;
  virtual BatchTimes Times(int slot) = 0;
};

class Backend {
 public:
  struct Traits {
    std::string name;
    std::string device;
    int default_workers;
    uint64_t default_pending_work;  // for each worker
    uint64_t piece_work;            // a caller's turn, for logits that must be staged
    uint64_t batch_work;
    bool reads_shared_memory;  // takes DirectCopy
  };

  virtual ~Backend() = default;
  virtual const Traits& traits() const = 0;
  virtual absl::StatusOr<std::unique_ptr<Lane>> CreateLane(size_t slot_bytes) = 0;
};

}  // namespace tokendraw

#endif  // SERVER_BATCHING_BACKEND_H_
