// The quick way, for an output that wants one token: with a small k, or by a race without top-k.
//
//   index the row -> race first                   (race_first.cuh)
//                 -> list the head -> cut -> draw (head.cuh, ../phases/short_head.cuh)
//
// It is an attempt. It reports no fault and finishes no awkward row, but leaves both to the general
// way, which starts again from the task.
#ifndef KERNELS_CUDA_QUICK_QUICK_CUH_
#define KERNELS_CUDA_QUICK_QUICK_CUH_

#include "kernels/cuda/quick/head.cuh"
#include "kernels/cuda/quick/race_first.cuh"

namespace tokendraw::cuda {

struct QuickStorage {
  union {
    IndexStorage index;
    ShortHeadStorage short_head;  // once the head is posted
  };
  union {
    RaceFirstStorage race;
    PostStorage posts;
  };
};

// It follows from the parameters alone, since the scan should not wait for the plan.
struct Route {
  bool quick;
  bool by_head;
  float weight_scale;  // 0 unless top-p needs the row's total

  TD_DEVICE Route(const TaskStorage& task, const Seat& seat) {
    const Params& params = task.params;
    const bool race = params.draw == Draw::kRace;
    by_head = params.top_k > 0 && params.top_k < task.slice.vocab;
    const bool weighs =
        params.top_p < 1 && (!by_head || params.filter_order == FilterOrder::kJoint);
    const auto temperature = static_cast<float>(params.temperature);
    weight_scale = 0;
    quick = (race || (by_head && !weighs)) && (!by_head || params.top_k <= kMaxQuickK) &&
            temperature > 0x1p-40F && temperature < 0x1p40F && task.TokensOnly() &&
            !task.slice.has(Slice::kProbabilities) && (kLean || !IsChained(params)) &&
            Cells(task.slice, seat).count <= kMaxCells;
    if (!weighs) return;
    const bool last = params.filter_order == FilterOrder::kTemperatureLast;
    weight_scale = __fdividef(1 / kLn2, last ? 1 : temperature);
    // A small top-p would take many rounds, and after min-p the total is not the row's.
    quick &= by_head || (params.top_p >= 0.5 &&
                         !(params.min_p > 0 && params.filter_order == FilterOrder::kMinPFirst));
  }
};

TD_DEVICE void WriteToken(const TaskStorage& task, int32_t token) {
  task.results.tokens.Set(0, token);
  task.results.reasons.Set(0, static_cast<int32_t>(Reason::kNone));
}

// For the first block, once the head is posted.
template <typename Ways>
TD_DEVICE void FinishPosted(QuickStorage& storage, const Team& team, const TaskStorage& task,
                            const PostedHead& head, float max, bool weighed, const Ways& ways) {
  const uint64_t* posts = team.Posted(storage.posts.posts, head.count);
  if (!head.IsShort()) return ways.GiveUp(team);
  const Filters filters{task.plan, max};
  PutPosted(storage.short_head, storage.posts, team, posts, filters);
  __syncthreads();  // the head is complete before its tokens are compared
  const int32_t token = ShortHead(storage.short_head, task, filters, head.count)
                            .Finish({weighed, head.total, MarginOf(head.total)});
  if (ThreadId() == 0 && token >= 0) WriteToken(task, token);
  // Its peers have left by now.
  if (weighed && __syncthreads_or(token < 0)) ways.GiveUp({0, 1});
}

// The rounds after the first.
template <typename Ways>
TD_DEVICE void RaceOn(QuickStorage& storage, const Team& team, const TaskStorage& task,
                      RaceState state, const Ways& ways) {
  constexpr int kRounds = 12;
  int32_t token = kRaceAgain;
#pragma unroll 1
  for (int round = 0; round < kRounds && token == kRaceAgain; ++round)
    token = RaceRound<kHot, true>(storage.race, storage.index, team, task, state).Run();
  if (token < 0) return ways.GiveUp(team);
  if (team.Leads()) WriteToken(task, token);
}

// `ways` has the two long ways out, compiled apart: RaceOn(seat, state) and GiveUp(seat).
template <bool kIsHot, typename Ways>
TD_DEVICE void SampleQuickly(QuickStorage& storage, const Team& team, const TaskStorage& task,
                             const Route& route, const Ways& ways) {
  IndexState own;
  Index index(storage.index, own, task.reader(), team);
  Race::Group earliest{0, -1};
  if (!route.by_head) earliest = EstimateCells(storage.race, index.cells(), task);
  if (route.by_head && ThreadId() == 0) storage.posts.found = 0;
  RoughTotal total(route.weight_scale);
  Pace leader{-kInfinity, earliest.log_first};
  WithStrands<kIsHot>(task.reader(), team, [&](const auto& row) {
    index.Build(row, team, total);
    if (earliest.leader >= 0) leader.value = row.reader().ValueAt(earliest.leader);
  });
  const GroupMaxima groups = index.Complete(team);
  const float max = groups.Max();
  if (task.refusal != Reason::kNone || !(fabsf(max) < 0x1p64F && total.Serves(max)))
    return ways.GiveUp(team);
  if (total.wanted()) total.MakeRoomFor(max);

  if (!route.by_head) {
    RaceState state{own, total, leader, max, task.plan.MinPCutoff(max)};
    const int32_t token =
        RaceRound<kIsHot, false>(storage.race, storage.index, team, task, state).Run();
    if (token == kRaceAgain) return ways.RaceOn(team, state);
    if (token == kCannotRace) return ways.GiveUp(team);
    if (team.Leads()) WriteToken(task, token);
    return;
  }
  const Filters filters{task.plan, max};
  const float bound = fmaxf(BoundOfGroups(team.block(), groups, filters.top_k), filters.Floor());
  const PostedHead head = PostHead(storage.posts, team, index, bound, total.wanted(),
                                   total.wanted() ? total.InUnits(total.sum(), max) : 0);
  if (team.rank == 0) return FinishPosted(storage, team, task, head, max, total.wanted(), ways);
  if (!head.IsShort()) ways.GiveUp(team);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_QUICK_CUH_
