#ifndef SERVER_BACKENDS_CHOOSE_H_
#define SERVER_BACKENDS_CHOOSE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/engine/backend.h"
#include "server/regions/importer.h"

namespace tokendraw {

// The flags of the same names.
struct BackendOptions {
  std::string backend;
  int device = 0;
  std::string cuda_form;
};

struct ChosenBackend {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Importer> importer;
  std::string why;
};

absl::StatusOr<ChosenBackend> ChooseBackend(const BackendOptions& options);

}  // namespace tokendraw

#endif  // SERVER_BACKENDS_CHOOSE_H_
