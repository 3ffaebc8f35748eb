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
  uint64_t posts[kMaxPosts];  // the first block's has an equal part for each block's candidates
  int counts[kMaxTeamSize];
  Key bounds[kWarps];
};

// Each warp tries a few of the groups' maxima. The best that k groups reach is some 5 places too
// low.
TD_DEVICE float BoundOfGroups(PostStorage& storage, const Team& team, const GroupMaxima& groups,
                              int k) {
  constexpr int kTries = 3;
  constexpr int kCountBits = 10;
  Key tried[kTries];
  uint32_t counts = 0;
#pragma unroll
  for (int i = 0; i < kTries; ++i) {
    tried[i] = groups.all[team.warp * (kQuickGroups / kWarps) + 5 * i];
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
  if (LaneId() == 0) storage.bounds[team.warp] = best;
  __syncthreads();  // every warp's best is written before any is read
  return FromKey(WarpMax(storage.bounds[LaneId() % kWarps]));
}

struct PostedHead {
  uint64_t total;  // the row's
  int posted;
  bool serves;  // it is whole and short, and the task is not refused
};

// Posts the tokens from `bound` up, and every block learns how many they are. If it `weighs`, the
// threads have contributed their parts of the total as Sums. It completes the task.
template <typename Row>
TD_DEVICE PostedHead PostHead(PostStorage& storage, const Team& team, TaskStorage& task,
                              const Index<Row>& index, float bound, bool weighs) {
  struct Part {
    uint64_t total = 0;
    int count = 0;
  };
  const int room = kMaxPosts >> team.halvings();
  const int count = index.Collect(
      bound, [&](int) { return bound; }, room,
      [&](int place, int id) {
        team.Post(&storage.posts[team.rank * room + place],
                  std::bit_cast<uint64_t>(Candidate{index.row.reader().ValueAt(id), id}));
      });
  PostedHead head = team.Exchange<false>(
      [&] { return Part{weighs ? team.block().Contributed<Sum>().value : 0, count}; },
      [&](const Part& each) {
        if (LaneId() < kMaxTeamSize) storage.counts[LaneId()] = each.count;
        const int posted = WarpSum(min(static_cast<uint32_t>(each.count), room));
        const bool complete = __all_sync(kAllLanes, each.count <= room);
        return PostedHead{weighs ? WarpSum(each.total) : 0, posted,
                          complete && posted > 0 && posted <= kShortHead};
      },
      [&] { CompleteTask(task, team); });
  head.serves &= task.refusal == Reason::kNone;
  return head;
}

// For the first block. A __syncthreads follows.
TD_DEVICE void PutPosted(ShortHeadStorage& head, const PostStorage& storage, const Team& team,
                         const uint64_t* posts, const Weigher& weigher) {
  const int peer = team.warp & (team.size - 1);
  const int count = storage.counts[peer];
  const int start = WarpSum(LaneId() < peer ? static_cast<uint32_t>(storage.counts[LaneId()]) : 0U);
  posts += peer * (kMaxPosts >> team.halvings());
#pragma unroll 1
  for (int first = 32 * (team.warp >> team.halvings()); first < count;
       first += kThreads >> team.halvings()) {
    const int i = first + LaneId();
    if (i < count) head.Put(start + i, std::bit_cast<Candidate>(posts[i]), weigher);
  }
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_HEAD_CUH_
