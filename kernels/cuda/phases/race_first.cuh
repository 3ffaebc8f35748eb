// Phases 3 and 4 the other way round: race first, and then ask whether the winner is kept.
//
// Arrival times do not depend on the kept set. So if the winner among any tokens that include the
// kept ones is itself kept, it is their winner too. Top-p then needs no cutoff, only the weight
// above one token; and if that is too much, the race is run again among the greater values.
//
// The scan has noted each tile's maximum, so a race reads again only the few groups that can win.
// Scores and weights are rough here, and each has a margin that covers its error. Whatever falls
// inside a margin is left to the exact ways, so no token depends on this file.
#ifndef KERNELS_CUDA_PHASES_RACE_FIRST_CUH_
#define KERNELS_CUDA_PHASES_RACE_FIRST_CUH_

#include "kernels/contract/plan.h"
#include "kernels/cuda/phases/race.cuh"
#include "kernels/cuda/phases/top.cuh"

namespace tokendraw::cuda {

inline constexpr int kMaxTiles = 1024;  // in a slice
inline constexpr int kMaxCells = kMaxTiles * kTileOctets / kGroupOctets;
inline constexpr int kMaxQueuedCells = 1024;

// A cell is the octets of a group. In a skewed row it also holds the end of the group before.
struct TileStorage {
  Key maxima[kMaxTiles];
  float log_firsts[kMaxCells + 1];  // entry i + 1 is of cell i's own group
  uint16_t queue[kMaxQueuedCells];
  int queued;

  // For a whole warp, during the scan. `octet` counts from the slice's start.
  TD_DEVICE void Note(int octet, float max) {
    const Key highest = WarpMax(ToKey(max));
    if (LaneId() == 0) maxima[static_cast<unsigned>(octet) / kTileOctets % kMaxTiles] = highest;
  }

  TD_DEVICE Key MaxAt(int octet) const {
    return maxima[static_cast<unsigned>(octet) / kTileOctets];
  }
};

// The same for every block of the team.
TD_DEVICE bool CanRaceFirst(const Plan& plan, const Slice& slice, const Team& team) {
  // A small top-p would take many rounds, and has a short head.
  const bool nucleus_suits = plan.top_p_fraction >= FractionOf(0.5) &&
                             !(plan.min_p && plan.order == FilterOrder::kMinPFirst);
  return plan.race && plan.top_k == 0 && !plan.probabilities && (!plan.top_p || nucleus_suits) &&
         slice.vocab + slice.skew <= 8 * kTileOctets * kMaxTiles * team.size;
}

struct Highest {
  Key key = INT32_MIN;

  TD_DEVICE Highest OverWarp() const { return {WarpMax(key)}; }
};

// Estimates the slice's groups, and returns the best rough score of some tokens from `cutoff` up.
TD_DEVICE float SetPace(TileStorage& storage, Block& block, const Reader& reader, const RowTop& top,
                        float cutoff, const Race& race) {
  const Slice& slice = reader.slice;
  const int cells = (slice.end - slice.begin) / kGroupOctets;
  // The maximum sets a good pace in a peaked row, and the earliest leaders do in a flat one. A long
  // slice has left the caches, so it reads no others unless a cutoff may drop those.
  const bool only_early = cells > kThreads / 2 && cutoff == kLowest;
  const float early = only_early ? -__logf(static_cast<float>(cells)) : kInfinity;
  float pace = -kInfinity;
  if (WarpId() == kWarps - 1) {
    const int id = min(max(slice.FirstId(top.octet) + LaneId() % 8, 0), slice.vocab - 1);
    const Pace own = race.Estimate(id, reader.ValueAt(id));
    if (own.value >= cutoff) pace = race.RoughScore(own);
  }
#pragma unroll 1
  for (int i = ThreadId(); i <= cells; i += kThreads) {
    const auto [log_first, leader] = race.Estimate(slice.begin / kGroupOctets + i - 1);
    storage.log_firsts[i] = log_first;
    if (i == 0 || log_first >= early || leader >= slice.vocab ||
        storage.MaxAt((i - 1) * kGroupOctets) < ToKey(cutoff))
      continue;
    if (const float value = reader.ValueAt(leader); value >= cutoff)
      pace = fmaxf(pace, race.RoughScore({value, log_first}));
  }
  if (ThreadId() == 0) storage.queued = 0;
  block.Contribute(Highest{ToKey(pace)});
  __syncthreads();  // the estimates and the warps' paces are written before they are read
  return FromKey(block.Contributed<Highest>().key);
}

// The team's two best rough scores from `cutoff` up. It ends with an exchange.
TD_DEVICE Leaders RaceTiles(TileStorage& storage, FoundStorage& found, const Team& team,
                            const Reader& reader, const RowTop& top, float cutoff,
                            const Race& race) {
  const Slice& slice = reader.slice;
  const float pace = SetPace(storage, team.block(), reader, top, cutoff, race);
  const auto limit_of = [&, own = slice.skew == 0](int cell) {
    const float log_first = fminf(storage.log_firsts[cell + 1], storage.log_firsts[cell + own]);
    return fmaxf(cutoff, race.RoughLimit(pace, log_first));
  };
  const int begin = slice.begin;
  const int end = slice.end;
#pragma unroll 1
  for (int cell = ThreadId(); cell * kGroupOctets < end - begin; cell += kThreads) {
    if (storage.MaxAt(cell * kGroupOctets) >= ToKey(limit_of(cell)))
      storage.queue[static_cast<unsigned>(atomicAdd(&storage.queued, 1)) % kMaxQueuedCells] = cell;
  }
  __syncthreads();  // the queue is complete before it is worked off

  unsigned turn = ThreadId();
  const int queued = storage.queued;
  const auto next_octet = [&](int) {
    const unsigned place = turn / kGroupOctets;
    turn += kThreads;
    return place < queued && queued <= kMaxQueuedCells
               ? begin + storage.queue[place] * kGroupOctets + LaneId() % kGroupOctets
               : end;
  };
  Collector collector{found};
  reader.Walk<kHot>(next_octet(0), next_octet, [&](int index, int first_id, const Octet& octet) {
    const float limit = limit_of(static_cast<unsigned>(index - begin) / kGroupOctets);
    if (octet.Max() >= limit) collector.AddFrom(limit, first_id, octet);
  });
  __syncthreads();  // the contenders are complete before they are scored

  const int contenders = found.collected;
  Leaders own;
  if (contenders > kListCapacity || queued > kMaxQueuedCells) own = Leaders::Undecided();
#pragma unroll 1
  for (int i = ThreadId(); i < contenders && contenders <= kListCapacity; i += kThreads)
    own.Add(race, found.tokens[i].id, found.tokens[i].value);
  team.block().Contribute(own);
  __syncthreads();  // every warp's part is written, and the count read, before either is used again
  return team.ReduceContributed<Leaders>([&] {
    if (ThreadId() == 32) found.collected = 0;
  });
}

// Judges winners against top-p, by weights that take one instruction instead of a dozen.
class RoughNucleus {
 public:
  enum class Verdict { kInside, kOutside, kUnsure };

  TD_DEVICE RoughNucleus(const Plan& plan, float max) : plan_(plan), max_(max) {}

  // For rising values. The first call weighs the whole row, and later ones only what is above.
  TD_DEVICE Verdict Judge(const TileStorage& storage, const Team& team, const Reader& reader,
                          float value) {
    if (value == max_) return Verdict::kInside;
    // The rounding of `shift` scales all weights alike, so it only has to be small.
    const float scale = 64 * plan_.filter_scale;
    const float shift = -max_ * scale;
    if (!(fabsf(shift) < 0x1p20F && fabsf(max_) < 0x1p64F)) return Verdict::kUnsure;
    float above = 0;
    float total = 0;
    const Key floor = total_ == 0 ? INT32_MIN : ToKey(value);
    Scan(
        reader,
        [&](int, float, auto widen) {
          const Octet octet = widen();
          Octet weights = octet;
          weights.Map([&](int, float each) { return RoughExp2(fmaf(each, scale, shift)); });
          float part = 0;
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            if (octet.values[i] > value) part += weights.values[i];
          }
          above += part;
          total += weights.Sum([](int, float weight) { return weight; });
        },
        [&, begin = reader.slice.begin](int index) {
          return storage.MaxAt(index - begin) > floor;
        });
    const Masses masses = team.Reduce(Masses{static_cast<uint64_t>(above * kTopWeight),
                                             static_cast<uint64_t>(total * kTopWeight)});
    if (total_ == 0) total_ = masses.total;
    // A weight passes through at most 72 additions, which may lose 2^-17.8 of the sum. It differs
    // from the contract's by under 2^-17.3, and both the limit and the mass above bear these
    // errors.
    const uint64_t margin = total_ >> 15;
    const uint64_t limit = plan_.TopPLimit(total_);
    if (masses.above + margin < limit) return Verdict::kInside;
    return masses.above > limit + margin ? Verdict::kOutside : Verdict::kUnsure;
  }

 private:
  struct Masses {
    uint64_t above = 0;
    uint64_t total = 0;

    TD_DEVICE Masses OverWarp() const { return {WarpSum(above), WarpSum(total)}; }
  };

  TD_DEVICE static float RoughExp2(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
  }

  const Plan& plan_;
  float max_;
  uint64_t total_ = 0;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_RACE_FIRST_CUH_
