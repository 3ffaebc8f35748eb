// For tests that need a GPU.
#ifndef KERNELS_TESTING_GPU_H_
#define KERNELS_TESTING_GPU_H_

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <span>
#include <vector>

#include "absl/log/check.h"
#include "kernels/cuda/handles.h"

namespace tokendraw::testing {

// Skips without a GPU, or fails if TOKENDRAW_REQUIRE_GPU is set.
#define TD_NEED_GPU()                                                                            \
  if (int devices = 0; cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) {            \
    if (std::getenv("TOKENDRAW_REQUIRE_GPU")) FAIL() << "a GPU is required, but none is usable"; \
    GTEST_SKIP() << "no GPU";                                                                    \
  }

inline void Check(cudaError_t error) { CHECK_OK(cuda::ToStatus(error, "CUDA")); }

// An array on the device, of exactly its size. Its copies wait for the whole device.
template <typename T>
class DeviceArray {
 public:
  explicit DeviceArray(size_t size)
      : size_(size), memory_(cuda::AllocateDevice(size * sizeof(T)).value()) {}
  explicit DeviceArray(const std::vector<T>& values) : DeviceArray(values.size()) { Write(values); }

  T* get() const { return reinterpret_cast<T*>(memory_.get()); }

  void Write(std::span<const T> values) {
    Check(cudaMemcpy(get(), values.data(), values.size_bytes(), cudaMemcpyHostToDevice));
    Check(cudaDeviceSynchronize());
  }

  std::vector<T> Read() const {
    std::vector<T> values(size_);
    Check(cudaDeviceSynchronize());
    Check(cudaMemcpy(values.data(), get(), size_ * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  size_t size_;
  cuda::DeviceMemory memory_;
};

}  // namespace tokendraw::testing

#endif  // KERNELS_TESTING_GPU_H_
