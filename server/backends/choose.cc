#include "server/backends/choose.h"

#include <utility>

#include "kernels/status.h"
#include "server/backends/cpu_backend.h"
#include "server/backends/cuda_backend.h"
#include "server/backends/cuda_importer.h"

namespace tokendraw {
namespace {

absl::StatusOr<cuda::Form> ParseForm(const std::string& name) {
  if (name == "auto") return cuda::Form::kAuto;
  if (name == "cluster") return cuda::Form::kCluster;
  if (name == "cooperative") return cuda::Form::kCooperative;
  if (name == "one_block") return cuda::Form::kOneBlock;
  return BadField("--cuda_form", name, "auto, cluster, cooperative or one_block");
}

ChosenBackend Cpu(std::string why) {
  return {CreateCpuBackend(), std::make_unique<Importer>(), std::move(why)};
}

}  // namespace

absl::StatusOr<ChosenBackend> ChooseBackend(const BackendOptions& options) {
  TD_ASSIGN_OR_RETURN(const cuda::Form form, ParseForm(options.cuda_form));
  if (options.backend == "cpu") return Cpu("--backend=cpu");
  const bool required = options.backend == "cuda";
  if (!required && options.backend != "auto") {
    return BadField("--backend", options.backend, "auto, cuda or cpu");
  }
  auto backend = CreateCudaBackend(options.device, form);
  if (backend.ok()) {
    return ChosenBackend{*std::move(backend), CreateCudaImporter(options.device),
                         required ? "--backend=cuda" : "the GPU is usable"};
  }
  const std::string why = absl::StrCat("no usable GPU: ", backend.status().message());
  if (required) return absl::FailedPreconditionError(absl::StrCat("--backend=cuda, but ", why));
  return Cpu(why);
}

}  // namespace tokendraw
