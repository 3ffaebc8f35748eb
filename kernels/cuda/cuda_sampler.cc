#include "kernels/cuda/cuda_sampler.h"

#include "kernels/cuda/describe.h"
#include "kernels/validate.h"

namespace tokendraw {
namespace {

// Makes a device current, and the caller's again afterwards.
class DeviceScope {
 public:
  ~DeviceScope() {
    if (previous_ >= 0) (void)cudaSetDevice(previous_);
  }

  absl::Status Enter(int device) {
    int current = 0;
    TD_RETURN_IF_CUDA_ERROR(cudaGetDevice(&current));
    if (current == device) return absl::OkStatus();
    TD_RETURN_IF_CUDA_ERROR(cudaSetDevice(device));
    previous_ = current;
    return absl::OkStatus();
  }

 private:
  int previous_ = -1;
};

// A kernel that followed a host pointer would end the caller's CUDA context.
absl::Status CheckVisible(const char* field, const void* pointer, int device) {
  cudaPointerAttributes attributes{};
  TD_RETURN_IF_CUDA_ERROR(cudaPointerGetAttributes(&attributes, pointer));
  if (attributes.type == cudaMemoryTypeUnregistered) {
    return BadField(field, "in host memory", "on device ", device);
  }
  if (attributes.type == cudaMemoryTypeDevice && attributes.device != device) {
    return BadField(field, absl::StrCat("on device ", attributes.device), "on device ", device);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<CudaSampler>> CudaSampler::Create(const tokendraw_options& options) {
  TD_RETURN_IF_ERROR(ValidateRange("max_outputs", options.max_outputs, 0, kMaxOutputs));
  TD_RETURN_IF_ERROR(
      ValidateRange("max_control_bytes", options.max_control_bytes, 0, int64_t{1} << 36));
  DeviceScope scope;
  TD_RETURN_IF_ERROR(scope.Enter(options.device));
  TD_ASSIGN_OR_RETURN(
      const auto launcher,
      cuda::Launcher::Create(options.device, static_cast<cuda::Form>(options.form)));
  std::unique_ptr<CudaSampler> self(
      new CudaSampler(options.device, launcher, cuda::MaxStagedBytes(options)));
  for (HostSlot& slot : self->slots_) {
    TD_ASSIGN_OR_RETURN(slot.memory, cuda::AllocatePinned(self->staging_bytes_));
    TD_ASSIGN_OR_RETURN(slot.launch_ended, cuda::CreateEvent(cudaEventDisableTiming));
  }
  if (!options.no_workspace) {
    TD_ASSIGN_OR_RETURN(self->workspace_, cuda::AllocateDevice(self->WorkspaceBytes()));
    TD_ASSIGN_OR_RETURN(self->workspace_free_, cuda::CreateEvent(cudaEventDisableTiming));
  }
  return self;
}

CudaSampler::~CudaSampler() {
  for (const cuda::Event* event :
       {&slots_[0].launch_ended, &slots_[1].launch_ended, &workspace_free_}) {
    if (*event) (void)cudaEventSynchronize(event->get());
  }
}

absl::Status CudaSampler::StageAndLaunch(const tokendraw_batch& batch, size_t staged,
                                         std::byte* workspace, cudaStream_t stream) {
  if (staged == 0) {
    return launcher_.Launch(cuda::DescribeWork(batch, nullptr, nullptr), cuda::ShapeOf(batch),
                            workspace, stream);
  }
  HostSlot& slot = slots_[next_slot_++ % slots_.size()];
  TD_RETURN_IF_CUDA_ERROR(cudaEventSynchronize(slot.launch_ended.get()));
  std::byte* copy = workspace + launcher_.ScratchBytes();
  const cuda::Work work = cuda::DescribeWork(batch, slot.memory.get(), copy);
  TD_RETURN_IF_CUDA_ERROR(
      cudaMemcpyAsync(copy, slot.memory.get(), staged, cudaMemcpyHostToDevice, stream));
  absl::Status launched = launcher_.Launch(work, cuda::ShapeOf(batch), workspace, stream);
  TD_RETURN_IF_CUDA_ERROR(cudaEventRecord(slot.launch_ended.get(), stream));
  return launched;
}

absl::Status CudaSampler::SampleWithWorkspace(const tokendraw_batch& batch, size_t staged,
                                              cudaStream_t stream) {
  if (staged > staging_bytes_) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the call's host parameters, indices and controls take ", staged,
        " bytes, but max_outputs and max_control_bytes leave room for ", staging_bytes_));
  }
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  TD_RETURN_IF_CUDA_ERROR(cudaStreamIsCapturing(stream, &capture));
  const bool capturing = capture != cudaStreamCaptureStatusNone;
  if (capturing && staged > 0) {
    return absl::FailedPreconditionError(
        "a graph cannot capture host arrays: use device parameters, indices and masks");
  }

  const std::lock_guard lock(mutex_);
  if (batch.workspace) {
    if (batch.workspace_bytes < WorkspaceBytes()) {
      return BadField("workspace_bytes", batch.workspace_bytes, "at least ", WorkspaceBytes());
    }
    return StageAndLaunch(batch, staged, static_cast<std::byte*>(batch.workspace), stream);
  }
  // A graph's replays could not be kept apart from other uses of the sampler's own workspace.
  if (batch.flags & TOKENDRAW_STREAM_WORKSPACE || capturing) {
    void* borrowed = nullptr;
    TD_RETURN_IF_CUDA_ERROR(cudaMallocAsync(&borrowed, launcher_.ScratchBytes() + staged, stream));
    absl::Status launched =
        StageAndLaunch(batch, staged, static_cast<std::byte*>(borrowed), stream);
    TD_RETURN_IF_CUDA_ERROR(cudaFreeAsync(borrowed, stream));
    return launched;
  }
  if (!workspace_) {
    return BadField("workspace", "NULL", "set, or TOKENDRAW_STREAM_WORKSPACE, with no_workspace");
  }
  TD_RETURN_IF_CUDA_ERROR(cudaStreamWaitEvent(stream, workspace_free_.get()));
  absl::Status launched = StageAndLaunch(batch, staged, workspace_.get(), stream);
  TD_RETURN_IF_CUDA_ERROR(cudaEventRecord(workspace_free_.get(), stream));
  return launched;
}

absl::Status CudaSampler::Sample(const tokendraw_batch& batch, cudaStream_t stream) {
  TD_RETURN_IF_ERROR(cuda::ValidateBatch(batch));
  DeviceScope scope;
  TD_RETURN_IF_ERROR(scope.Enter(device_));
  for (const cuda::DeviceArgument& array : cuda::DeviceArguments(batch)) {
    if (array.pointer) TD_RETURN_IF_ERROR(CheckVisible(array.field, array.pointer, device_));
  }
  const size_t staged = cuda::StagedBytes(batch);
  if (staged > 0 || launcher_.NeedsScratch(cuda::ShapeOf(batch))) {
    return SampleWithWorkspace(batch, staged, stream);
  }
  return StageAndLaunch(batch, 0, nullptr, stream);
}

absl::Status CudaSampler::Argmax(tokendraw_batch batch, cudaStream_t stream) {
  const tokendraw_params greedy{};
  batch.params = &greedy;
  batch.num_params = 1;
  batch.flags &= ~TOKENDRAW_DEVICE_PARAMS;
  return Sample(batch, stream);
}

}  // namespace tokendraw
