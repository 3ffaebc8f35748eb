// What the host can work out for a launch, so that no block has to. In a small batch, following a
// Batch's columns on the device takes as long as reading the row.
#ifndef KERNELS_CUDA_LAYOUT_H_
#define KERNELS_CUDA_LAYOUT_H_

#include "kernels/batch/batch.h"

namespace tokendraw::cuda {

// A parameter's column, of 8-byte elements of the parameter's own kind or 4-byte ones.
struct alignas(16) Feed {
  const std::byte* data = nullptr;
  int32_t stride = 0;
  uint8_t index = 0;  // in Params
  Dtype dtype = Dtype::kF64;
  bool wide = true;
};

inline constexpr int kMaxFeeds = 12;

// For one batch in which output i has row i, and sequence i the parameters of entry i.
struct Layout {
  bool valid = false;
  bool shifts_streams = false;  // as ShiftOf says
  uint16_t nodes_each = 1;      // the outputs of a sequence, whose draft is a chain
  uint32_t fed = 0;             // a bit for each parameter that has a feed
  Feed feeds[kMaxFeeds];

  static Layout Of(const Batch& batch) {
    if (batch.indices || batch.slots || batch.nodes || batch.draft_parents) return {};
    Layout layout{.valid = true,
                  .shifts_streams = SharesRandomness(batch),
                  .nodes_each = static_cast<uint16_t>(batch.drafted ? batch.drafts.width + 1 : 1)};
    for (int i = 0, feeds = 0; i < kNumParams; ++i) {
      const Column& column = batch.params[i];
      if (!column) continue;
      const int64_t stride = column.each ? column.stride : 0;
      const int bytes = ElementBytes(column.dtype);
      if (feeds == kMaxFeeds || IsReal(column.dtype) != IsRealParam(i) || bytes < 4 ||
          stride != static_cast<int32_t>(stride)) {
        return {};
      }
      layout.feeds[feeds++] = {column.Address(0), static_cast<int32_t>(stride),
                               static_cast<uint8_t>(i), column.dtype, bytes == 8};
      layout.fed |= 1U << i;
    }
    return layout;
  }
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_LAYOUT_H_
