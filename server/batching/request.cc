#include "server/batching/request.h"

#include <algorithm>
#include <cstring>

namespace tokendraw {

void ScatteredBytes::Append(std::span<const std::byte> piece) {
  pieces_.push_back(piece);
  ends_.push_back((ends_.empty() ? 0 : ends_.back()) + piece.size());
}

void ScatteredBytes::CopyTo(size_t offset, size_t bytes, std::byte* out) const {
  for (size_t i = std::ranges::upper_bound(ends_, offset) - ends_.begin(); bytes > 0; ++i) {
    const auto rest = pieces_[i].last(ends_[i] - offset);
    const size_t taken = std::min(bytes, rest.size());
    std::memcpy(out, rest.data(), taken);
    out += taken;
    offset += taken;
    bytes -= taken;
  }
}

size_t Wanted::FixedBytes() const {
  const size_t samples = num_samples;
  const size_t scores = Logprobs() ? 2 * samples + 2 * static_cast<size_t>(top_n) : 0;
  return 4 * (3 + samples + scores + requested_ids.size());
}

const ControlLists& Request::ControlsOf(int64_t output) const {
  return settings[settings.size() == 1 ? 0 : output].controls;
}

Params Request::ParamsOf(int64_t output) const {
  if (settings.size() > 1) return settings[output].params;
  Params params = settings.front().params;
  params.stream += static_cast<uint32_t>(output);
  return params;
}

std::span<const std::byte> Request::MaskOf(int64_t output) const {
  const size_t used = std::min<size_t>(mask_bytes, 4 * CeilDiv(logits.shape.vocab, 32));
  return masks.subspan(masks.size() == mask_bytes ? 0 : output * mask_bytes, used);
}

uint64_t Request::WorkPerOutput() const {
  constexpr uint64_t kPerOutput = 2048;
  constexpr uint64_t kPerSample = 512;
  const uint64_t samples = wanted.num_samples;
  // Each sample's rank reads the row again, which is cheaper than weighing it.
  const uint64_t passes = 1 + (wanted.kept ? 1 : 0) + (wanted.Logprobs() ? 1 + samples / 4 : 0);
  return kPerOutput + passes * logits.shape.vocab + kPerSample * samples + 8 * wanted.FixedBytes();
}

}  // namespace tokendraw
