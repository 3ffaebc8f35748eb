#include "kernels/cpu/row_index.h"

#include <array>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

namespace tokendraw::cpu {
namespace {

float SelectLargest(std::span<float> values, size_t index) {
  std::ranges::nth_element(values, values.begin() + static_cast<ptrdiff_t>(index), std::greater());
  return values[index];
}

uint64_t Mass(std::span<const float> values, const Weigher& weigher, float from = kLowest) {
  const float unskipped = kInfinity;
  uint64_t total = 0;
  for (size_t first = 0; first < values.size(); first += kChunk) {
    uint64_t mass = 0;
    const auto chunk = values.subspan(first, std::min<size_t>(kChunk, values.size() - first));
    WeighChunks({chunk, {&unskipped, 1}}, from, weigher, &mass);
    total += mass;
  }
  return total;
}

// Narrows many values to a few, among which `limit` is reached, and lowers `limit` by the weight of
// those above. Counts in bins propose the few, and exact weights decide, so a poor guess changes
// nothing.
std::span<float> Narrow(std::span<float> values, uint64_t total, uint64_t& limit,
                        const Weigher& weigher, std::vector<float>& spare) {
  constexpr int kBins = 512;
  constexpr float kBinsPerDepth = 1024;  // a bin is 1/16 of a halving
  constexpr size_t kSampleStep = 7;
  if (values.size() < 1024 || weigher.probabilities) return values;
  std::array<float, kBins> counts{};
  for (size_t i = 0; i < values.size(); i += kSampleStep) {
    ++counts[static_cast<int>(
        std::min<float>((weigher.max - values[i]) * weigher.scale * kBinsPerDepth, kBins - 1))];
  }
  // From the tail, where a sample is reliable.
  const auto bin_leaving = [&](double share) {
    double tail = share * static_cast<double>(total - limit) / kSampleStep / kTopWeight;
    int bin = kBins - 1;
    for (double weight = std::exp2(-(bin + 0.5) / 16);
         bin > 0 && (tail -= counts[bin] * weight) > 0; --bin)
      weight *= std::exp2(1.0 / 16);
    return bin;
  };
  const auto value_at = [&](int bin) {
    return weigher.max - static_cast<float>(bin) / kBinsPerDepth / weigher.scale;
  };
  const float high = value_at(bin_leaving(1.15));
  const float low = value_at(bin_leaving(0.87) + 1);
  const uint64_t above = Mass(values, weigher, std::max(high, kLowest));
  spare.resize(values.size() + kChunk);
  const auto inside = std::span(spare).first(GatherBetween(values, low, high, spare.data()));
  if (above >= limit || above + Mass(inside, weigher) < limit) return values;
  limit -= above;
  return inside;
}

// Halves the values around their median until the one that reaches `limit` is left.
std::optional<float> SelectByWeight(std::span<float> values, uint64_t limit, const Weigher& weigher,
                                    std::vector<float>& spare) {
  const uint64_t total = Mass(values, weigher);
  if (total < limit) return std::nullopt;
  values = Narrow(values, total, limit, weigher, spare);
  while (values.size() > 1) {
    const size_t half = values.size() / 2;
    SelectLargest(values, half);
    const uint64_t upper = Mass(values.first(half), weigher);
    if (upper >= limit) {
      values = values.first(half);
    } else {
      limit -= upper;
      values = values.subspan(half);
    }
  }
  return values.front();
}

}  // namespace

float RowIndex::Reset(std::span<const float> values) {
  maxima_.resize(CeilDiv<size_t>(values.size(), kChunk));
  running_.resize(maxima_.size());
  candidates_.resize(std::max(candidates_.size(), values.size() + kChunk));
  row_ = {values, maxima_};
  gathered_from_.reset();
  return FindMaxima(values, maxima_.data());
}

float RowIndex::BoundFor(int k) {
  if (std::cmp_greater(k, maxima_.size())) return kLowest;
  ranked_maxima_ = maxima_;
  return SelectLargest(ranked_maxima_, k - 1);
}

std::span<float> RowIndex::Candidates(float bound) {
  if (!Gathered(bound)) {
    gathered_ = std::span(candidates_).first(Gather(row_, bound, candidates_.data()));
    gathered_from_ = bound;
    return gathered_;
  }
  const auto below = std::ranges::partition(gathered_, [&](float value) { return value >= bound; });
  return {gathered_.begin(), below.begin()};
}

uint64_t RowIndex::Total(float cutoff, const Weigher& weigher) {
  return Gathered(cutoff) ? Mass(Candidates(cutoff), weigher) : Weigh(cutoff, weigher);
}

float RowIndex::KthLargest(int k, float floor) {
  const std::span<float> candidates = Candidates(std::max(floor, BoundFor(k)));
  return std::cmp_less(candidates.size(), k) ? floor : SelectLargest(candidates, k - 1);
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

float RowIndex::CutoffAtWeight(uint64_t limit, float floor, const Weigher& weigher) {
  // A language model's nucleus is usually small, so widen the search in steps.
  const auto chunks = static_cast<int>(maxima_.size());
  const auto reaching = std::ranges::count_if(maxima_, [&](float max) { return max >= floor; });
  for (const int k : {chunks / 8 + 1, chunks / 2 + 1, chunks, chunks + 1}) {
    const float bound = reaching < k ? floor : BoundFor(k);
    if (const auto cutoff = SelectByWeight(Candidates(bound), limit, weigher, narrowed_))
      return *cutoff;
    if (bound == floor) break;
  }
  return floor;
}

}  // namespace tokendraw::cpu
