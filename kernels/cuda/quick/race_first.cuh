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

inline constexpr int kMaxContenders = 1024;
static_assert(8 * kCellOctets == kRaceGroup, "a cell holds a group");

struct RaceFirstStorage {
  __half log_firsts[kMaxCells];  // rounded down
  int32_t contenders[kMaxContenders];
  int entered;  // it only grows, which spares a barrier
};

// Returns the thread's earliest leader, or -1 for one that is not worth reading.
TD_DEVICE Race::Group EstimateCells(RaceFirstStorage& storage, const Cells& cells,
                                    const TaskStorage& task) {
  Race::Group earliest{kInfinity, -1};
  if (ThreadId() >= cells.count) return earliest;
  if (ThreadId() == 0) storage.entered = 0;
  const Race race(WordsOf(task.params, 0), task.params.temperature, false);
#pragma unroll 1
  for (int cell = ThreadId(); cell < cells.count; cell += kThreads) {
    const Race::Group group = race.Estimate(cells.InRow(cell));
    if (group.log_first < earliest.log_first) earliest = group;
    float log_first = group.log_first;
    // In a skewed row a cell also holds the end of the group before.
    if (task.slice.skew != 0)
      log_first = fminf(log_first, race.Estimate(cells.InRow(cell) - 1).log_first);
    storage.log_firsts[cell] = __float2half_rd(log_first);
  }
  // Of a long slice, the earliest 128 or so set as good a pace as all, unless min-p drops them.
  const bool worth = task.params.min_p > 0 || earliest.log_first < -__logf(cells.count);
  if (!worth || earliest.leader >= task.slice.vocab) earliest.leader = -1;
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
  float max;
  float cutoff;
  int raced = 0;
};

// What a round gives in place of a token.
inline constexpr int32_t kRaceAgain = -1;
inline constexpr int32_t kCannotRace = -2;

// A round that is not `kThorough` leaves a near tie to the next.
template <bool kIsHot, bool kThorough>
class RaceRound {
 public:
  TD_DEVICE RaceRound(RaceFirstStorage& storage, IndexStorage& index, const Team& team,
                      const TaskStorage& task, RaceState& state)
      : storage_(storage),
        team_(team),
        task_(task),
        state_(state),
        index_(index, state.index, task.reader(), team) {}

  // It gives the token with a chance of at least top-p, and otherwise raises the cutoff.
  TD_DEVICE int32_t Run() {
    const Candidate winner = WinnerFrom(state_.cutoff, state_.leader, state_.max);
    if (winner.id < 0 || !state_.total.wanted() || winner.value == state_.max) return winner.id;
    state_.cutoff = FromKey(ToKey(winner.value) + 1);
    const Masses masses = WeighFrom(state_.cutoff, state_.total, state_.max);
    const uint64_t limit = task_.plan.TopPLimit(masses.total);
    if (masses.part + MarginOf(masses.total) < limit) return winner.id;
    return masses.part > limit + MarginOf(masses.total) ? kRaceAgain : kCannotRace;
  }

 private:
  struct Highest {
    Key key = INT32_MIN;

    TD_DEVICE Highest OverWarp() const { return {WarpMax(key)}; }
  };

  struct Masses {
    uint64_t part = 0;
    uint64_t total = 0;

    TD_DEVICE Masses OverWarp() const { return {WarpSum(part), WarpSum(total)}; }
  };

  TD_DEVICE Candidate WinnerFrom(float cutoff, const Pace& leader, float max) {
    const Race race = task_.RaceOf(0);
    // The leaders set a good pace in a flat row, and the maximum does in a peaked one. That nearly
    // always arrives before time 12, which is taken on trust here and checked below.
    const float trusted = race.RoughScore({0, 2.485F});
    const float own_pace =
        leader.value >= cutoff ? race.RoughScore({leader.value - max, leader.log_time}) : trusted;
    team_.block().Contribute(Highest{ToKey(fmaxf(own_pace, trusted))});
    __syncthreads();  // the warps' paces are written before they are read
    const float pace = FromKey(team_.block().template Contributed<Highest>().key);

    const bool complete = index_.Revisit(
        cutoff,
        [&](int cell) {
          return fmaxf(cutoff, __fadd_ru(max, race.RoughLimit(pace, storage_.log_firsts[cell])));
        },
        [&](int first_id, const Octet&, uint32_t wanted) {
          int slot = atomicAdd(&storage_.entered, __popc(wanted)) - state_.raced;
          for (; wanted != 0 && slot < kMaxContenders; wanted &= wanted - 1)
            storage_.contenders[slot++] = first_id + __ffs(wanted) - 1;
        });
    __syncthreads();  // the contenders are complete before they are scored
    const int contenders = storage_.entered - state_.raced;
    state_.raced += contenders;

    Leaders own;
    if (!complete || contenders > kMaxContenders) own = Leaders::Undecided();
#pragma unroll 1
    for (int i = ThreadId(); i < min(contenders, kMaxContenders); i += kThreads) {
      const int32_t id = storage_.contenders[i];
      const float value = task_.reader().ValueAt(id);
      own.Add({value, id}, race.RoughScore(race.Estimate(id, value - max)));
    }
    const int warps = min(CeilDiv<unsigned>(contenders, 32) + 1, unsigned{kWarps});
    if (WarpId() < warps) team_.block().Contribute(own);
    __syncthreads();  // every warp's part is written before the first warp reads them
    const Leaders leaders =
        team_.Exchange<false>([&] { return team_.block().template Contributed<Leaders>(warps); },
                              [](const Leaders& each) { return each.OverWarp(); });
    if (!(FromKey(leaders.best) >= trusted)) return {0, kCannotRace};
    if (leaders.Decide(race)) return {leaders.value, leaders.id};
    if (!kThorough) return {0, kRaceAgain};
    return RaceContendersExactly(storage_, team_, task_, contenders);
  }

  TD_DEVICE Masses WeighFrom(float floor, const RoughTotal& total, float max) {
    float part = 0;
    const auto add = [&](const Octet& octet) {
      part += octet.Sum([&](int, float value) { return value >= floor ? total.Weight(value) : 0; });
    };
    const bool few = index_.Revisit(
        kInfinity, [&](int) { return floor; },
        [&](int, const Octet& octet, uint32_t) { add(octet); });
    if (!few) {
      WithStrands<kIsHot>(task_.reader(), team_, [&](const auto& row) {
        row.template Stream<false>(
            [&](int, const auto& strand) { add(strand.Half(0)), add(strand.Half(1)); });
      });
    }
    if (index_.edge() >= floor) part += total.Weight(index_.edge());
    team_.block().Contribute(Masses{total.InUnits(part, max), total.InUnits(total.sum(), max)});
    __syncthreads();  // every warp's part is written before the first warp reads them
    return team_.ReduceContributed<Masses, false>();
  }

  RaceFirstStorage& storage_;
  const Team& team_;
  const TaskStorage& task_;
  RaceState& state_;
  Index index_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_RACE_FIRST_CUH_
