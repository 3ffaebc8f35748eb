// Packs an output's bias, penalties and id lists into the form that the backends index by token,
// in time linear in the lists and without sorting.
#ifndef KERNELS_CONTROLS_H_
#define KERNELS_CONTROLS_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/task.h"

namespace tokendraw {

struct ControlLists {
  std::span<const int32_t> biased;
  std::span<const float> biases;
  std::span<const int32_t> allowed;
  std::span<const int32_t> banned;
  std::span<const int32_t> prompt;
  std::span<const int32_t> output;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
};

// The room that PackControls needs: 0 if the lists change nothing.
size_t PackedBytes(const ControlLists& lists, int32_t vocab);

// Writes validated lists to `host`. The result points into `visible`, where the backend will find
// those bytes. Both are 4-byte aligned.
Controls PackControls(const ControlLists& lists, int32_t vocab, std::byte* host,
                      const std::byte* visible);

}  // namespace tokendraw

#endif  // KERNELS_CONTROLS_H_
