// The race, as in contract/race.h: among the listed tokens if they hold the kept set, and otherwise
// among those that reach their groups' limits. Rough scores decide it, but for a near tie.
#ifndef KERNELS_CUDA_STEPS_RACE_CUH_
#define KERNELS_CUDA_STEPS_RACE_CUH_

#include "kernels/contract/race.h"
#include "kernels/cuda/steps/nucleus.cuh"

namespace tokendraw::cuda {
namespace {

// No time is later than this.
inline constexpr float kLatestLogTime = 3.62F;

TD_DEVICE RandomWords WordsFor(int sample) {
  return WordsOf(Block().task.params, Block().batch.wanted.first_sample + sample);
}

TD_DEVICE Race RaceOf(const RandomWords& words) {
  return {words, Block().task.params.temperature, IsProbabilities()};
}

// Whether the race is likely to need the leaders' times: top-k would have listed the kept set.
TD_DEVICE bool ExpectsOpenRace(const Task& task) {
  return Races(task.params) && task.params.temperature > 0 && task.params.top_k <= 0;
}

// This needs no logits, so for the first sample it is done while the row is on its way.
TD_DEVICE void TimeLeaders(const Race& race) {
  ForEachOwnGroup([&](int group) {
    const Race::Group estimate = race.Estimate(group);
    LogFirsts()[group] = estimate.log_first;
    Leaders()[group] = estimate.leader % kGroup;
  });
}

// The tokens that could beat a pace.
struct Contenders {
  const Race& race;
  Band band;
  Pace pace;

  // NaN, which nothing reaches, stays so.
  TD_DEVICE float operator()(int group) const {
    const float limit = race.Limit(pace, LogFirsts()[group]);
    return limit < band.low ? band.low : limit;
  }

  // In a flat row the greatest token sets a poor pace, and the best leader a good one.
  TD_DEVICE void FollowBestLeader() {
    Pace best = pace;
    ForEachOwnGroup([&](int group) {
      const int id = group * kGroup + Leaders()[group];
      if (!(Maxima()[group] >= (*this)(group)) || id >= Block().task.row.vocab) return;
      const float value = ValueAt(id);
      if (band.Holds(value)) best = race.Better(best, {value, LogFirsts()[group]});
    });
    pace = Broadcast(IsBestThread(Ordered(race.RoughScore(best)), Ordered(-best.log_time)), best);
  }

  // Returns false if there are too many.
  TD_DEVICE bool List() {
    bool contends = false;
    ForEachOwnGroup([&](int group) { contends |= Maxima()[group] >= (*this)(group); });
    if (__syncthreads_count(contends) > kFewContenders) FollowBestLeader();
    Collect(*this, NAN);
    return Block().list.size <= kListSize;
  }
};

TD_APART Token RaceExactly(const RandomWords words, const Band band) {
  const Race race = RaceOf(words);
  Contenders contenders{race, band, {band.high, kLatestLogTime}};
  Runner best;
  ForEachToken<1>(IsListed(band.low) || contenders.List(), contenders, [&](float value, int id) {
    if (!band.Holds(value)) return;
    if (const Runner runner = race.Run(id, value); runner.Beats(best)) best = runner;
  });
  // Each double sorts as two integers. Adding 0 makes both zeros alike.
  const auto halves = [](double number) {
    const auto bits = std::bit_cast<int64_t>(number + 0);
    const int64_t ordered = bits ^ (bits >> 63 & INT64_MAX);
    return int2{static_cast<int32_t>(ordered >> 32), static_cast<int32_t>(ordered) ^ INT32_MIN};
  };
  const int2 score = halves(best.score);
  const int2 early = halves(-best.time);
  // Only a row that is rewritten meanwhile has no winner.
  return Broadcast(IsBestThread(score.x, score.y, early.x, early.y, -best.id),
                   Token{best.value, max(best.id, 0)});
}

// `timed` says whether TimeLeaders has run for this race.
TD_DEVICE Token RunRace(const RandomWords& words, const Band& band, bool& timed) {
  const Race race = RaceOf(words);
  Contenders contenders{race, band, {band.high, kHopedLogTime}};
  float first = kLowest;  // this thread's two best scores
  float second = kLowest;
  bool listed = IsListed(band.low);
  if (!listed) {
    if (!timed) TimeLeaders(race);
    timed = true;
    second = fmaxf(second, race.RoughScore(contenders.pace));  // the winner must beat the hope
    listed = contenders.List();
  }
  Token own{};
  ForEachToken<1>(listed, contenders, [&](float value, int id) {
    if (!band.Holds(value)) return;
    const float score = race.RoughScore(race.Estimate(id, value));
    second = fmaxf(second, fminf(first, score));
    if (score > first) first = score, own = {value, id};
  });
  const float best = BlockMax(first);
  const bool leads = !race.Decides(best, first);
  const bool unsure = __syncthreads_count(leads) != 1;
  if (!race.Decides(best, second)) own.id = -1;
  const Token winner = unsure ? Token{0, -1} : Broadcast(leads, own);
  return __builtin_expect(winner.id >= 0, true) ? winner : RaceExactly(words, band);
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STEPS_RACE_CUH_
