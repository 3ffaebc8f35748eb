// Reads the C ABI's named columns into a Batch.
#ifndef KERNELS_CAPI_COLUMNS_H_
#define KERNELS_CAPI_COLUMNS_H_

#include <span>
#include <vector>

#include "kernels/batch/validate.h"
#include "kernels/capi/tokendraw.h"

namespace tokendraw {

// Comes first: the indices, drafts and slots, which decide how many entries the others have.
absl::Status DescribeCounts(std::span<const tokendraw_column> columns, std::vector<int32_t>& nodes,
                            Batch& batch);
absl::Status DescribeColumns(std::span<const tokendraw_column> columns, Batch& batch);

int64_t EntriesOf(const Batch& batch, Role role);

// One value on the host travels in the batch itself, and needs no staging.
void SetParamColumn(Batch& batch, int index, const Column& column);

}  // namespace tokendraw

#endif  // KERNELS_CAPI_COLUMNS_H_
