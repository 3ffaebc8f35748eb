#ifndef KERNELS_CUDA_STATUS_H_
#define KERNELS_CUDA_STATUS_H_

#include <cuda_runtime_api.h>

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "kernels/status.h"

#define TD_RETURN_IF_CUDA_ERROR(call) TD_RETURN_IF_ERROR(::tokendraw::cuda::ToStatus((call), #call))

namespace tokendraw::cuda {

inline absl::Status ToStatus(cudaError_t error, std::string_view call) {
  if (error == cudaSuccess) return absl::OkStatus();
  (void)cudaGetLastError();  // it is reported here, not by some later call
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat(call.substr(0, call.find('(')), ": ", cudaGetErrorString(error), " (",
                       cudaGetErrorName(error), ")")};
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STATUS_H_
