// Samples logits that are already on the GPU, in the caller's process and on the caller's stream.
// tokendraw.h describes the two structs, and libtokendraw.so wraps this class.
//
//   auto sampler = CudaSampler::Create({.device = 0});
//   const tokendraw_column columns[] = {{.name = "top_k", .integer = 50},
//                                       {"tokens", tokens, TOKENDRAW_DTYPE_I32}};
//   absl::Status status = (*sampler)->Sample(
//       {.logits = logits, .dtype = TOKENDRAW_DTYPE_BF16, .rows = 8, .vocab = 128256,
//        .columns = columns, .num_columns = 2}, stream);
//
// Without `grow`, a call allocates nothing. It does not wait for the GPU, unless it stages host
// arrays while two earlier calls that did are still running. It is thread-safe.
#ifndef KERNELS_CUDA_CUDA_SAMPLER_H_
#define KERNELS_CUDA_CUDA_SAMPLER_H_

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/batch/staging.h"
#include "kernels/capi/tokendraw.h"
#include "kernels/cuda/handles.h"
#include "kernels/cuda/launcher.h"
#include "kernels/mutex.h"

namespace tokendraw {

class CudaSampler {
 public:
  static absl::StatusOr<std::unique_ptr<CudaSampler>> Create(tokendraw_options options);
  ~CudaSampler();

  absl::Status Sample(const tokendraw_batch& batch, cudaStream_t stream) {
    return Run(batch, false, stream);
  }
  absl::Status Argmax(const tokendraw_batch& batch, cudaStream_t stream) {
    return Run(batch, true, stream);
  }
  size_t WorkspaceBytes() const { return cuda::kScratchBytes + device_bytes_; }

 private:
  // A slot is free again once the launch that used it has ended.
  struct HostSlot {
    cuda::PinnedMemory memory;
    size_t bytes = 0;
    cuda::Event launch_ended;
  };

  CudaSampler(const tokendraw_options& options, const cuda::Launcher& launcher);

  absl::Status Run(const tokendraw_batch& given, bool argmax, cudaStream_t stream);
  absl::Status SampleWithWorkspace(const tokendraw_batch& given, const Batch& batch,
                                   const Staging& measured, size_t scratch_bytes,
                                   cudaStream_t stream);
  absl::Status StageAndLaunch(const Batch& batch, const Staging& measured, std::byte* workspace,
                              cudaStream_t stream) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int device_;
  const bool grow_;
  const cuda::Launcher launcher_;
  const size_t host_bytes_;    // for a call's host arrays
  const size_t device_bytes_;  // for those and its edits

  Mutex mutex_;
  std::array<HostSlot, 2> slots_ ABSL_GUARDED_BY(mutex_);
  size_t next_slot_ ABSL_GUARDED_BY(mutex_) = 0;
  cuda::DeviceMemory workspace_ ABSL_GUARDED_BY(mutex_);
  cuda::Event workspace_free_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tokendraw

#endif  // KERNELS_CUDA_CUDA_SAMPLER_H_
