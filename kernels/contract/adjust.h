// From a stored element to the value that the filters see.
#ifndef KERNELS_CONTRACT_ADJUST_H_
#define KERNELS_CONTRACT_ADJUST_H_

#include "kernels/contract/arithmetic.h"
#include "kernels/contract/task.h"

namespace tokendraw {

// The longest list, and the greatest count. With a draft, they add up without reaching Edit's
// flags.
inline constexpr int32_t kMaxHistory = (1 << 29) - kMaxDraft;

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

TD_SHARED float RawValue(const Row& row, int32_t id) {
  const float element = ReadElement(row, id);
  return row.probabilities ? FromProbability(element) : element;
}

// Raw log-probabilities see what a mask hid from the row's checks; there it counts as -inf.
TD_SHARED float WithoutFaults(float value, bool probabilities) {
  return value != value || (probabilities && value == kInfinity) ? -kInfinity : value;
}

// What the bias and the histories say about one token.
struct alignas(8) Edit {
  static constexpr uint32_t kPrompted = 1U << 31;
  static constexpr uint32_t kBiased = 1U << 30;
  static constexpr uint32_t kCount = kBiased - 1;  // in the output

  float bias;
  uint32_t history;
};

struct Penalties {
  float repetition;
  float frequency;
  float presence;

  TD_SHARED static Penalties Of(const Params& params) {
    return {static_cast<float>(params.repetition_penalty),
            static_cast<float>(params.frequency_penalty),
            static_cast<float>(params.presence_penalty)};
  }

  // Engines send their histories with every step, also while no penalty is on.
  TD_SHARED bool ReadPrompt() const { return repetition != 1; }
  TD_SHARED bool ReadOutput() const { return ReadPrompt() || frequency != 0 || presence != 0; }
};

TD_SHARED float ApplyEdit(float logit, const Edit& edit, const Penalties& penalties) {
  logit += edit.bias;
  if (edit.history & ~Edit::kBiased) {
    logit = logit > 0 ? Divide(logit, penalties.repetition) : logit * penalties.repetition;
  }
  if (const uint32_t count = edit.history & Edit::kCount; count > 0) {
    logit -= penalties.frequency * static_cast<float>(count);
    logit -= penalties.presence;
  }
  return edit.bias == -kInfinity ? -kInfinity : logit;
}

TD_SHARED uint32_t MaskWord(const View& mask, int32_t word) {
  if (!mask) return ~0U;
  return word < mask.size ? mask.As<uint32_t>()[word] : 0;
}

// Reads a task's lists, for the CPU and for the GPU's table builder. Threads share the work when
// each takes every `step`th element from its own `first`.
struct ListReader {
  const Task& task;
  int first = 0;
  int step = 1;

  // Calls visit(position, value) for a list of integers. Loading them by halves needs no branch, so
  // several loads are under way at a time.
  template <typename Visit>
  TD_SHARED void ForEach(const View list, int32_t size, Visit visit) const {
    using Half [[gnu::may_alias]] = uint32_t;
    constexpr int kAhead = 4;
    const int wide = ElementBytes(list.dtype) == 8;
    for (int32_t start = first; start < size; start += kAhead * step) {
      uint32_t low[kAhead] = {};
      uint32_t high[kAhead] = {};
      for (int i = 0; i < kAhead; ++i) {
        const Half* halves =
            static_cast<const Half*>(list.data) + (int64_t{start + i * step} << wide);
        if (start + i * step < size) low[i] = halves[0];
        if (start + i * step < size && wide) high[i] = halves[1];
      }
      for (int i = 0; i < kAhead && start + i * step < size; ++i) {
        visit(start + i * step, Element{uint64_t{high[i]} << 32 | low[i], list.dtype}.Integer());
      }
    }
  }

  // The same, but it may leave out zeros, of which a dense history is nearly full.
  template <typename Visit>
  TD_SHARED void ForEachNonZero(const View list, int32_t size, Visit visit) const {
    using Half [[gnu::may_alias]] = uint32_t;
    constexpr int kAhead = 24;
    if (ElementBytes(list.dtype) == 8) return ForEach(list, size, visit);
    for (int32_t start = first; start < size; start += kAhead * step) {
      uint32_t found = 0;
      for (int i = 0; i < kAhead; ++i) {
        const int32_t position = start + i * step < size ? start + i * step : start;
        found |= uint32_t{static_cast<const Half*>(list.data)[position] != 0} << i;
      }
      for (int32_t position = start; found != 0 && position < size; found >>= 1, position += step) {
        if (found & 1) visit(position, list[position].Integer());
      }
    }
  }

  // Calls visit(position, id) for the ids in the vocabulary. False if any other is not padding.
  template <typename Visit>
  TD_SHARED bool ForEachId(const View& list, Visit visit) const {
    bool valid = true;
    const int32_t vocab = task.row.vocab;
    const bool padded = list.padded;
    ForEach(list, list.size, [&](int32_t position, int64_t id) {
      if (id >= 0 && id < vocab) return visit(position, static_cast<int32_t>(id));
      valid &= padded && id == -1;
    });
    return valid;
  }

  // Calls visit(id, part) for each part of a token's edit: a bias, kPrompted, or a count
  // to add. False if a value is bad. Histories may hold ids outside the vocabulary.
  template <typename Visit>
  TD_SHARED bool ForEachEdit(Visit visit) const {
    const Controls& lists = task.controls;
    const int32_t vocab = task.row.vocab;
    bool valid = true;
    const bool ids_valid = ForEachId(lists.logit_bias_ids, [&](int32_t position, int32_t id) {
      const auto bias = static_cast<float>(lists.logit_bias_values[position].Real());
      valid &= bias < kInfinity && !task.row.probabilities;
      visit(id, Edit{bias, Edit::kBiased});
    });
    if (Penalties::Of(task.params).ReadPrompt()) {
      ForEachId(lists.prompt_token_ids,
                [&](int32_t, int32_t id) { visit(id, {0, Edit::kPrompted}); });
      ForEachNonZero(lists.prompt_mask, lists.prompt_mask.size, [&](int64_t word, uint32_t bits) {
        for (int64_t id = 32 * word; bits != 0 && id < vocab; ++id, bits >>= 1) {
          if (bits & 1) visit(static_cast<int32_t>(id), {0, Edit::kPrompted});
        }
      });
    }
    if (Penalties::Of(task.params).ReadOutput()) {
      ForEachId(lists.output_token_ids, [&](int32_t, int32_t id) { visit(id, {0, 1}); });
      task.draft.ForEachTokenTo(first == 0 ? task.node : 0, [&](int64_t id) {
        if (id >= 0 && id < vocab) visit(static_cast<int32_t>(id), {0, 1});
      });
      const View& counts = lists.output_token_counts;
      ForEachNonZero(counts, counts.size < vocab ? counts.size : vocab,
                     [&](int32_t id, int64_t count) {
                       valid &= count >= 0 && count <= kMaxHistory;
                       if (count > 0 && count <= kMaxHistory)
                         visit(id, {0, static_cast<uint32_t>(count)});
                     });
    }
    return valid && ids_valid;
  }
};

}  // namespace tokendraw

#endif  // KERNELS_CONTRACT_ADJUST_H_
