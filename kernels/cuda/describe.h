// From the library's tokendraw_batch to the kernel's Work.
#ifndef KERNELS_CUDA_DESCRIBE_H_
#define KERNELS_CUDA_DESCRIBE_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "kernels/capi/tokendraw.h"
#include "kernels/cuda/launcher.h"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {

// A pointer of the batch that the kernel will follow.
struct DeviceArgument {
  const char* field;
  const void* pointer;
  bool needed = false;
  size_t alignment = 4;
};

std::array<DeviceArgument, 18> DeviceArguments(const tokendraw_batch& batch);

// Checks everything that the host can see. Whatever lies in device memory, the kernel checks.
absl::Status ValidateBatch(const tokendraw_batch& batch);

// The rest take a valid batch.
BatchShape ShapeOf(const tokendraw_batch& batch);

// The size of the host arrays that must reach the device, and the most that it can be.
size_t StagedBytes(const tokendraw_batch& batch);
size_t MaxStagedBytes(const tokendraw_options& options);

// Copies those arrays to `host`, and points at their copy in `device`.
Work DescribeWork(const tokendraw_batch& batch, std::byte* host, const std::byte* device);

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_DESCRIBE_H_
