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

// The sizes in the first release, which no later one goes below.
template <typename Struct>
constexpr size_t kLeastSize = std::is_same_v<Struct, tokendraw_batch> ? 280 : 40;

// The caller's struct as this library knows it. Fields that an older caller lacks are zero, and a
// newer caller's must be zero where this library does not know them.
template <typename Struct>
absl::StatusOr<Struct> Read(const void* sampler, const Struct* given) {
  if (!sampler || !given) return BadField("an argument", "NULL", "set");
  TD_RETURN_IF_ERROR(ValidateRange("struct_size", given->struct_size, kLeastSize<Struct>, 4096));
  const std::string_view bytes(reinterpret_cast<const char*>(given), given->struct_size);
  if (bytes.find_first_not_of('\0', sizeof(Struct)) != bytes.npos) {
    return absl::InvalidArgumentError("the call sets a field that needs a newer libtokendraw");
  }
  Struct known{};
  bytes.copy(reinterpret_cast<char*>(&known), sizeof(Struct));
  return known;
}

absl::Status Create(const tokendraw_options* given, tokendraw_sampler** sampler) {
  TD_ASSIGN_OR_RETURN(const auto options, Read(static_cast<const void*>(sampler), given));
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
  TD_ASSIGN_OR_RETURN(const auto batch, Read(sampler, given));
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
