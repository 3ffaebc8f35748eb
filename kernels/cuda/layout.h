// What the batches of a launch need of the sampling kernel.
#ifndef KERNELS_CUDA_LAYOUT_H_
#define KERNELS_CUDA_LAYOUT_H_

#include <span>

#include "kernels/cuda/work.h"

namespace tokendraw::cuda {

Layout LayoutFor(std::span<const Batch> batches);

// Plain logits, of which only tokens are wanted.
bool IsLean(const Batch& batch);

// Whether the greedy kernel can take it.
bool IsPlainGreedy(const Batch& batch);

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_LAYOUT_H_
