// A backend that behaves like a GPU: each lane's own thread copies a batch to separate "device"
// memory and samples it there, later. So TSan sees any slot that is touched while in flight.
#ifndef SERVER_ENGINE_FAKE_BACKEND_H_
#define SERVER_ENGINE_FAKE_BACKEND_H_

#include <array>
#include <atomic>
#include <cstring>
#include <future>
#include <thread>
#include <vector>

#include "kernels/reference/reference.h"
#include "server/engine/backend.h"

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

    StagingMemory Memory(int slot) override {
      return {slots_[slot].host.data(), slots_[slot].device.data(), slots_[slot].host.size()};
    }
    BatchTimes Times(int /*slot*/) override { return {}; }

    absl::Status Start(int index, const Shipment& shipment) override {
      int outputs = 0;
      for (const Batch& batch : shipment.batches) outputs += static_cast<int>(batch.outputs);
      backend_.outputs_started += outputs;
      ++backend_.batches_started;
      Buffers& slot = slots_[index];
      slot.running = std::async(std::launch::async, [this, &slot, shipment, outputs] {
        while (backend_.paused) std::this_thread::sleep_for(std::chrono::microseconds(100));
        std::memcpy(slot.device.data(), slot.host.data(), shipment.front_bytes);
        for (const DirectCopy& copy : shipment.copies) {
          for (size_t row = 0; row < copy.rows; ++row) {
            std::memcpy(copy.to + row * copy.row_bytes, copy.from + row * copy.stride,
                        copy.row_bytes);
          }
        }
        for (int i = 0; i < outputs; ++i) {
          const OutputRef output =
              shipment.outputs ? shipment.outputs[i] : OutputRef{shipment.batches.data(), i};
          SampleByReference(TaskOf(*output.batch, output.output));
        }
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

  const Traits traits_{.piece_work = 12'000, .batch_work = 100'000, .gpu = true};
};

}  // namespace tokendraw

#endif  // SERVER_ENGINE_FAKE_BACKEND_H_
