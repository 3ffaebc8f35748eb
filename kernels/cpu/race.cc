#include "kernels/cpu/race.h"

#include <algorithm>

namespace tokendraw::cpu {

int32_t RaceRunner::Run(const Chunked& row, float cutoff, const Race& race) {
  static_assert(kChunk % kRaceGroup == 0);
  const auto vocab = static_cast<int32_t>(row.values.size());
  const int32_t groups = CeilDiv(vocab, kRaceGroup);
  const auto highest = [&](int32_t group) { return row.maxima[group / (kChunk / kRaceGroup)]; };
  log_firsts_.resize(groups);
  Pace pace;
  for (int32_t group = 0; group < groups; ++group) {
    if (highest(group) < cutoff) continue;
    const auto [log_first, leader] = race.Estimate(group);
    log_firsts_[group] = log_first;
    if (leader < vocab && row.values[leader] >= cutoff)
      pace = race.Better(pace, {row.values[leader], log_first});
  }
  Runner best;
  for (int32_t group = 0; group < groups; ++group) {
    if (highest(group) < cutoff) continue;
    float limit = std::max(cutoff, race.Limit(pace, log_firsts_[group]));
    const int32_t end = highest(group) < limit ? 0 : std::min(vocab, (group + 1) * kRaceGroup);
    for (int32_t id = group * kRaceGroup; id < end; ++id) {
      if (row.values[id] < limit) continue;
      const Pace own = race.Estimate(id, row.values[id]);
      if (race.Decides(race.RoughScore(pace), race.RoughScore(own))) continue;
      if (const Runner runner = race.Run(id, own.value); runner.Beats(best)) best = runner;
      pace = race.Better(pace, own);
      limit = std::max(cutoff, race.Limit(pace, log_firsts_[group]));
    }
  }
  return best.id;
}

}  // namespace tokendraw::cpu
