#include "kernels/capi/tokendraw.h"

#include <memory>
#include <string>

#include "kernels/cuda/cuda_sampler.h"

struct tokendraw_sampler {
  std::unique_ptr<tokendraw::CudaSampler> sampler;
};

namespace {

using tokendraw::BadField;

thread_local std::string last_error;

int Report(const absl::Status& status) {
  if (!status.ok()) last_error = status.message();
  return status.raw_code();
}

template <typename Struct>
absl::Status CheckArguments(const void* sampler, const Struct* given) {
  if (!sampler || !given) return BadField("an argument", "NULL", "set");
  if (given->struct_size == sizeof(Struct)) return absl::OkStatus();
  return BadField("struct_size", given->struct_size, sizeof(Struct), " for this library");
}

absl::Status Create(const tokendraw_options* options, tokendraw_sampler** sampler) {
  TD_RETURN_IF_ERROR(CheckArguments(static_cast<const void*>(sampler), options));
  TD_ASSIGN_OR_RETURN(auto created, tokendraw::CudaSampler::Create(*options));
  *sampler = new tokendraw_sampler{std::move(created)};
  return absl::OkStatus();
}

}  // namespace

int tokendraw_create(const tokendraw_options* options, tokendraw_sampler** sampler) {
  return Report(Create(options, sampler));
}

int tokendraw_sample(tokendraw_sampler* sampler, const tokendraw_batch* batch, void* stream) {
  if (const int code = Report(CheckArguments(sampler, batch))) return code;
  return Report(sampler->sampler->Sample(*batch, static_cast<cudaStream_t>(stream)));
}

int tokendraw_argmax(tokendraw_sampler* sampler, const tokendraw_batch* batch, void* stream) {
  if (const int code = Report(CheckArguments(sampler, batch))) return code;
  return Report(sampler->sampler->Argmax(*batch, static_cast<cudaStream_t>(stream)));
}

size_t tokendraw_workspace_bytes(const tokendraw_sampler* sampler) {
  return sampler ? sampler->sampler->WorkspaceBytes() : 0;
}

void tokendraw_destroy(tokendraw_sampler* sampler) { delete sampler; }

const char* tokendraw_last_error() { return last_error.c_str(); }
