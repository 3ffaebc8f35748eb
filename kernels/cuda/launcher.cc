#include "kernels/cuda/launcher.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>

#include "kernels/cuda/status.h"
#include "kernels/cuda/tuning.h"

namespace tokendraw::cuda {
namespace {

constexpr int kMaxDevices = 64;
constexpr int kMaxCooperativeBlocks = 256;

// By device, a bit for each form.
std::array<std::atomic<uint32_t>, kMaxDevices> refused_forms;

uint32_t Bit(Form form) { return 1U << static_cast<int>(form); }

bool IsRefusal(cudaError_t error) {
  return error == cudaErrorInvalidClusterSize || error == cudaErrorCooperativeLaunchTooLarge ||
         error == cudaErrorLaunchOutOfResources || error == cudaErrorNotSupported;
}

int64_t OutputsOf(const Launchable& job) {
  int64_t outputs = 0;
  for (const Batch& batch : job.batches) outputs += batch.outputs;
  return outputs;
}

using Attributes = std::array<cudaLaunchAttribute, 2>;

// `attributes` must outlive the result.
cudaLaunchConfig_t Configure(Form form, int64_t outputs, int team_size, bool early_start,
                             cudaStream_t stream, Attributes& attributes) {
  unsigned count = 0;
  const auto add = [&](cudaLaunchAttributeID id) -> cudaLaunchAttributeValue& {
    attributes[count].id = id;
    return attributes[count++].val;
  };
  const bool cooperative = team_size > 1 && form == Form::kCooperative;
  if (cooperative) {
    add(cudaLaunchAttributeCooperative).cooperative = 1;
  } else if (team_size > 1) {
    add(cudaLaunchAttributeClusterDimension).clusterDim = {static_cast<unsigned>(team_size), 1, 1};
  }
  if (early_start && !cooperative) {
    add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed =
        1;
  }
  return {.gridDim = dim3(outputs * team_size),
          .blockDim = dim3(kThreads),
          .stream = stream,
          .attrs = attributes.data(),
          .numAttrs = count};
}

std::array<const void*, 7> TeamKernels() {
  return {GreedyKernel(Dtype::kF32),
          GreedyKernel(Dtype::kF16),
          GreedyKernel(Dtype::kBf16),
          LeanKernel(),
          RoomyKernel(),
          RoomyLeanKernel(),
          SampleKernel()};
}

// How many clusters of that size the GPU runs at once.
int ResidentClusters(const void* kernel, int size) {
  Attributes attributes{};
  const cudaLaunchConfig_t config = Configure(Form::kCluster, 1, size, false, nullptr, attributes);
  int clusters = 0;
  if (cudaOccupancyMaxActiveClusters(&clusters, kernel, &config) == cudaSuccess) return clusters;
  (void)cudaGetLastError();
  return 0;
}

// Asks beforehand, because a refused launch would spoil a graph that is being captured.
int LargestCluster() {
  for (const void* kernel : TeamKernels()) {
    (void)cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  }
  (void)cudaGetLastError();
  int size = kMaxTeamSize;
  while (size > 1 && ResidentClusters(SampleKernel(), size) == 0) size /= 2;
  return size;
}

}  // namespace

absl::Status CheckDriver() {
  static_assert(CUDART_VERSION / 1000 == 13, "name the driver that this CUDA needs");
  int supported = 0;
  if (cudaDriverGetVersion(&supported) != cudaSuccess || supported == 0) {
    return absl::FailedPreconditionError("no NVIDIA driver is installed");
  }
  if (supported >= 13000) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the NVIDIA driver supports CUDA ", supported / 1000, ".", supported % 1000 / 10,
                   ", but CUDA 13 is needed: install driver 580 or later"));
}

absl::StatusOr<Launcher> Launcher::Create(int device, Form form) {
  TD_RETURN_IF_ERROR(ValidateRange("device", device, 0, kMaxDevices - 1));
  TD_RETURN_IF_ERROR(ValidateRange("form", static_cast<int>(form), 0, 3));
  cudaFuncAttributes kernel{};
  int processors = 0;
  int blocks_each = 0;
  int clusters = 0;
  int cooperative = 0;
  // This also loads them, which at a first launch would wait for the whole device.
  for (const void* each : {TableKernel(), FinishKernel(), ChainKernel()})
    TD_RETURN_IF_CUDA_ERROR(cudaFuncGetAttributes(&kernel, each));
  for (const void* each : TeamKernels())
    TD_RETURN_IF_CUDA_ERROR(cudaFuncGetAttributes(&kernel, each));
  TD_RETURN_IF_CUDA_ERROR(
      cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
  TD_RETURN_IF_CUDA_ERROR(cudaDeviceGetAttribute(&clusters, cudaDevAttrClusterLaunch, device));
  TD_RETURN_IF_CUDA_ERROR(
      cudaDeviceGetAttribute(&cooperative, cudaDevAttrCooperativeLaunch, device));
  if (kernel.ptxVersion < 90) clusters = 0;

  if (form == Form::kAuto) {
    form = clusters ? Form::kCluster : cooperative ? Form::kCooperative : Form::kOneBlock;
  }
  if ((form == Form::kCluster && !clusters) || (form == Form::kCooperative && !cooperative)) {
    return absl::FailedPreconditionError("this GPU has no such launch form; clusters need sm_90");
  }
  TD_RETURN_IF_CUDA_ERROR(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
      &blocks_each, form == Form::kCooperative ? CooperativeKernel() : SampleKernel(), kThreads,
      0));
  Launcher launcher;
  launcher.device_ = device;
  launcher.form_ = form;
  // Benchmarks turn it off, since it lets one call overlap the next.
  const char* early_start = std::getenv("TOKENDRAW_EARLY_START");
  launcher.early_start_ = kernel.ptxVersion >= 90 && !(early_start && *early_start == '0');
  launcher.resident_blocks_ = processors * blocks_each;
  launcher.max_team_size_ = form == Form::kCluster ? LargestCluster() : kMaxTeamSize;
  launcher.roomy_teams_[1] = processors;
  for (int size = 2; form == Form::kCluster && size <= launcher.max_team_size_; size *= 2)
    launcher.roomy_teams_[size] = ResidentClusters(RoomyKernel(), size);
  return launcher;
}

Form Launcher::form() const {
  return refused_forms[device_] & Bit(form_) ? Form::kOneBlock : form_;
}

void Launcher::ForgetRefusalsForTest() { std::ranges::fill(refused_forms, 0); }

size_t Launcher::ScratchBytes() const {
  return form_ == Form::kCooperative ? kMaxCooperativeBlocks * kMirrorBytes : 0;
}

bool Launcher::NeedsScratch(const Launchable& job) const {
  return form_ == Form::kCooperative && TeamSize(job) > 1;
}

int Launcher::TeamSize(const Launchable& job) const {
  if (form() == Form::kOneBlock) return 1;
  if (job.team_size > 0) return job.team_size;
  const int64_t outputs = OutputsOf(job);
  const int64_t row_bytes = std::ranges::max_element(job.batches, {}, &Batch::RowBytes)->RowBytes();
  const auto fits = [&](const TuningRule& rule) {
    const int64_t blocks = outputs * rule.team_size;
    const bool possible = rule.team_size <= max_team_size_ &&
                          (form_ != Form::kCooperative ||
                           blocks <= std::min(resident_blocks_, kMaxCooperativeBlocks));
    return possible && row_bytes >= rule.min_row_bytes &&
           static_cast<double>(blocks) <= rule.max_waves * resident_blocks_;
  };
  const TuningRule* rule = std::ranges::find_if(kTuningRules, fits);
  const int tuned = rule != std::end(kTuningRules) ? rule->team_size : 1;
  if (form_ != Form::kCluster) return tuned;
  // Enough blocks for each to keep an index of its share.
  int vocab = 0;
  for (const Batch& batch : job.batches) vocab = std::max(vocab, batch.logits.width);
  const auto fewest = static_cast<int>(std::bit_ceil<unsigned>(CeilDiv(vocab, kMaxQuickSlice)));
  return std::clamp(fewest, tuned, max_team_size_);
}

absl::Status Launcher::Launch(const Launchable& job, std::byte* scratch,
                              cudaStream_t stream) const {
  const Batch& first = job.batches.front();
  const bool several = job.batches.size() > 1;
  Work work{several ? Layout{} : Layout::Of(first), several ? job.outputs : nullptr, first};
  const auto run = [&](const void* kernel, int64_t count, Teams teams, void* argument) {
    std::array<void*, 2> arguments = {&teams, argument};
    Attributes attributes{};
    const cudaLaunchConfig_t config =
        Configure(form_, count, teams.size, early_start_, stream, attributes);
    return cudaLaunchKernelExC(&config, kernel, arguments.data());
  };
  const int64_t outputs = OutputsOf(job);
  if (std::ranges::any_of(job.batches, &Batch::has_tables)) {
    TD_RETURN_IF_ERROR(ToStatus(run(TableKernel(), outputs, {}, &work), "building the tables"));
  }
  const auto sample = [&](int team_size) {
    if (form_ == Form::kCooperative && team_size > 1)
      return run(CooperativeKernel(), outputs, {team_size, scratch}, &work);
    const bool lean = std::ranges::all_of(job.batches, &Batch::lean);
    GreedyWork greedy{first.logits, first.results.tokens, first.results.reasons};
    if (lean && work.layout.valid && first.greedy)
      return run(GreedyKernel(first.logits.dtype), outputs, {team_size}, &greedy);
    if (outputs <= roomy_teams_[team_size])
      return run(lean ? RoomyLeanKernel() : RoomyKernel(), outputs, {team_size}, &work);
    return run(lean ? LeanKernel() : SampleKernel(), outputs, {team_size}, &work);
  };
  const auto finish = [&] {
    if (!work.layout.valid || (first.wanted.tidy && !first.wanted.TokensOnly()))
      return run(FinishKernel(), outputs, {}, &work);
    ChainWork chains{first.drafts, first.results.tokens, first.results.reasons, SequencesOf(first)};
    return run(ChainKernel(), CeilDiv<int64_t>(chains.sequences, kThreads), {}, &chains);
  };
  const int team_size = TeamSize(job);
  cudaError_t error = sample(team_size);
  if (team_size > 1 && IsRefusal(error)) {
    (void)cudaGetLastError();
    refused_forms[device_] |= Bit(form_);
    error = sample(1);
  }
  if (job.finishes && first.drafted && error == cudaSuccess) error = finish();
  return ToStatus(error, "launching the kernel");
}

}  // namespace tokendraw::cuda
