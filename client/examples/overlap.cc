// Samples one batch on its own stream while the next is being decoded, in process. The two batches
// are different sequences, so neither waits for the other's tokens.

#include <array>
#include <iostream>

#include "kernels/cuda/cuda_sampler.h"

namespace {

namespace cuda = tokendraw::cuda;

constexpr int kRows = 8;
constexpr int kVocab = 128256;
constexpr int kSteps = 4;

struct Batch {
  cuda::DeviceMemory logits;
  cuda::PinnedMemory tokens;  // [step, row]; the kernel writes straight to the host
  cuda::Event decoded;
  cuda::Event sampled;
};

// Stands in for a model: every token is equally likely.
cudaError_t Forward(const Batch& batch, cudaStream_t stream) {
  return cudaMemsetAsync(batch.logits.get(), 0, sizeof(float) * kRows * kVocab, stream);
}

absl::Status Decode() {
  TD_ASSIGN_OR_RETURN(const auto sampler, tokendraw::CudaSampler::Create({.device = 0}));
  TD_ASSIGN_OR_RETURN(const cuda::Stream decoding, cuda::CreateStream());
  TD_ASSIGN_OR_RETURN(const cuda::Stream sampling, cuda::CreateStream());
  std::array<Batch, 2> batches;
  for (Batch& batch : batches) {
    TD_ASSIGN_OR_RETURN(batch.logits, cuda::AllocateDevice(sizeof(float) * kRows * kVocab));
    TD_ASSIGN_OR_RETURN(batch.tokens, cuda::AllocatePinned(sizeof(int32_t) * kSteps * kRows));
    TD_ASSIGN_OR_RETURN(batch.decoded, cuda::CreateEvent(cudaEventDisableTiming));
    TD_ASSIGN_OR_RETURN(batch.sampled, cuda::CreateEvent(cudaEventDisableTiming));
  }

  for (int64_t step = 0; step < kSteps; ++step) {
    for (int64_t index = 0; index < std::ssize(batches); ++index) {
      const Batch& batch = batches[index];
      TD_RETURN_IF_CUDA_ERROR(cudaStreamWaitEvent(decoding.get(), batch.sampled.get()));
      TD_RETURN_IF_CUDA_ERROR(Forward(batch, decoding.get()));
      TD_RETURN_IF_CUDA_ERROR(cudaEventRecord(batch.decoded.get(), decoding.get()));

      const int32_t* tokens = reinterpret_cast<int32_t*>(batch.tokens.get()) + step * kRows;
      const tokendraw_column columns[] = {{.name = "top_k", .integer = 50},
                                          {.name = "top_p", .real = 0.9},
                                          {.name = "seed", .integer = index},
                                          {.name = "offset", .integer = step},
                                          {"tokens", tokens, TOKENDRAW_DTYPE_I32}};
      TD_RETURN_IF_CUDA_ERROR(cudaStreamWaitEvent(sampling.get(), batch.decoded.get()));
      TD_RETURN_IF_ERROR(sampler->Sample({.logits = batch.logits.get(),
                                          .dtype = TOKENDRAW_DTYPE_F32,
                                          .rows = kRows,
                                          .vocab = kVocab,
                                          .columns = columns,
                                          .num_columns = std::size(columns)},
                                         sampling.get()));
      TD_RETURN_IF_CUDA_ERROR(cudaEventRecord(batch.sampled.get(), sampling.get()));
    }
  }

  TD_RETURN_IF_CUDA_ERROR(cudaStreamSynchronize(sampling.get()));
  for (const Batch& batch : batches) {
    const auto* tokens = reinterpret_cast<const int32_t*>(batch.tokens.get());
    for (int i = 0; i < kSteps * kRows; ++i)
      std::cout << tokens[i] << (i % kRows == kRows - 1 ? "\n" : " ");
  }
  return absl::OkStatus();
}

}  // namespace

int main() {
  const absl::Status status = Decode();
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
