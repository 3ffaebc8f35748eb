#ifndef SERVER_BACKENDS_CUDA_BACKEND_H_
#define SERVER_BACKENDS_CUDA_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/cuda/launcher.h"
#include "server/engine/backend.h"

namespace tokendraw {

// Fails, with the reason, if the device is not usable.
absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(int device, cuda::Form form);

}  // namespace tokendraw

#endif  // SERVER_BACKENDS_CUDA_BACKEND_H_
