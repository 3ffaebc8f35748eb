// Draws the tokens from the kept set.
#ifndef KERNELS_CUDA_STEPS_DRAW_CUH_
#define KERNELS_CUDA_STEPS_DRAW_CUH_

#include "kernels/cuda/steps/filter.cuh"
#include "kernels/cuda/steps/race.cuh"

namespace tokendraw::cuda {
namespace {

TD_DEVICE void WriteToken(int sample, int32_t id) {
  Block().task.results.tokens.Set(sample, id);
  if (!kLean && sample == 0) Block().first_token = id;
}

TD_DEVICE Weigher DrawWeigher(const Band& kept) {
  return {kept.high, Block().plan.draw_scale, IsProbabilities()};
}

// Leaves in Tallies the amount of a set's tokens before each group, and returns the total.
template <typename Amount>
TD_DEVICE uint64_t TallyGroups(const TokenSet& set, Amount amount) {
  uint64_t* tallies = Tallies();
  ForEachOwnGroup([&](int group) { tallies[group] = 0; });
  __syncthreads();
  ForEachGroupFrom(set.band.low, [&](int group, const GroupValues& values) {
    uint64_t sum = 0;
    TD_UNROLL
    for (int i = 0; i < GroupValues::kSize; ++i)
      sum += set.Holds(values[i], values.id(i)) ? amount(values[i]) : 0;
    sum = WarpSum(sum);
    if (Lane() == 0) tallies[group] = sum;
  });
  __syncthreads();
  return SumBeforeEach(tallies, Block().groups, [&](int group) { return tallies[group]; });
}

// A warp takes each sample, and reads again only the group in which its target lies.
TD_APART void DrawCumulatively(const Band kept) {
  const Row row = Block().task.row;
  const Weigher weigher = DrawWeigher(kept);
  const uint64_t total = TallyGroups({kept}, weigher);
#pragma unroll 1
  for (int sample = Warp(); sample < Block().task.results.tokens.size; sample += kWarps) {
    const uint64_t target = Portion(WordsFor(sample).FirstTwo(), total);
    int group = 0;
#pragma unroll 1
    for (int step = 1 << (31 - __clz(Block().groups)); step > 0; step /= 2) {
      if (group + step < Block().groups && Tallies()[group + step] <= target) group += step;
    }
    GroupValues values(row, group);
    values.Finish(row);
    uint64_t before = Tallies()[group];
    int id = group * kGroup;
#pragma unroll 1
    for (int i = 0; i < GroupValues::kSize; ++i) {
      const uint64_t running =
          before + WarpRunningSum(kept.Holds(values[i]) ? weigher(values[i]) : 0);
      id += __popc(__ballot_sync(kAllLanes, running <= target));
      before = __shfl_sync(kAllLanes, running, 31);
    }
    if (Lane() == 0) WriteToken(sample, min(id, row.vocab - 1));
  }
}

// The race's winner among more tokens is also the winner among fewer, if it is one of them. So
// where nobody asks for the kept set, top-p needs no cutoff: it judges the winner, and if it drops
// that, the race runs again among the greater values. Those from `surely_kept` up need no judging.
// `winner` is that of the first race, if it has been run and was decided.
TD_APART void RaceOn(Band band, float surely_kept, Token winner) {
  const Shared& s = Block();
#pragma unroll 1
  for (int sample = 0, races = 1;; ++races, winner.id = -1) {
    if (winner.id < 0 && !s.timed && !IsListed(band.low)) RestartRace(sample, true);
    // Only a winner that top-p has dropped leads to another race for the same sample.
    const bool again = races > 1 && s.races_first && !std::isnan(s.list.pace);
#pragma unroll 1
    for (int tries = again ? 2 : 1; tries > 0 && winner.id < 0; --tries)
      winner = RaceRoughly(band, tries == 2);
    if (winner.id < 0) winner = RaceExactly(band);
    const Verdict verdict = winner.value >= surely_kept ? Verdict::kKept
                            : IsEdited() || races >= kMostRaces
                                ? Verdict::kUnsure
                                : JudgeByTopP(winner.value, band.high);
    if (verdict == Verdict::kKept) {
      if (Thread() == 0) WriteToken(sample, winner.id);
      if (++sample == s.task.results.tokens.size) return;
      RestartRace(sample, !IsListed(band.low));
    } else if (verdict == Verdict::kDropped) {
      band.low = NextAbove(winner.value);
    } else {
      const Weigher weigher{band.high, s.plan.filter_scale, false};
      band.low = fmaxf(band.low, CutWideBand({kLowest, band.high}, weigher, s.plan.top_p_fraction));
      surely_kept = -kInfinity;
    }
  }
}

// Mostly one race is all that it takes.
TD_DEVICE void DrawByRace(const Band& band, float surely_kept) {
  const Shared& s = Block();
  const Token winner = s.timed || IsListed(band.low) ? RaceRoughly(band) : Token{0, -1};
  if (winner.id < 0 || winner.value < surely_kept || s.task.results.tokens.size > 1)
    return RaceOn(band, surely_kept, winner);
  if (Thread() == 0) WriteToken(0, winner.id);
}

TD_DEVICE void DrawTokens(const Filtered& filtered) {
  const TokenSet& kept = filtered.set;
  if (kept.IsGreedy()) {
    ForEachOwn(Block().task.results.tokens.size,
               [&](int sample) { WriteToken(sample, kept.last_id); });
  } else if (Block().plan.race) {
    DrawByRace(kept.band, filtered.surely_kept);
  } else {
    DrawCumulatively(kept.band);
  }
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STEPS_DRAW_CUH_
