// A backend that behaves like a GPU: each lane's own thread copies a batch to separate "device"
// memory and samples it there, later. So TSan sees any slot that is touched while in flight.
#ifndef SERVER_BATCHING_FAKE_BACKEND_H_
#define SERVER_BATCHING_FAKE_BACKEND_H_

#include <array>
#include <atomic>
#include <cstring>
#include <future>
#include <thread>
#include <vector>

#include "kernels/reference/reference.h"
#include "server/batching/backend.h"

namespace tokendraw {

class FakeBackend final : public Backend {
 public:
  std::atomic<bool> paused = false;
  std::atomic<bool> failing = false;
  std::atomic<int> batches_started = 0;
  std::atomic<int> outputs_started = 0;

  const Traits& traits() const override { return traits_; }

  absl::StatusOr<std::unique_ptr<Lane>> CreateLane(size_t slot_bytes) override {
    return std::make_unique<FakeLane>(*this, slot_bytes);
  }

 private:
  class FakeLane final : public Lane {
   public:
    FakeLane(FakeBackend& backend, size_t slot_bytes) : backend_(backend) {
      for (Buffers& slot : slots_) {
        slot.host.resize(slot_bytes);
        slot.device.resize(slot_bytes);
      }
    }

    SlotMemory Memory(int slot) override { return {slots_[slot].host, slots_[slot].device.data()}; }
    BatchTimes Times(int /*slot*/) override { return {}; }

    absl::Status Start(int index, const Batch& batch) override {
      backend_.outputs_started += static_cast<int>(batch.tasks.size());
      ++backend_.batches_started;
      Buffers& slot = slots_[index];
      slot.running = std::async(std::launch::async, [this, &slot, batch] {
        while (backend_.paused) std::this_thread::sleep_for(std::chrono::microseconds(100));
        std::memcpy(slot.device.data(), slot.host.data(), batch.staged_bytes);
        for (const DirectCopy& copy : batch.copies)
          std::memcpy(&slot.device[copy.offset], copy.from, copy.bytes);
        for (const Task& task : batch.tasks) SampleByReference(task);
      });
      return absl::OkStatus();
    }

    absl::StatusOr<bool> Finished(int slot) override {
      if (slots_[slot].running.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
        return false;
      if (backend_.failing) return absl::InternalError("the device is lost");
      return true;
    }

   private:
    struct Buffers {
      std::vector<std::byte> host;
      std::vector<std::byte> device;
      std::future<void> running;
    };

    FakeBackend& backend_;
    std::array<Buffers, kSlots> slots_;
  };

  const Traits traits_{.piece_work = 12'000, .batch_work = 100'000, .reads_shared_memory = true};
};

}  // namespace tokendraw

#endif  // SERVER_BATCHING_FAKE_BACKEND_H_
