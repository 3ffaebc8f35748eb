// Phase 4, the race of kernels/contract/race.h.
//
// Among listed tokens, each thread simply works out a runner. In a row, a block first estimates its
// groups, and their best leader sets the pace. One scan then queues the few octets that reach their
// group's limit, and only the tokens there are worked out exactly.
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
};

// The best of some runners, as a reducible type.
struct Winner : Runner {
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

// A NaN wins outright, so that the winner's value tells whether the row fails.
TD_DEVICE void RunCandidates(const Candidate* tokens, int count, float low, float high,
                             const Race& race, Winner& own) {
#pragma unroll 1
  for (int i = ThreadId(); i < count; i += kThreads) {
    const auto [value, id] = tokens[i];
    if (value != value) own.Add({kInfinity, -1, id, value});
    if (value >= low && value <= high) own.Add(race.Run(id, value));
  }
}

// Sets the limits of a stretch's groups. Improves `pace`, which threads may bring their own of.
TD_DEVICE void SetLimits(RaceStorage& storage, Block& block, const Reader& reader, float cutoff,
                         const Race& race, Pace& pace) {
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
#pragma unroll 2
  for (int i = ThreadId(); i < groups; i += kThreads) {
    const float log_first =
        fminf(storage.log_firsts[i + 1], storage.log_firsts[slice.skew != 0 ? i : i + 1]);
    storage.limits[i] = fmaxf(cutoff, race.Limit(pace, log_first));
  }
  if (ThreadId() == 0) storage.queued = 0;
  __syncthreads();  // the limits are written before the scan reads them
}

// Collects the stretch's tokens that reach their limits, and its NaNs. Returns their number.
TD_DEVICE int CollectContenders(RaceStorage& storage, FoundStorage& found, const Reader& reader) {
  const auto limit_at = [&](int index) {
    return storage.limits[static_cast<unsigned>(index - reader.slice.begin) / kGroupOctets];
  };
  Scan(reader, [&](int index, float max, bool) {
    if (max < limit_at(index)) return;
    const int place = atomicAdd(&storage.queued, 1);
    if (place < kQueueCapacity) storage.queue[place] = index;
  });
  __syncthreads();  // the queue is complete before it is worked off
  Collector collector{found};
#pragma unroll 1
  for (int i = ThreadId(); i < min(storage.queued, kQueueCapacity); i += kThreads) {
    const int index = storage.queue[i];
    const Octet octet = reader.Read(index);
    const auto reaches = [limit = limit_at(index)](int i, float value) {
      return value < limit ? 0 : 1U << i;
    };
    collector.Add(reader.slice.FirstId(index), octet, octet.Sum(reaches), [](float) {});
  }
  __syncthreads();  // the contenders are complete before they are counted
  return found.collected;
}

// The thread's best among the slice's values from `cutoff` up.
TD_DEVICE Winner RaceSlice(RaceStorage& storage, FoundStorage& found, Block& block,
                           const Reader& reader, float cutoff, const Race& race) {
  Winner own;
  Pace pace;
  Slice stretch = reader.slice;
  for (int octets = kStretchGroups * kGroupOctets; stretch.begin < reader.slice.end;) {
    stretch.end = min(stretch.begin + octets, reader.slice.end);
    const Reader part{stretch, reader.adjustments};
    SetLimits(storage, block, part, cutoff, race, pace);
    const int contenders = CollectContenders(storage, found, part);
    const bool complete = contenders <= kListCapacity && storage.queued <= kQueueCapacity;
    RunCandidates(found.tokens, min(contenders, kListCapacity), cutoff, kInfinity, race, own);
    const bool faulty = __syncthreads_or(
        own.value != own.value);  // the contenders are read before the next are collected
    if (ThreadId() == 0) found.collected = 0;
    if (faulty) break;
    // With too many contenders it tries again, at the pace of the best so far and on a shorter
    // stretch. One of 128 octets always fits.
    if (complete) stretch.begin = stretch.end;
    if (!complete) octets = max(octets / 2, 128);
    if (stretch.begin < reader.slice.end && own.id >= 0)
      pace = race.Better(pace, Race::PaceOf(own));
  }
  return own;
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_RACE_CUH_
