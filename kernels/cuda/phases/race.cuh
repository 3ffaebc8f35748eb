// Phase 4, the race of kernels/contract/race.h.
//
// Among listed tokens, each thread works out a rough score. About one race in 4,000 is too close
// for those, and is run again by the definition. In a row, a block first estimates its groups, and
// their best leader sets the pace. One scan then queues the few octets that reach their group's
// limit, and only the tokens there run. That serves any row; quick/race_first.cuh is quicker for
// the common ones.
#ifndef KERNELS_CUDA_PHASES_RACE_CUH_
#define KERNELS_CUDA_PHASES_RACE_CUH_

#include "kernels/contract/race.h"
#include "kernels/cuda/row/candidates.cuh"
#include "kernels/cuda/row/scan.cuh"

namespace tokendraw::cuda {

// A block takes a stretch of its slice at a time.
inline constexpr int kGroupOctets = kRaceGroup / 8;
inline constexpr int kStretchGroups = 1024;
inline constexpr int kQueueCapacity = 1536;

struct RaceStorage {
  // Entry i + 1 is of the stretch's group i. A skewed octet reaches into the group before.
  float log_firsts[kStretchGroups + 1];
  float limits[kStretchGroups];
  int32_t queue[kQueueCapacity];
  int queued;
  Pace pace;
};

// For a whole warp, whose lanes 2i and 2i + 1 have the same token. The first of them gets its
// score.
TD_DEVICE float RoughScoreInPairs(const Race& race, int32_t id, float value) {
  const Race::Half half = race.EstimateWait(id, LaneId() % 2);
  return race.RoughScore(Race::Join(id, value, half, __shfl_xor_sync(kAllLanes, half.wait, 1)));
}

// The two judges are reducible types. This one knows the two best rough scores.
struct Leaders {
  Key best = ToKey(-kInfinity);
  Key second = ToKey(-kInfinity);
  int32_t id = -1;
  float value = 0;  // the best's

  TD_DEVICE static Leaders Undecided() { return {INT32_MAX}; }

  TD_DEVICE void Add(const Candidate& token, float score) {
    const Key key = score != score ? INT32_MAX : ToKey(score);
    second = max(second, min(best, key));
    if (key > best) best = key, id = token.id, value = token.value;
  }
  TD_DEVICE void Add(const Race& race, int32_t token, float its_value) {
    Add({its_value, token}, race.RoughScore(race.Estimate(token, its_value)));
  }
  TD_DEVICE bool Decide(const Race& race) const {
    return race.Decides(FromKey(best), FromKey(second));
  }

  TD_DEVICE Leaders OverWarp() const {
    const Key highest = WarpMax(best);
    const int lane = FirstLaneWhere(best == highest);
    return {highest, WarpMax(LaneId() == lane ? second : best), FromLane(id, lane),
            FromLane(value, lane)};
  }
};

// This one is exact.
struct Winner : Runner {
  TD_DEVICE void Add(const Race& race, int32_t token, float value) { Add(race.Run(token, value)); }
  TD_DEVICE void Add(const Runner& runner) {
    if (runner.Beats(*this)) *this = {runner};
  }

  // Rounding keeps the order, so the best is among the lanes with the highest float: nearly always
  // one.
  TD_DEVICE Winner OverWarp() const {
    const Key key = ToKey(static_cast<float>(score));
    Winner best;
    for (uint32_t lanes = __ballot_sync(kAllLanes, key == WarpMax(key) && id >= 0); lanes != 0;
         lanes &= lanes - 1) {
      const int lane = __ffs(lanes) - 1;
      best.Add(
          {FromLane(score, lane), FromLane(time, lane), FromLane(id, lane), FromLane(value, lane)});
    }
    return best;
  }
};

// Likewise for paces.
struct Fastest {
  Pace pace;
  Key key = INT32_MIN;

  TD_DEVICE Fastest OverWarp() const {
    const Key highest = WarpMax(key);
    const Key time = key == highest ? ToKey(pace.log_time) : INT32_MAX;
    const int lane = FirstLaneWhere(time == WarpMin(time));
    return {{FromLane(pace.value, lane), FromLane(pace.log_time, lane)}, highest};
  }
};

template <typename Judge>
TD_DEVICE Judge RaceList(const CandidateList& list, int count, float low, float high,
                         const Race& race) {
  Judge own;
#pragma unroll 1
  for (int i = ThreadId(); i < count; i += kThreads) {
    const auto [value, id] = list.tokens[i];
    if (value >= low && value <= high) own.Add(race, id, value);
  }
  return own;
}

// Sets the limits of a stretch's groups. Each thread may bring a pace of its own.
TD_DEVICE void SetLimits(RaceStorage& storage, Block& block, const Reader& reader, float cutoff,
                         const Race& race, Pace pace) {
  const Slice& slice = reader.slice;
  const int groups = (slice.end - slice.begin) / kGroupOctets;
#pragma unroll 2
  for (int i = ThreadId(); i <= groups; i += kThreads) {
    const int group = slice.begin / kGroupOctets + i - 1;
    const auto [log_first, leader] = race.Estimate(group);
    storage.log_firsts[i] = log_first;
    const float value = leader >= 0 && leader < slice.vocab ? reader.ValueAt(leader) : -kInfinity;
    if (value >= cutoff && value <= slice.ceiling) pace = race.Better(pace, {value, log_first});
  }
  block.Contribute(
      Fastest{pace, pace.value > -kInfinity ? ToKey(race.RoughScore(pace)) : INT32_MIN});
  __syncthreads();  // the estimates and the warps' paces are written before they are read
  pace = block.Contributed<Fastest>().pace;
#pragma unroll 1
  for (int i = ThreadId(); i < groups; i += kThreads) {
    const float log_first =
        fminf(storage.log_firsts[i + 1], storage.log_firsts[slice.skew != 0 ? i : i + 1]);
    storage.limits[i] = fmaxf(cutoff, race.Limit(pace, log_first));
  }
  if (ThreadId() == 0) storage.queued = 0, storage.pace = pace;
  __syncthreads();  // the limits are written before the scan reads them
}

TD_DEVICE float LimitAt(const RaceStorage& storage, int first_octet, int octet) {
  return storage.limits[static_cast<unsigned>(octet - first_octet) / kGroupOctets];
}

// Queues the stretch's octets that reach their limits.
TD_DEVICE void QueueOctets(RaceStorage& storage, const Reader& reader) {
  Scan(reader, [&](int index, float max) {
    if (max < LimitAt(storage, reader.slice.begin, index)) return;
    const int place = atomicAdd(&storage.queued, 1);
    if (place < kQueueCapacity) storage.queue[place] = index;
  });
  __syncthreads();  // the queue is complete before it is worked off
}

// Likewise for the tokens in those. Returns their number.
TD_DEVICE int CollectContenders(RaceStorage& storage, FoundStorage& found, const Reader& reader,
                                int first_octet) {
  Collector collector{found};
#pragma unroll 1
  for (int i = ThreadId(); i < min(storage.queued, kQueueCapacity); i += kThreads) {
    const int index = storage.queue[i];
    const Octet octet = reader.Read(index);
    const float limit = LimitAt(storage, first_octet, index);
    const auto reaches = [limit](int i, float value) { return value < limit ? 0 : 1U << i; };
    collector.Add(reader.slice.FirstId(index), octet, octet.Sum(reaches), [](float) {});
  }
  __syncthreads();  // the contenders are complete before they are counted
  return found.collected;
}

// The thread's part in judging the slice's values from `cutoff` up. It asks race_of() for the race
// anew after the scan, which needs the registers.
template <typename RaceOf>
TD_DEVICE Winner RaceSlice(RaceStorage& storage, FoundStorage& found, Block& block,
                           const Reader& reader, float cutoff, RaceOf race_of) {
  Winner own;
  Pace pace;
  for (int begin = reader.slice.begin, octets = kStretchGroups * kGroupOctets;
       begin < reader.slice.end;) {
    const auto stretch = [&] {
      Slice part = reader.slice;
      part.begin = begin;
      part.end = min(begin + octets, part.end);
      return part;
    };
    SetLimits(storage, block, {stretch(), reader.adjustments}, cutoff, race_of(), pace);
    QueueOctets(storage, {stretch(), reader.adjustments});
    const int contenders = CollectContenders(storage, found, reader, begin);
    // With too many contenders it tries again, at the pace of the best of them and on a shorter
    // stretch. One of 128 octets always fits.
    const bool complete = contenders <= kListCapacity && storage.queued <= kQueueCapacity;
    pace = storage.pace;
#pragma unroll 1
    for (int i = ThreadId(); i < min(contenders, kListCapacity); i += kThreads) {
      const auto [value, id] = found.tokens[i];
      const Race race = race_of();
      if (complete) {
        own.Add(race, id, value);
      } else {
        pace = race.Better(pace, race.Estimate(id, value));
      }
    }
    __syncthreads();  // the contenders are read before the next are collected
    if (ThreadId() == 0) found.collected = 0;
    begin += complete ? octets : 0;
    octets = complete ? octets : max(octets / 2, 128);
  }
  return own;
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_RACE_CUH_
