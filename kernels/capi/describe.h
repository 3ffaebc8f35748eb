// Turns the C ABI's struct into a Batch.
#ifndef KERNELS_CAPI_DESCRIBE_H_
#define KERNELS_CAPI_DESCRIBE_H_

#include <vector>

#include "kernels/batch/validate.h"
#include "kernels/capi/tokendraw.h"

namespace tokendraw {

struct DescribedCall {
  Batch batch;
  std::vector<int32_t> nodes;
  bool fresh_seed = false;  // it draws, with a seed that was chosen for it
};

// The batch is valid, and points at the caller's arrays.
absl::Status Describe(const tokendraw_batch& given, bool argmax, DescribedCall& call);

}  // namespace tokendraw

#endif  // KERNELS_CAPI_DESCRIBE_H_
