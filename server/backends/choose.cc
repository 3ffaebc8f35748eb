#include "server/backends/choose.h"
#include "server/backends/cpu_backend.h"
namespace tokendraw {
absl::StatusOr<ChosenBackend> ChooseBackend(const BackendOptions&) {
  return ChosenBackend{CreateCpuBackend(), std::make_unique<Importer>(), "as asked"};
}
}
