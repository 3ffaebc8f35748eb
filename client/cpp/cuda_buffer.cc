#include "client/cpp/cuda_buffer.h"

#include <string_view>
#include <utility>

namespace tokendraw {
namespace {

template <typename Handle>
std::string_view BytesOf(const Handle& handle) {
  return {reinterpret_cast<const char*>(&handle), sizeof(handle)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<CudaBuffer>> CudaBuffer::Allocate(std::string socket_path,
                                                                 size_t bytes) {
  auto self = std::make_unique<CudaBuffer>();
  TD_ASSIGN_OR_RETURN(self->memory_, cuda::AllocateDevice(bytes));
  TD_ASSIGN_OR_RETURN(self->written_,
                      cuda::CreateEvent(cudaEventInterprocess | cudaEventDisableTiming));
  int device = 0;
  cudaDeviceProp properties{};
  cudaIpcMemHandle_t memory{};
  cudaIpcEventHandle_t event{};
  TD_RETURN_IF_CUDA_ERROR(cudaGetDevice(&device));
  TD_RETURN_IF_CUDA_ERROR(cudaGetDeviceProperties(&properties, device));
  TD_RETURN_IF_CUDA_ERROR(cudaIpcGetMemHandle(&memory, self->memory_.get()));
  TD_RETURN_IF_CUDA_ERROR(cudaIpcGetEventHandle(&event, self->written_.get()));
  v1::CudaBuffer handles;
  handles.set_memory_handle(BytesOf(memory));
  handles.set_event_handle(BytesOf(event));
  handles.set_device_uuid(BytesOf(properties.uuid));
  TD_ASSIGN_OR_RETURN(self->shared_, SharedBuffer::OfferDevice(std::move(socket_path),
                                                               self->memory_.get(), handles));
  return self;
}

absl::Status CudaBuffer::MarkWritten(cudaStream_t stream) {
  TD_RETURN_IF_CUDA_ERROR(cudaEventRecord(written_.get(), stream));
  return absl::OkStatus();
}

}  // namespace tokendraw
