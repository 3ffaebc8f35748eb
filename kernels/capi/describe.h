// Turns the C ABI's struct into a Batch.
#ifndef KERNELS_CAPI_DESCRIBE_H_
#define KERNELS_CAPI_DESCRIBE_H_

#include <vector>

#include "kernels/batch/validate.h"
#include "kernels/capi/tokendraw.h"

namespace tokendraw {

struct DescribedCall {
  Batch batch;
  std::vector<Extent> biases;  // the one column that the caller's structs do not lay out
};

// The batch is valid, and points at the caller's arrays.
absl::Status Describe(const tokendraw_batch& given, DescribedCall& call);

// The same call at temperature 0.
tokendraw_batch AsArgmax(tokendraw_batch given);

}  // namespace tokendraw

#endif  // KERNELS_CAPI_DESCRIBE_H_
