// The quick way, for an output that wants one token: with a small k, by a race without top-k, or
// greedily under controls.
//
//   index the row -> race first                   (race_first.cuh)
//                 -> list the head -> cut -> draw (head.cuh, ../phases/short_head.cuh)
//
// It is an attempt. It reports no fault and finishes no awkward row, but leaves both to the general
// way, which starts again from the task.
#ifndef KERNELS_CUDA_QUICK_QUICK_CUH_
#define KERNELS_CUDA_QUICK_QUICK_CUH_

#include "kernels/cuda/quick/head.cuh"
#include "kernels/cuda/quick/head_survivors.cuh"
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

// It follows from the parameters alone, since the scan should not wait for the plan. A taken branch
// costs as much as ten instructions, hence & and | here and there.
struct Route {
  bool quick;
  bool by_head;
  bool weighs;  // top-p needs the row's total
  bool greedy = false;
  bool suits;  // the chain's filters aside

  // As for a row without controls.
  TD_DEVICE Route(const TaskStorage& task, const Seat& seat) {
    const Params& params = task.params;
    const bool race = params.draw == Draw::kRace;
    by_head = static_cast<uint64_t>(params.top_k - 1) < task.slice.vocab - 1U;
    weighs = (params.top_p < 1) & (!by_head | (params.filter_order == FilterOrder::kJoint));
    const bool head_suits = (params.top_k <= kMaxQuickK) & (race | !weighs);
    // A small top-p would take many rounds, and after min-p the total is not the row's.
    const bool after_min_p = (params.min_p > 0) & (params.filter_order == FilterOrder::kMinPFirst);
    const bool race_suits = race & (params.top_p >= 0.5) & !(weighs & after_min_p);
    suits = (by_head ? head_suits : race_suits) & (params.temperature > 0x1p-40) &
            (params.temperature < 0x1p40) & Fits(task, seat);
    quick = suits & (kLean || !IsChained(params) || (by_head && StaysInHead(params)));
  }

  // For one that is not quick: whether n-sigma before top-k is all that stands in its way.
  TD_DEVICE bool WithinSigmas(Params params) const {
    params.top_n_sigma = 0;
    return suits & by_head & !weighs & !IsChained(params);
  }

  TD_DEVICE void AllowForControls(const TaskStorage& task, const Seat& seat) {
    greedy = task.params.temperature == 0;
    if (greedy) {
      quick = Fits(task, seat) & PaysForGreedy(seat);
      by_head = true;
      weighs = false;
    }
    // For top-k the general way needs no weights either, so it catches up sooner.
    const bool top_k_alone = by_head & !weighs & !greedy;
    quick &= task.adjustments.header.num_edits <= (top_k_alone ? 4096 : kMaxListedEdits);
    // With a rough total the first block may start again alone, and a report needs the team.
    quick &= !(task.owes_raw_report & by_head & weighs);
  }

  // A larger team has so little to scan that marking the controls first costs more than it saves.
  TD_DEVICE static bool PaysForGreedy(const Seat& seat) { return seat.size <= 2; }

  TD_DEVICE static bool Fits(const TaskStorage& task, const Seat& seat) {
    return Cells(task.slice, seat).count <= kMaxCells;
  }
};

// For the first warp, once the head is complete.
TD_DEVICE int32_t LowestId(const ShortHeadStorage& storage, int count) {
  int32_t id = INT32_MAX;
  for (int i = LaneId(); i < count; i += 32) id = min(id, storage.entries[i].token.id);
  return WarpMin(id);
}

// For the whole block.
TD_DEVICE Band RunChainInHead(ShortHeadStorage& storage, const Team& team, const TaskStorage& task,
                              float max, int count) {
  if (team.warp == 0) {
    HeadSurvivors survivors(storage, max, count);
    Plan plan = task.plan;
    plan.probabilities = false;  // as always here; said again, it leaves their long code out
    const Band band = Chain(survivors, task.params, plan, max).Run();
    if (LaneId() == 0) team.block().broadcast.As<Band>() = band;
  }
  __syncthreads();  // the band is written before it is read
  return team.block().broadcast.As<Band>();
}

// For the first block, once the head is posted. Makes it a short head, if it serves.
TD_DEVICE bool TakePosted(QuickStorage& storage, const Team& team, const TaskStorage& task,
                          const PostedHead& head, float max) {
  const uint64_t* posts = team.Posted(storage.posts.posts, head.posted);
  if (!head.serves) return false;
  PutPosted(storage.short_head, storage.posts, team, posts, {max, task.plan.filter_scale, false});
  storage.short_head.Pad(head.posted);
  __syncthreads();  // the head is complete before its tokens are compared
  return true;
}

// For the first block, once the short head's tokens are compared.
template <typename Apart>
TD_DEVICE void CutAndDraw(const ShortHead& short_head, const RowTotal& total, float max,
                          int count) {
  const Cuts cuts = short_head.Cut(total);
  if (!short_head.Draw(cuts)) Apart::RaceHeadExactly(max, count, cuts);
}

template <typename Apart>
TD_DEVICE void FinishPosted(QuickStorage& storage, const Team& team, const TaskStorage& task,
                            const PostedHead& head, float max, const Route& route) {
  if (!TakePosted(storage, team, task, head, max)) return Apart::StartAgain(team);
  if (route.greedy) {
    if (team.warp == 0) task.results.tokens.Set(0, LowestId(storage.short_head, head.posted));
    return;
  }
  const ShortHead short_head(storage.short_head, team, task, max, head.posted);
  short_head.Compare();
  if (!kLean && task.plan.chained) return Apart::FinishChain(max, head.posted);
  CutAndDraw<Apart>(short_head, {route.weighs, head.total, MarginOf(head.total)}, max, head.posted);
}

// Takes what a race gave.
template <typename Apart>
TD_DEVICE void EndRace(const Team& team, const TaskStorage& task, int32_t token) {
  if (token < 0) return Apart::StartAgain(team);
  if (team.Leads()) task.results.tokens.Set(0, token);
}

// Apart has the long ways out, compiled apart.
template <typename Row, typename Apart>
TD_DEVICE void SampleQuickly(QuickStorage& storage, const Team& team, TaskStorage& task) {
  const Row row(task.reader(), team);
  const auto ahead = row.Start();
  IndexState own{row.OwnEdge(team)};
  Route route(task, team);
  if (!Row::kPlain) route.AllowForControls(task, team);
  if (!route.quick) {
    if constexpr (!kLean && Row::kPlain) {
      if (route.WithinSigmas(task.params)) return Apart::template WithinSigmas<Row>(team);
    }
    return Apart::StartAgain(team);
  }
  const Race::Group earliest =
      route.by_head ? Race::Group{0, -1} : EstimateCells(storage.race, row, team, task);
  RoughTotal total(route.weighs, task.params);
  const Index<Row> index{storage.index, own, row};
  index.Build(ahead, team, total);
  const Pace leader{earliest.leader >= 0 ? row.reader().ValueAt(earliest.leader) : -kInfinity,
                    earliest.log_first};
  const bool min_p = !route.by_head & (task.params.min_p > 0);
  const GroupMaxima groups = index.Complete(team, [&] {
    if (min_p & (team.warp == kWarps - 1)) SetPlan(task);
  });
  const float max = groups.Max();
  if (!total.Serves(max)) return Apart::StartAgain(team);
  if (route.weighs) total.MakeRoomFor(max);

  if (!route.by_head) {
    RaceState state{own, total, leader, FromKey(groups.Highest()), max, kLowest};
    if (min_p) {
      __syncthreads();  // the plan is written before it is read
      state.cutoff = task.plan.MinPCutoff(max);
    }
    if (route.weighs) return Apart::template RaceInRounds<Row>(team, state);
    const int32_t token =
        RaceFirst<Row, false>(storage.race, storage.index, team, task, state).RunOnce();
    if (token == kNearTie) return Apart::template RaceInRounds<Strands<>>(team, state);
    return EndRace<Apart>(team, task, token);
  }
  if (route.weighs) team.block().Contribute(Sum{total.InUnits(total.sum(), max)});
  const float bound = route.greedy ? max
                                   : BoundOfGroups(storage.posts, team, groups,
                                                   static_cast<int>(task.params.top_k));
  const PostedHead head = PostHead(storage.posts, team, task, index, bound, route.weighs);
  if (team.rank == 0) return FinishPosted<Apart>(storage, team, task, head, max, route);
  if (!head.serves) Apart::StartAgain(team);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_QUICK_CUH_
