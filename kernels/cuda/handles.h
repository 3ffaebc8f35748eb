// Owners of CUDA's memory, streams and events.
#ifndef KERNELS_CUDA_HANDLES_H_
#define KERNELS_CUDA_HANDLES_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/cuda/status.h"

namespace tokendraw::cuda {

template <auto kRelease>
struct Releaser {
  template <typename T>
  void operator()(T* handle) const {
    if (kRelease(handle) != cudaSuccess) (void)cudaGetLastError();
  }
};

using DeviceMemory = std::unique_ptr<std::byte, Releaser<cudaFree>>;
using PinnedMemory = std::unique_ptr<std::byte, Releaser<cudaFreeHost>>;
using Stream = std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, Releaser<cudaEventDestroy>>;

inline absl::StatusOr<DeviceMemory> AllocateDevice(size_t bytes) {
  void* memory = nullptr;
  TD_RETURN_IF_CUDA_ERROR(cudaMalloc(&memory, bytes));
  return DeviceMemory(static_cast<std::byte*>(memory));
}

// The device can use it at the same address.
inline absl::StatusOr<PinnedMemory> AllocatePinned(size_t bytes) {
  void* memory = nullptr;
  TD_RETURN_IF_CUDA_ERROR(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped));
  return PinnedMemory(static_cast<std::byte*>(memory));
}

inline absl::StatusOr<Stream> CreateStream() {
  cudaStream_t stream = nullptr;
  TD_RETURN_IF_CUDA_ERROR(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return Stream(stream);
}

inline absl::StatusOr<Event> CreateEvent(unsigned flags = cudaEventDefault) {
  cudaEvent_t event = nullptr;
  TD_RETURN_IF_CUDA_ERROR(cudaEventCreateWithFlags(&event, flags));
  return Event(event);
}

inline absl::StatusOr<bool> HasCompleted(cudaEvent_t event) {
  const cudaError_t state = cudaEventQuery(event);
  if (state == cudaErrorNotReady) return false;
  TD_RETURN_IF_ERROR(ToStatus(state, "cudaEventQuery"));
  return true;
}

// Without linking the driver, which a machine with no GPU lacks. Null if it is not there.
inline void* DriverFunction(const char* name) {
  void* function = nullptr;
  (void)cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
  return function;
}

#define TD_DRIVER_FUNCTION(name) \
  reinterpret_cast<decltype(&(name))>(::tokendraw::cuda::DriverFunction(#name))

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_HANDLES_H_
