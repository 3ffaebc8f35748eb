// Phases 3 and 4 the other way round: race first, and then ask whether the winner is kept.
//
// Arrival times do not depend on the kept set. So if the winner among any tokens that include the
// kept ones is itself kept, it is their winner too. Top-p then needs no cutoff, only the weight
// above one token; and if that is too much, the race is run again among the greater values.
//
// Scores and weights are rough here, and each has a margin that covers its error. Whatever falls
// inside a margin is left to the exact ways, so no token depends on this file. Scores count from
// the maximum, which keeps their digits in a row of large logits or at a tiny temperature.
#ifndef KERNELS_CUDA_QUICK_RACE_FIRST_CUH_
#define KERNELS_CUDA_QUICK_RACE_FIRST_CUH_

#include "kernels/cuda/phases/race.cuh"
#include "kernels/cuda/phases/setup.cuh"
#include "kernels/cuda/quick/index.cuh"

namespace tokendraw::cuda {

inline constexpr int kMaxContenders = 1536;
static_assert(8 * kCellOctets == kRaceGroup, "a cell holds a group");

struct RaceFirstStorage {
  __half log_firsts[kMaxCells];  // rounded down
  int32_t contenders[kMaxContenders];
};

// Returns the thread's earliest leader, or -1 for one that is not worth reading. A skewed row's
// cell also holds the end of the group before, so there two lanes share it.
template <typename Row>
TD_DEVICE Race::Group EstimateCells(RaceFirstStorage& storage, const Row& row, const Team& team,
                                    TaskStorage& task) {
  const Slice& slice = row.reader().slice;
  const int skewed = slice.skew != 0;
  const int groups = row.cells().count << skewed;
  Race::Group earliest{kInfinity, -1};
  if (32 * team.warp >= groups) return earliest;
  const RandomWords words = WordsOf(task.params, 0);
  if (ThreadId() == 0) task.first_words = words;
  const Race race(words, task.params.temperature, false);
#pragma unroll 1
  for (int first = 32 * team.warp; first < groups; first += kThreads) {
    const int i = first + LaneId();
    const int before = i & skewed;
    const Race::Group group = race.Estimate(row.cells().InRow(i >> skewed) - before);
    const float other = __shfl_xor_sync(kAllLanes, group.log_first, skewed);
    if (before) continue;
    if (group.log_first < earliest.log_first && group.leader < slice.vocab) earliest = group;
    storage.log_firsts[i >> skewed] = __float2half_rd(fminf(group.log_first, other));
  }
  // Of a long slice, the earliest 128 or so set as good a pace as all, unless min-p drops them.
  if ((task.params.min_p == 0) & (earliest.log_first > -__logf(row.cells().count)))
    earliest.leader = -1;
  return earliest;
}

// For the whole team, when rough scores cannot tell the best two contenders apart.
TD_DEVICE Candidate RaceContendersExactly(const RaceFirstStorage& storage, const Team& team,
                                          const TaskStorage& task, int contenders) {
  Winner own;
#pragma unroll 1
  for (int i = ThreadId(); i < contenders; i += kThreads) {
    const int32_t id = storage.contenders[i];
    own.Add(task.RaceOf(0), id, task.reader().ValueAt(id));
  }
  const Winner winner = team.Reduce(own);
  return {winner.value, winner.id};
}

// What a thread takes from one round of the race to the next.
struct RaceState {
  IndexState index;
  RoughTotal total;
  Pace leader;
  float great;  // the lanes have 32 different tokens' values, the maximum among them
  float max;
  float cutoff;
};

// What a race gives in place of a token.
inline constexpr int32_t kNearTie = -1;  // if it is not `kThorough`
inline constexpr int32_t kCannotRace = -2;

template <typename Row, bool kThorough>
class RaceFirst {
 public:
  TD_DEVICE RaceFirst(RaceFirstStorage& storage, IndexStorage& index, const Team& team,
                      TaskStorage& task, RaceState& state)
      : storage_(storage), index_(index), team_(team), task_(task), state_(state) {}

  // Without top-p.
  TD_DEVICE int32_t RunOnce() { return FindWinner(true).id; }

  // Each round raises the cutoff, and is the last with a chance of at least top-p.
  TD_DEVICE int32_t RunRounds() {
    constexpr int kRounds = 12;
#pragma unroll 1
    for (int round = 0; round < kRounds; ++round) {
      const Candidate winner = FindWinner(round == 0);
      if (winner.id < 0 || !state_.total.wanted() || winner.value == state_.max) return winner.id;
      state_.cutoff = FromKey(ToKey(winner.value) + 1);
      const Verdict verdict = JudgeWeightFromCutoff();
      if (verdict == Verdict::kInside) return winner.id;
      if (verdict == Verdict::kUnsure) break;
    }
    return kCannotRace;
  }

 private:
  enum class Verdict { kInside, kOutside, kUnsure };

  struct Highest {
    Key key = INT32_MIN;

    TD_DEVICE Highest OverWarp() const { return {WarpMax(key)}; }
  };

  struct Masses {
    uint64_t part = 0;
    uint64_t total = 0;

    TD_DEVICE Masses OverWarp() const { return {WarpSum(part), WarpSum(total)}; }
  };

  // It reads the task anew, so that no register holds it meanwhile.
  TD_DEVICE Race race() const { return {task_.first_words, task_.params.temperature, false}; }

  // The leaders set a good pace in a flat row, and the great values do in a peaked one. Together
  // those run like one token with the sum of their weights, which nearly always arrives before
  // time 12. That is taken on trust, and checked by the winner's score.
  TD_DEVICE float TrustedPace() const {
    const auto temperature = static_cast<float>(task_.params.temperature);
    const float weight = RoughExp2((state_.great - state_.max) * __fdividef(1 / kLn2, temperature));
    const uint32_t sum =
        WarpSum(state_.great >= state_.cutoff ? static_cast<uint32_t>(1024 * weight) : 0U);
    return temperature * __logf(static_cast<float>(sum) * (1.0F / 1024 / 12));
  }

  TD_DEVICE float SetPace(float trusted) const {
    const Pace& leader = state_.leader;
    const float own = race().RoughScore({leader.value - state_.max, leader.log_time});
    team_.block().Contribute(
        Highest{ToKey(leader.value >= state_.cutoff ? fmaxf(own, trusted) : trusted)});
    __syncthreads();  // the warps' paces are written before they are read
    return FromKey(team_.block().template Contributed<Highest>().key);
  }

  TD_DEVICE int CollectContenders(float pace) const {
    const Row row(task_.reader(), team_);
    const auto limit_of = [&, race = race()](int cell) {
      const float limit = race.RoughLimit(pace, storage_.log_firsts[cell]);
      return fmaxf(state_.cutoff, __fadd_ru(state_.max, limit));
    };
    return Index<Row>{index_, state_.index, row}.Collect(
        state_.cutoff, limit_of, kMaxContenders,
        [&](int place, int id) { storage_.contenders[place] = id; });
  }

  // For the warps that have some of them.
  TD_DEVICE Leaders Score(int contenders) const {
    if (contenders > kMaxContenders) return Leaders::Undecided();
    const Row row(task_.reader(), team_);
    Leaders own;
#pragma unroll 1
    for (int first = 16 * team_.warp; first < contenders; first += 16 * kWarps) {
      const int place = first + LaneId() / 2;
      const int32_t id = storage_.contenders[min(place, contenders - 1)];
      const float value = row.reader().ValueAt(id);
      const float score = RoughScoreInPairs(race(), id, value - state_.max);
      own.Add({value, id}, (LaneId() % 2 == 0) & (place < contenders) ? score : -kInfinity);
    }
    return own;
  }

  TD_DEVICE Candidate FindWinner(bool first_round) const {
    const float trusted = TrustedPace();
    const float pace = SetPace(trusted);
    const int contenders = CollectContenders(pace);
    const int warps = min(CeilDiv<unsigned>(contenders, 16), unsigned{kWarps});
    if (team_.warp < warps) team_.block().Contribute(Score(contenders));
    __syncthreads();  // every warp's part is written before the first warp reads them
    const Candidate winner =
        team_.Exchange<false>([&] { return team_.block().template Contributed<Leaders>(warps); },
                              [&](const Leaders& each) {
                                const Leaders all = each.OverWarp();
                                const bool sound = FromKey(all.best) >= trusted;
                                return Candidate{all.value, !sound               ? kCannotRace
                                                            : all.Decide(race()) ? all.id
                                                                                 : kNearTie};
                              },
                              [&] {
                                if (first_round) CompleteTask(task_, team_);
                              });
    if (task_.refusal != Reason::kNone) return {0, kCannotRace};
    if (kThorough && winner.id == kNearTie)
      return RaceContendersExactly(storage_, team_, task_, contenders);
    return winner;
  }

  // Whether the values from the cutoff up leave room in the nucleus.
  TD_DEVICE Verdict JudgeWeightFromCutoff() const {
    const Row row(task_.reader(), team_);
    const Index<Row> index{index_, state_.index, row};
    const RoughTotal& total = state_.total;
    const auto weight_of = [&](int, float value) {
      return total.Weight(value >= state_.cutoff ? value : -kInfinity);
    };
    float part = weight_of(0, state_.index.edge);
    const auto add = [&](int, const auto& strand) {
      part += row.Half(strand, 0).Sum(weight_of) + row.Half(strand, 1).Sum(weight_of);
    };
    const uint32_t steps = index.StepsFrom(state_.cutoff, [&](int) { return state_.cutoff; });
    if (__any_sync(kAllLanes, __popc(steps) > 4)) {
      row.Stream(row.Start(), add);
    } else {
      index.Revisit(steps, add);
    }
    team_.block().Contribute(
        Masses{total.InUnits(part, state_.max), total.InUnits(total.sum(), state_.max)});
    __syncthreads();  // every warp's part is written before the first warp reads them
    return team_.Exchange<false>([&] { return team_.block().template Contributed<Masses>(); },
                                 [&](const Masses& each) {
                                   const Masses all = each.OverWarp();
                                   const uint64_t limit = task_.plan.TopPLimit(all.total);
                                   const uint64_t margin = MarginOf(all.total);
                                   return all.part + margin < limit   ? Verdict::kInside
                                          : all.part > limit + margin ? Verdict::kOutside
                                                                      : Verdict::kUnsure;
                                 });
  }

  RaceFirstStorage& storage_;
  IndexStorage& index_;
  const Team& team_;
  TaskStorage& task_;
  RaceState& state_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_RACE_FIRST_CUH_
