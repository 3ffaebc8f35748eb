// Device memory that a server on the same GPU reads in place, through CUDA IPC.
//
//   auto buffer = CudaBuffer::Allocate("/run/tokendraw/buffers.sock", bytes);
//   LaunchDecoder((*buffer)->shared().data(), cuda_stream);
//   (*buffer)->MarkWritten(cuda_stream);
//   stream.Sample((*buffer)->shared(), view, request);
#ifndef CLIENT_CPP_CUDA_BUFFER_H_
#define CLIENT_CPP_CUDA_BUFFER_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/shared_buffer.h"
#include "kernels/cuda/handles.h"

namespace tokendraw {

class CudaBuffer {
 public:
  // On the current device.
  static absl::StatusOr<std::unique_ptr<CudaBuffer>> Allocate(std::string socket_path,
                                                              size_t bytes);

  SharedBuffer& shared() { return *shared_; }
  // Later calls read the logits as they are once the stream's work so far is done.
  absl::Status MarkWritten(cudaStream_t stream);

 private:
  cuda::DeviceMemory memory_;
  cuda::Event written_;
  std::unique_ptr<SharedBuffer> shared_;  // last, so that the lease ends before the memory
};

}  // namespace tokendraw

#endif  // CLIENT_CPP_CUDA_BUFFER_H_
