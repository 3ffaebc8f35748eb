// Phase 2 for a small k: brings the head to the team's first block, as a short head.
//
// If k groups have a maximum from some value up, then so do at least k tokens. So any such value
// bounds a head that holds all that top-k keeps, and how good a one is found changes no token.
#ifndef KERNELS_CUDA_QUICK_HEAD_CUH_
#define KERNELS_CUDA_QUICK_HEAD_CUH_

#include "kernels/cuda/phases/short_head.cuh"
#include "kernels/cuda/quick/index.cuh"

namespace tokendraw::cuda {

// A larger k would seldom leave a short head.
inline constexpr int kMaxQuickK = kQuickGroups / 2;
inline constexpr int kMaxPosts = 1024;

struct PostStorage {
  uint64_t posts[kMaxPosts];     // the first block's has an equal part for each block's candidates
  int starts[kMaxTeamSize + 1];  // of each block's in the head
  int found;
};

// Each warp tries a few of the groups' maxima. The best that k groups reach is some 5 places too
// low.
TD_DEVICE float BoundOfGroups(Block& block, const GroupMaxima& groups, int k) {
  constexpr int kTries = 3;
  constexpr int kCountBits = 10;
  Key tried[kTries];
  uint32_t counts = 0;
#pragma unroll
  for (int i = 0; i < kTries; ++i) {
    tried[i] = groups.all[WarpId() * (kQuickGroups / kWarps) + 5 * i];
#pragma unroll
    for (const Key group : groups.own) {
      if (group >= tried[i]) counts += 1 << kCountBits * i;
    }
  }
  counts = WarpSum(counts);
  Key best = ToKey(kLowest);
#pragma unroll
  for (int i = 0; i < kTries; ++i) {
    if ((counts >> kCountBits * i) % (1 << kCountBits) >= k) best = max(best, tried[i]);
  }
  if (LaneId() == 0) block.partials[WarpId()].As<Key>() = best;
  __syncthreads();  // every warp's best is written before any is read
  return FromKey(WarpMax(block.partials[LaneId() % kWarps].As<Key>()));
}

struct PostedHead {
  uint64_t total = 0;  // of the threads' `weight`
  int count = 0;
  bool complete = true;

  TD_DEVICE bool IsShort() const { return complete && count > 0 && count <= kShortHead; }
};

// Posts the tokens from `bound` up. Every block learns how many they are.
TD_DEVICE PostedHead PostHead(PostStorage& storage, const Team& team, Index& index, float bound,
                              bool weighs, uint64_t weight) {
  const int room = kMaxPosts >> team.halvings();
  const bool complete = index.Revisit(
      bound, [&](int) { return bound; },
      [&](int first_id, const Octet& octet, uint32_t wanted) {
        int slot = atomicAdd(&storage.found, __popc(wanted));
        for (; wanted != 0 && slot < room; wanted &= wanted - 1) {
          const int at = __ffs(wanted) - 1;
          team.Post(&storage.posts[team.rank * room + slot++],
                    std::bit_cast<uint64_t>(Candidate{octet.At(at), first_id + at}));
        }
      });
  if (weighs) team.block().Contribute(Sum{weight});
  __syncthreads();  // the block's candidates and weights are complete before they are summed up
  return team.Exchange<false>(
      [&] {
        return PostedHead{weighs ? team.block().Contributed<Sum>().value : 0,
                          min(storage.found, room), complete && storage.found <= room};
      },
      [&](const PostedHead& each) {
        const int before = WarpRunningSum(each.count) - each.count;
        if (LaneId() <= team.size) storage.starts[LaneId()] = before;
        return PostedHead{weighs ? WarpSum(each.total) : 0, FromLane(before, 31),
                          __all_sync(kAllLanes, each.complete) != 0};
      });
}

// For the first block. A __syncthreads follows.
TD_DEVICE void PutPosted(ShortHeadStorage& head, const PostStorage& storage, const Team& team,
                         const uint64_t* posts, const Filters& filters) {
  const int peer = WarpId() & (team.size - 1);
  const int start = storage.starts[peer];
  const int count = storage.starts[peer + 1] - start;
  posts += peer * (kMaxPosts >> team.halvings());
#pragma unroll 1
  for (int i = 32 * (WarpId() >> team.halvings()) + LaneId(); i < count;
       i += kThreads >> team.halvings()) {
    head.Put(start + i, std::bit_cast<Candidate>(posts[i]), filters);
  }
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_HEAD_CUH_
