#include "kernels/cpu/row_index.h"

#include <array>
#include <numeric>
#include <utility>

#include "kernels/contract/plan.h"

namespace tokendraw::cpu {

void RowIndex::Adopt(std::span<const float> values) {
  maxima_.resize(CeilDiv<size_t>(values.size(), kChunk));
  running_.resize(maxima_.size());
  row_ = {values, maxima_};
}

float RowIndex::Reset(std::span<const float> values) {
  Adopt(values);
  return FindMaxima(values, maxima_.data());
}

float RowIndex::ResetToHead(const Row& row, int k) {
  copy_.resize(row.vocab);
  Adopt(copy_);
  if (!FindNarrowMaxima(row, maxima_.data())) return NAN;
  const float bound = BoundFor(k);
  float max = -kInfinity;
  for (int first = 0; first < row.vocab; first += kChunk) {
    float& of_chunk = maxima_[first / kChunk];
    if (of_chunk < bound) {
      of_chunk = -kInfinity;
      continue;
    }
    max = std::max(max, of_chunk);
    const auto* bits = static_cast<const uint16_t*>(row.data) + first;
    Widen({bits, std::min(kChunk, row.vocab - first), row.dtype}, &copy_[first]);
  }
  return max;
}

void RowIndex::ResetToBand(const Chunked row, const Band& band) {
  copy_.resize(row.maxima.size() * kChunk);
  Adopt(std::span(copy_).first(row.values.size()));
  CopyUpTo(row, band, copy_.data(), maxima_.data());
}

float RowIndex::BoundFor(int k) {
  if (std::cmp_greater(k, maxima_.size())) return kLowest;
  return std::max(kLowest, selector_.Run(maxima_, {}, k, maxima_.size()));
}

std::span<const float> RowIndex::Candidates(float bound) {
  if (bound == kLowest && row_.values.data() != copy_.data()) return row_.values;
  candidates_.resize(std::max(candidates_.size(), row_.values.size() + kChunk));
  return std::span(candidates_).first(Gather(row_, bound, candidates_.data()));
}

float RowIndex::KthLargest(int k, float floor) {
  const float bound = std::max(floor, BoundFor(k));
  if (bound == std::ranges::max(maxima_)) return bound;  // nothing lies above it
  const std::span<const float> candidates = Candidates(bound);
  return std::max(floor, selector_.Run(candidates, {}, k, candidates.size()));
}

uint64_t RowIndex::Weigh(float cutoff, const Weigher& weigher) {
  WeighChunks(row_, cutoff, weigher, running_.data());
  std::inclusive_scan(running_.begin(), running_.end(), running_.begin());
  return running_.back();
}

int RowIndex::IdAtWeight(uint64_t target, float cutoff, const Weigher& weigher) const {
  const size_t chunk = std::ranges::upper_bound(running_, target) - running_.begin();
  uint64_t running = chunk > 0 ? running_[chunk - 1] : 0;
  const size_t first = chunk * kChunk;
  const auto values =
      row_.values.subspan(first, std::min<size_t>(kChunk, row_.values.size() - first));
  std::array<uint64_t, kChunk> weights;
  WeighEach(values, weigher, weights.data());
  size_t i = 0;
  for (; i + 1 < values.size(); ++i) {
    running += values[i] >= cutoff ? weights[i] : 0;
    if (running > target) break;
  }
  return static_cast<int>(first + i);
}

float RowIndex::CutoffAtWeight(uint64_t fraction, float counted_from, float floor,
                               const Weigher& weigher) {
  const uint64_t total = Weigh(counted_from, weigher);
  const uint64_t limit = MassLimit(fraction, total);
  // A language model's nucleus is usually small, so try the top of the row first.
  const auto chunks = static_cast<int>(maxima_.size());
  const auto reaching = std::ranges::count_if(maxima_, [&](float max) { return max >= floor; });
  for (const int k : {chunks / 8 + 1, chunks / 2 + 1}) {
    if (reaching < k) break;
    const float bound = BoundFor(k);
    const std::span<const float> head = Candidates(bound);
    const bool tied = bound == weigher.max;
    const uint64_t mass = tied ? head.size() * weigher(bound) : WeighAll(head, weigher);
    if (mass >= limit) return tied ? bound : selector_.Run(head, {weigher}, limit, mass);
    if (mass < limit / 2) break;
  }
  const std::span<const float> all = Candidates(floor);
  const uint64_t mass = floor == counted_from ? total : WeighAll(all, weigher);
  return mass < limit ? floor : selector_.Run(all, {weigher}, limit, mass);
}

}  // namespace tokendraw::cpu
