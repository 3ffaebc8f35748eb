// The real server, with a fault between its workers and its backend.

#include <atomic>
#include <utility>

#include "absl/flags/flag.h"
#include "kernels/status.h"
#include "server/serve.h"

ABSL_FLAG(std::string, fault, "error", "error: batches fail. stall: they never finish.");
ABSL_FLAG(int, fault_after, 0, "How many batches go well. Warm-up takes one a worker.");

namespace tokendraw {
namespace {

std::atomic<int> batches = 0;

class FaultyLane final : public Lane {
 public:
  FaultyLane(std::unique_ptr<Lane> lane, bool on_gpu) : lane_(std::move(lane)), on_gpu_(on_gpu) {}

  absl::Status Start(int slot, const Shipment& shipment) override {
    if (++batches <= absl::GetFlag(FLAGS_fault_after)) return lane_->Start(slot, shipment);
    if (absl::GetFlag(FLAGS_fault) == "stall") {
      stalled_ = true;
      return absl::OkStatus();
    }
    if (!on_gpu_) return absl::InternalError("an injected fault");
    // The kernel's own illegal access, which leaves the context dead.
    Batch broken = shipment.batches.front();
    broken.logits.data = nullptr;
    return lane_->Start(slot, {shipment.front_bytes, {}, {&broken, 1}});
  }

  absl::StatusOr<bool> Finished(int slot) override {
    return stalled_ ? false : lane_->Finished(slot);
  }
  StagingMemory Memory(int slot) override { return lane_->Memory(slot); }
  BatchTimes Times(int slot) override { return lane_->Times(slot); }

 private:
  const std::unique_ptr<Lane> lane_;
  const bool on_gpu_;
  bool stalled_ = false;
};

class FaultyBackend final : public Backend {
 public:
  explicit FaultyBackend(Backend& backend) : backend_(backend) {}

  const Traits& traits() const override { return backend_.traits(); }

  absl::StatusOr<std::unique_ptr<Lane>> CreateLane(size_t slot_bytes) override {
    TD_ASSIGN_OR_RETURN(auto lane, backend_.CreateLane(slot_bytes));
    return std::make_unique<FaultyLane>(std::move(lane), traits().name == "cuda");
  }

 private:
  Backend& backend_;
};

}  // namespace
}  // namespace tokendraw

int main(int argc, char** argv) {
  return tokendraw::Serve(argc, argv, [](tokendraw::Backend& backend) {
    return std::make_unique<tokendraw::FaultyBackend>(backend);
  });
}
