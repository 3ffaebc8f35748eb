#include "kernels/cpu/select.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace tokendraw::cpu {
namespace {

constexpr size_t kFewValues = 32;

}  // namespace

void Selector::Rank(std::span<const float> values, const Ranking& ranking,
                    std::vector<Ranked>& ranked) {
  weights_.assign(values.size(), 1);
  if (ranking.weigher) WeighEach(values, *ranking.weigher, weights_.data());
  ranked.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    ranked[i].key = ranking.KeyOf(values[i]);
    ranked[i].amount = weights_[i];
  }
  std::ranges::sort(ranked, std::greater(), &Ranked::key);
}

// A sample misses the few heavy values, so weights are summed from the end that lacks them, with
// those that are known to lie there.
int Selector::PlaceBefore(uint64_t tail, size_t step) const {
  auto heavy = std::ranges::lower_bound(heavy_.rbegin(), heavy_.rend(), ranked_.back().key, {},
                                        &Ranked::key);
  int place = static_cast<int>(ranked_.size()) - 1;
  for (uint64_t sum = 0; place > 0; --place) {
    sum += ranked_[place].amount * step;
    for (; heavy != heavy_.rend() && heavy->key <= ranked_[place].key; ++heavy)
      sum += heavy->amount;
    if (sum > tail) break;
  }
  return place;
}

Band Selector::Propose(std::span<const float> values, const Ranking& ranking, uint64_t limit,
                       uint64_t total, bool halve) {
  const auto count = static_cast<int>(std::sqrt(values.size()));
  const size_t step = values.size() / count;
  sample_.resize(count);
  for (int i = 0; i < count; ++i) sample_[i] = values[i * step + random_() % step];
  Rank(sample_, ranking, ranked_);
  const int place =
      ranking.weigher
          ? PlaceBefore(total - std::min(limit, total), step)
          : static_cast<int>(std::min<uint64_t>(limit * count / values.size(), count - 1));
  const auto key_at = [&](int index) {
    return index < 0 ? kInfinity : index < count ? std::max(ranked_[index].key, kLowest) : kLowest;
  };
  const int spread = 2 + static_cast<int>(2.5 * std::sqrt(place * (count - place) / count));
  if (halve) return {key_at(count / 2), key_at(count / 2)};
  if (key_at(place + spread / 2) == key_at(place - spread / 2))
    return {key_at(place), key_at(place)};
  // A bound stops short of a long run of ties, which the next pass would keep whole.
  const auto bound_at = [&](int away) {
    const float key = key_at(place + away);
    const int beyond = place + 2 * away;
    if (beyond < 0 || beyond >= count || key != key_at(beyond) || key == key_at(place)) return key;
    return FromKey(ToKey(key) + (away > 0 ? 1 : -1));
  };
  // Near the top, keeping all that comes before is cheaper than weighing it.
  return {bound_at(spread), place < count / 8 ? kInfinity : bound_at(-spread)};
}

float Selector::Run(std::span<const float> values, const Ranking& ranking, uint64_t limit,
                    uint64_t total, std::span<const float> heavy) {
  Rank(heavy, ranking, heavy_);
  int poor_turns = 0;
  for (size_t turn = 0; values.size() > kFewValues; ++turn) {
    std::vector<float>& buffer = buffers_[turn % 2];
    buffer.resize(std::max(buffer.size(), values.size() + kChunk));
    const Band keys = Propose(values, ranking, limit, total, poor_turns > 1);
    Split split = SplitByKey(values, ranking, keys, buffer.data());
    if (split.before >= limit) {
      split =
          SplitByKey(values, ranking, {FromKey(ToKey(keys.high) + 1), kInfinity}, buffer.data());
    } else if (split.before + split.inside < limit) {
      if (keys.low == kLowest) return -kInfinity;
      split = SplitByKey(values, ranking, {kLowest, FromKey(ToKey(keys.low) - 1)}, buffer.data());
    } else if (keys.low == keys.high) {
      return keys.low;
    }
    // Ties or a poor guess can keep nearly every value. A cut at the median cannot.
    poor_turns = split.count > values.size() / 4 * 3 ? poor_turns + 1 : 0;
    values = std::span(buffer).first(split.count);
    limit -= split.before;
    total = split.inside;
  }
  Rank(values, ranking, ranked_);
  for (const auto [key, amount] : ranked_) {
    if (amount >= limit) return key;
    limit -= amount;
  }
  return -kInfinity;
}

}  // namespace tokendraw::cpu
