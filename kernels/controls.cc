#include "kernels/controls.h"

#include <algorithm>
#include <bit>

#include "kernels/adjust.h"

namespace tokendraw {
namespace {

// Engines send their histories with every step, also while no penalty is on.
ControlLists WithoutIdleHistory(ControlLists lists) {
  if (lists.repetition_penalty != 1) return lists;
  lists.prompt = {};
  if (lists.frequency_penalty == 0 && lists.presence_penalty == 0) lists.output = {};
  return lists;
}

uint32_t Bit(int32_t id) { return 1U << id % 32; }

}  // namespace

size_t PackedBytes(const ControlLists& given, int32_t vocab) {
  const ControlLists lists = WithoutIdleHistory(given);
  const size_t edits = lists.biased.size() + lists.prompt.size() + lists.output.size();
  if (edits == 0 && lists.allowed.empty() && lists.banned.empty()) return 0;
  return CeilDiv(vocab, 32) * sizeof(ControlWord) + std::min<size_t>(edits, vocab) * sizeof(Edit);
}

Controls PackControls(const ControlLists& given, int32_t vocab, std::byte* host,
                      const std::byte* visible) {
  if (PackedBytes(given, vocab) == 0) return {};
  const ControlLists lists = WithoutIdleHistory(given);
  const std::span words(reinterpret_cast<ControlWord*>(host), CeilDiv(vocab, 32));
  auto* edits = reinterpret_cast<Edit*>(host + words.size_bytes());

  std::ranges::fill(words, ControlWord{.allowed = lists.allowed.empty() ? ~0U : 0});
  for (const int32_t id : lists.allowed) words[id / 32].allowed |= Bit(id);
  for (const int32_t id : lists.banned) words[id / 32].allowed &= ~Bit(id);
  for (const auto ids : {lists.biased, lists.prompt, lists.output}) {
    for (const int32_t id : ids) words[id / 32].edited |= Bit(id);
  }
  uint32_t num_edits = 0;
  for (ControlWord& word : words) {
    word.first_edit = num_edits;
    if (word.edited != 0) num_edits += std::popcount(word.edited);
  }

  std::fill_n(edits, num_edits, Edit{});
  const auto edit = [&](int32_t id) -> Edit& { return edits[EditIndex(words[id / 32], id % 32)]; };
  for (size_t i = 0; i < lists.biased.size(); ++i) {
    const int32_t id = lists.biased[i];
    edit(id).bias = lists.biases[i];
    if (lists.biases[i] == -kInfinity) words[id / 32].allowed &= ~Bit(id);
  }
  for (const int32_t id : lists.prompt) edit(id).history |= Edit::kSeen;
  for (const int32_t id : lists.output) {
    uint32_t& history = edit(id).history;
    history = (history | Edit::kSeen) + 1;
  }

  return {.words = reinterpret_cast<const ControlWord*>(visible),
          .edits = reinterpret_cast<const Edit*>(visible + words.size_bytes()),
          .repetition_penalty = lists.repetition_penalty,
          .frequency_penalty = lists.frequency_penalty,
          .presence_penalty = lists.presence_penalty};
}

}  // namespace tokendraw
