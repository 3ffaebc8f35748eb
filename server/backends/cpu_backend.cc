#include "server/backends/cpu_backend.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "kernels/cpu/batch_sampler.h"

namespace tokendraw {
namespace {

// Start does the whole shipment.
class CpuLane final : public Lane {
 public:
  explicit CpuLane(size_t slot_bytes)
      : slot_bytes_(slot_bytes / 16 * 16),
        memory_(std::make_unique_for_overwrite<std::byte[]>(kSlots * slot_bytes_)) {}

  StagingMemory Memory(int slot) override {
    std::byte* start = &memory_[slot * slot_bytes_];
    return {start, start, slot_bytes_};
  }

  absl::Status Start(int slot, const Shipment& shipment) override {
    const auto began = std::chrono::steady_clock::now();
    for (const Batch& batch : shipment.batches) {
      for (int64_t i = 0; i < batch.outputs; ++i) sampler_.Sample(TaskOf(batch, i));
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - began;
    times_[slot].kernel_seconds = elapsed.count();
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Finished(int /*slot*/) override { return true; }
  BatchTimes Times(int slot) override { return times_[slot]; }

 private:
  const size_t slot_bytes_;
  const std::unique_ptr<std::byte[]> memory_;
  std::array<BatchTimes, kSlots> times_;
  CpuSampler sampler_;
};

class CpuBackend final : public Backend {
 public:
  const Traits& traits() const override { return traits_; }

  absl::StatusOr<std::unique_ptr<Lane>> CreateLane(size_t slot_bytes) override {
    return std::make_unique<CpuLane>(slot_bytes);
  }

 private:
  // Shared memory is staged too: the sampler needs a row that holds still.
  const Traits traits_{.name = "cpu",
                       .device = cpu::SimdTarget(),
                       .default_workers = std::min(cpu::UsableCores(), 32),
                       .default_pending_work = 1 << 27,
                       .piece_work = 300'000,
                       .batch_work = 250'000,
                       .gpu = false};
};

}  // namespace

std::unique_ptr<Backend> CreateCpuBackend() { return std::make_unique<CpuBackend>(); }

}  // namespace tokendraw
