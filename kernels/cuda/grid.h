// The shape of a launch, which the kernel and its launcher agree on.
#ifndef KERNELS_CUDA_GRID_H_
#define KERNELS_CUDA_GRID_H_

#include <cstddef>

namespace tokendraw::cuda {

inline constexpr int kThreads = 512;
inline constexpr int kMaxTeamSize = 16;
inline constexpr int kMirrorBytes = 48 << 10;   // for each block of a cooperative launch
inline constexpr int kMaxQuickSlice = 1 << 18;  // the tokens of which a block can keep an index

// How the blocks of one launch share rows.
struct Teams {
  int size = 1;
  std::byte* mirrors = nullptr;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_GRID_H_
