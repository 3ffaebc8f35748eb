#ifndef SERVER_BACKENDS_CUDA_IMPORTER_H_
#define SERVER_BACKENDS_CUDA_IMPORTER_H_

#include <memory>

#include "server/regions/importer.h"

namespace tokendraw {

// Pins shared host memory, and opens CUDA IPC handles, for one device.
std::unique_ptr<Importer> CreateCudaImporter(int device);

}  // namespace tokendraw

#endif  // SERVER_BACKENDS_CUDA_IMPORTER_H_
