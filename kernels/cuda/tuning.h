// How many blocks share a row. Measured on an H100 with kernel_bench; no token depends on it.
#ifndef KERNELS_CUDA_TUNING_H_
#define KERNELS_CUDA_TUNING_H_

#include <cstdint>

namespace tokendraw::cuda {

struct TuningRule {
  int team_size;
  int64_t min_row_bytes;  // below this, synchronising costs more than sharing saves
  double max_waves;       // the grid over the blocks that the GPU holds at once
};

// The first rule that fits applies; otherwise a block takes a row alone.
inline constexpr TuningRule kTuningRules[] = {
    {16, 128 << 10, 0.25}, {8, 32 << 10, 0.4},  {4, 32 << 10, 0.45},
    {2, 32 << 10, 0.5},    {2, 128 << 10, 0.9},
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_TUNING_H_
