#ifndef SERVER_BACKENDS_CPU_BACKEND_H_
#define SERVER_BACKENDS_CPU_BACKEND_H_

#include <memory>

#include "server/engine/backend.h"

namespace tokendraw {

// A worker for each core, and batches of a few rows, so that one request's rows spread over them.
std::unique_ptr<Backend> CreateCpuBackend();

}  // namespace tokendraw

#endif  // SERVER_BACKENDS_CPU_BACKEND_H_
