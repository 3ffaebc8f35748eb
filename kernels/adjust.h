// From a stored element to the value that the filters see.
#ifndef KERNELS_ADJUST_H_
#define KERNELS_ADJUST_H_

#include <bit>
#include <cstdint>

#include "kernels/arithmetic.h"
#include "kernels/task.h"

namespace tokendraw {

TD_SHARED float ReadElement(const Row& row, int32_t id) {
  if (row.dtype == Dtype::kF32) return static_cast<const float*>(row.data)[id];
  const uint16_t bits = static_cast<const uint16_t*>(row.data)[id];
  return row.dtype == Dtype::kBf16 ? WidenBf16(bits) : WidenF16(bits);
}

// 0 acts as -inf, and what is no probability becomes +inf so that the row's maximum shows it.
TD_SHARED float FromProbability(float probability) {
  if (probability == 0) return -kInfinity;
  return probability < 0 ? kInfinity : probability;
}

// Raw log-probabilities see what a mask hid from the row's checks; there it counts as -inf.
TD_SHARED float WithoutFaults(float value, bool probabilities) {
  return value != value || (probabilities && value == kInfinity) ? -kInfinity : value;
}

TD_SHARED float ApplyEdit(float logit, const Edit& edit, const Controls& controls) {
  logit += edit.bias;
  if (edit.history & Edit::kSeen) {
    logit = logit > 0 ? logit / controls.repetition_penalty : logit * controls.repetition_penalty;
  }
  if (const uint32_t count = edit.history & ~Edit::kSeen; count > 0) {
    logit -= controls.frequency_penalty * static_cast<float>(count);
    logit -= controls.presence_penalty;
  }
  return logit;
}

TD_SHARED uint32_t MaskWord(const Controls& controls, int32_t word) {
  if (!controls.mask) return ~0U;
  return word < controls.mask_words ? controls.mask[word] : 0;
}

TD_SHARED uint32_t EditIndex(const ControlWord& word, int bit) {
  const uint32_t below = word.edited & ((1U << bit) - 1);
#ifdef __CUDA_ARCH__
  return word.first_edit + __popc(below);
#else
  return word.first_edit + std::popcount(below);
#endif
}

TD_SHARED float RawValue(const Row& row, int32_t id) {
  const float element = ReadElement(row, id);
  return row.probabilities ? FromProbability(element) : element;
}

TD_SHARED float AdjustedValue(const Row& row, const Controls& controls, int32_t id) {
  const int bit = id % 32;
  if (!(MaskWord(controls, id / 32) >> bit & 1)) return -kInfinity;
  const float value = RawValue(row, id);
  if (!controls.words) return value;
  const ControlWord word = controls.words[id / 32];
  if (!(word.allowed >> bit & 1)) return -kInfinity;
  if (!(word.edited >> bit & 1)) return value;
  return ApplyEdit(value, controls.edits[EditIndex(word, bit)], controls);
}

}  // namespace tokendraw

#endif  // KERNELS_ADJUST_H_
