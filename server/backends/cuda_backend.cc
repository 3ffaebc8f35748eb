#include "server/backends/cuda_backend.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/cuda/handles.h"

namespace tokendraw {
namespace {

class CudaLane final : public Lane {
 public:
  CudaLane(int device, const cuda::Launcher& launcher, size_t slot_bytes)
      : device_(device), launcher_(launcher), slot_bytes_(slot_bytes) {}

  absl::Status Allocate() {
    TD_RETURN_IF_CUDA_ERROR(cudaSetDevice(device_));
    TD_ASSIGN_OR_RETURN(stream_, cuda::CreateStream());
    TD_ASSIGN_OR_RETURN(scratch_, cuda::AllocateDevice(cuda::kScratchBytes));
    for (Buffers& slot : slots_) {
      TD_ASSIGN_OR_RETURN(slot.host, cuda::AllocatePinned(slot_bytes_));
      TD_ASSIGN_OR_RETURN(slot.device, cuda::AllocateDevice(slot_bytes_));
      for (cuda::Event* event : {&slot.began, &slot.transferred, &slot.ended}) {
        TD_ASSIGN_OR_RETURN(*event, cuda::CreateEvent());
      }
    }
    return absl::OkStatus();
  }

  StagingMemory Memory(int slot) override {
    return {slots_[slot].host.get(), slots_[slot].device.get(), slot_bytes_};
  }

  absl::Status Start(int index, const Shipment& shipment) override {
    const Buffers& slot = slots_[index];
    cudaStream_t stream = stream_.get();
    TD_RETURN_IF_CUDA_ERROR(cudaSetDevice(device_));
    TD_RETURN_IF_CUDA_ERROR(cudaEventRecord(slot.began.get(), stream));
    if (shipment.front_bytes > 0) {
      TD_RETURN_IF_CUDA_ERROR(cudaMemcpyAsync(slot.device.get(), slot.host.get(),
                                              shipment.front_bytes, cudaMemcpyHostToDevice,
                                              stream));
    }
    for (const DirectCopy& copy : shipment.copies) {
      TD_RETURN_IF_CUDA_ERROR(cudaMemcpy2DAsync(copy.to, copy.row_bytes, copy.from, copy.stride,
                                                copy.row_bytes, copy.rows, cudaMemcpyHostToDevice,
                                                stream));
    }
    TD_RETURN_IF_CUDA_ERROR(cudaEventRecord(slot.transferred.get(), stream));
    TD_RETURN_IF_ERROR(
        launcher_.Launch({shipment.batches, shipment.outputs}, scratch_.get(), stream));
    TD_RETURN_IF_CUDA_ERROR(cudaEventRecord(slot.ended.get(), stream));
    return absl::OkStatus();
  }

  // An event, since host callbacks never fire once the context is dead.
  absl::StatusOr<bool> Finished(int slot) override {
    return cuda::HasCompleted(slots_[slot].ended.get());
  }

  BatchTimes Times(int index) override {
    const auto seconds = [](const cuda::Event& from, const cuda::Event& to) {
      float milliseconds = 0;
      (void)cudaEventElapsedTime(&milliseconds, from.get(), to.get());
      return milliseconds / 1e3;
    };
    const Buffers& slot = slots_[index];
    return {seconds(slot.began, slot.transferred), seconds(slot.transferred, slot.ended)};
  }

 private:
  struct Buffers {
    cuda::PinnedMemory host;
    cuda::DeviceMemory device;
    cuda::Event began;
    cuda::Event transferred;
    cuda::Event ended;
  };

  const int device_;
  const cuda::Launcher launcher_;
  const size_t slot_bytes_;
  cuda::Stream stream_;
  cuda::DeviceMemory scratch_;
  std::array<Buffers, kSlots> slots_;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int device, const cuda::Launcher& launcher, const char* name)
      : device_(device),
        launcher_(launcher),
        traits_{.name = "cuda",
                .device = name,
                .default_workers = 4,
                .default_pending_work = 1 << 30,
                .piece_work = 1'200'000,
                .batch_work = 1 << 25,
                .gpu = true} {}

  const Traits& traits() const override { return traits_; }
  bool FellBack() const override { return launcher_.FellBack(); }

  absl::StatusOr<std::unique_ptr<Lane>> CreateLane(size_t slot_bytes) override {
    auto lane = std::make_unique<CudaLane>(device_, launcher_, slot_bytes);
    TD_RETURN_IF_ERROR(lane->Allocate());
    return lane;
  }

 private:
  const int device_;
  const cuda::Launcher launcher_;
  const Traits traits_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(int device, cuda::Form form) {
  TD_RETURN_IF_ERROR(cuda::CheckDriver());
  TD_RETURN_IF_CUDA_ERROR(cudaSetDevice(device));
  cudaDeviceProp properties{};
  TD_RETURN_IF_CUDA_ERROR(cudaGetDeviceProperties(&properties, device));
  TD_ASSIGN_OR_RETURN(const auto launcher, cuda::Launcher::Create(device, form));
  return std::make_unique<CudaBackend>(device, launcher, properties.name);
}

}  // namespace tokendraw
