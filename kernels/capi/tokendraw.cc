#include "kernels/capi/tokendraw.h"

#include <memory>
#include <string>

#include "kernels/capi/describe.h"
#include "kernels/cpu/batch_sampler.h"
#include "kernels/cuda/cuda_sampler.h"

struct tokendraw_sampler {
  std::unique_ptr<tokendraw::CudaSampler> gpu;
  std::unique_ptr<tokendraw::cpu::BatchSampler> cpu;
};

namespace {

using tokendraw::BadField;
using tokendraw::ValidateRange;

thread_local std::string last_error;

int Report(const absl::Status& status) {
  if (!status.ok()) last_error = status.message();
  return status.raw_code();
}

absl::Status Create(const tokendraw_options* given, tokendraw_sampler** sampler) {
  if (!given || !sampler) return BadField("an argument", "NULL", "set");
  const tokendraw_options& options = *given;
  if (options.device == TOKENDRAW_CPU) {
    TD_RETURN_IF_ERROR(ValidateRange("threads", options.threads, 0, INT32_MAX));
    *sampler = new tokendraw_sampler{
        .cpu = std::make_unique<tokendraw::cpu::BatchSampler>(options.threads)};
    return absl::OkStatus();
  }
  TD_ASSIGN_OR_RETURN(auto created, tokendraw::CudaSampler::Create(options));
  *sampler = new tokendraw_sampler{std::move(created)};
  return absl::OkStatus();
}

absl::Status Sample(tokendraw_sampler* sampler, const tokendraw_batch* given, void* stream,
                    bool argmax) {
  if (!sampler || !given) return BadField("an argument", "NULL", "set");
  const tokendraw_batch& batch = *given;
  if (auto* on = static_cast<cudaStream_t>(stream); sampler->gpu) {
    return argmax ? sampler->gpu->Argmax(batch, on) : sampler->gpu->Sample(batch, on);
  }
  tokendraw::DescribedCall call;
  TD_RETURN_IF_ERROR(Describe(batch, argmax, call));
  sampler->cpu->Sample(call.batch);
  return absl::OkStatus();
}

}  // namespace

int tokendraw_create(const tokendraw_options* options, tokendraw_sampler** sampler) {
  return Report(Create(options, sampler));
}

int tokendraw_sample(tokendraw_sampler* sampler, const tokendraw_batch* batch, void* stream) {
  return Report(Sample(sampler, batch, stream, false));
}

int tokendraw_argmax(tokendraw_sampler* sampler, const tokendraw_batch* batch, void* stream) {
  return Report(Sample(sampler, batch, stream, true));
}

size_t tokendraw_workspace_bytes(const tokendraw_sampler* sampler) {
  return sampler && sampler->gpu ? sampler->gpu->WorkspaceBytes() : 0;
}

void tokendraw_destroy(tokendraw_sampler* sampler) { delete sampler; }

const char* tokendraw_last_error() { return last_error.c_str(); }
