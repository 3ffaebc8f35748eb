// The general way, which serves any output. A team takes it through the contract's steps:
//
//   scan -> check -> list the head -> cut -> draw -> report
//
// This file hands each phase its part of the shared memory, and chooses among the phases.
#ifndef KERNELS_CUDA_GENERAL_CUH_
#define KERNELS_CUDA_GENERAL_CUH_

#include "kernels/contract/tidy.h"
#include "kernels/cuda/phases/kept.cuh"
#include "kernels/cuda/phases/logprobs.cuh"
#include "kernels/cuda/phases/survivors.cuh"
#include "kernels/cuda/storage.cuh"

// For the long ways. Inlined, they make the common ways spill registers, and so does a call that
// returns. That is why each way ends by leaving the team. Each level of them also takes
// convergence barriers from those below: see Divide in arithmetic.h.
#define TD_DEVICE_APART __device__ __noinline__

namespace tokendraw::cuda {
namespace {

TD_DEVICE_APART float KthLargest(const Seat seat, float max, float floor, int64_t k) {
  Storage& storage = BlockStorage();
  return SearchByCount(storage.search(), {seat, storage.team}, storage.task.reader(), max, floor,
                       k);
}

TD_DEVICE_APART float CutAtWeight(const Seat seat, uint64_t fraction, float floor,
                                  const Weigher weigher) {
  Storage& storage = BlockStorage();
  return SearchByWeight(storage.search(), {seat, storage.team}, storage.task.reader(), fraction,
                        floor, weigher);
}

TD_DEVICE_APART float RadiusOf(const Seat seat, const RadiusQuestion question) {
  Storage& storage = BlockStorage();
  return SearchRadius(storage.search(), {seat, storage.team}, storage.task.reader(), question);
}

// Here and not in the finishing kernel, which spares the caller a launch.
TD_DEVICE_APART void TidyAndLeave(const Seat seat) {
  const TaskStorage& task = BlockStorage().task;
  const Team team{seat, BlockStorage().team};
  __threadfence();  // this block's results, before the barrier
  team.Sync();      // every block has written before the first one reads
  __threadfence();  // the barrier, before reading the peers' results
  team.Leave([&] {
    const auto any = [](bool condition) { return __syncthreads_or(condition); };
    if (team.rank == 0)
      Tidy([&](int index) { return task.results[index]; }, ThreadId(), kThreads, any);
  });
}

// `max` is the greatest kept value.
TD_DEVICE_APART void ReportAndLeave(const Seat seat, float max, const Kept kept) {
  Storage& storage = BlockStorage();
  TaskStorage& task = storage.task;
  const Team team{seat, storage.team};
  const Weigher weigher{max, task.plan.draw_scale, task.plan.probabilities};
  if (task.wanted.kept) {
    WriteKeptSet(storage.segments, team, task.reader(), kept, weigher, task.results,
                 task.wanted.max_kept);
  }
  if (task.wanted.probs) WriteProbs(team, task.reader(), kept, weigher, task.results.probs);
  if (task.wanted.logprobs()) {
    PublishTokens(team, task, kept);
    if (task.wanted.logprob_kind != LogprobKind::kDrawn && task.slice.has(Slice::kCeiling)) {
      SetCeiling(task.slice, kInfinity);
      max = FromKey(team.Reduce(Peak{ToKey(storage.top.maxima[ThreadId()])}).key);
    }
    if (task.wanted.logprob_kind == LogprobKind::kRaw && task.slice.has(Slice::kControls)) {
      max = SwitchToRaw(storage.top, team, task.slice, task.adjustments).max;
    }
    WriteLogprobs({storage.head(), storage.segments}, team, task, max, kept,
                  [&](float floor, int k) { return KthLargest(seat, max, floor, k); });
  }
  if (task.wanted.tidy && task.wanted.top_n > 1) return TidyAndLeave(seat);
  team.Leave();
}

// By the definition, for any number of samples and any report.
TD_DEVICE_APART void RaceExactlyAndLeave(const Seat seat, float max, const Cutoff cutoff) {
  Storage& storage = BlockStorage();
  const TaskStorage& task = storage.task;
  const Team team{seat, storage.team};
  Kept kept{cutoff.value};
#pragma unroll 1
  for (int sample = task.num_samples() - 1; sample >= 0; --sample) {
    const auto race_of = [&] { return task.RaceOf(sample); };
    const Winner winner = cutoff.listed > 0
                              ? team.block().Reduce(RaceList<Winner>(storage.list, cutoff.listed,
                                                                     cutoff.value, max, race_of()))
                              : team.Reduce(RaceSlice(storage.race, storage.found, team.block(),
                                                      task.reader(), cutoff.value, race_of));
    // Only a row that is rewritten under the kernel can have no runner.
    kept.first_token = ::max(winner.id, 0);
    if (team.Leads()) task.results.tokens.Set(sample, kept.first_token);
  }
  if (task.TokensOnly()) return team.Leave();
  if (task.wanted.kept || task.wanted.probs || task.wanted.logprob_kind == LogprobKind::kDrawn) {
    const Weights weights{{max, task.plan.draw_scale, task.plan.probabilities}};
    kept.total = SumRow<kCold>(team, task.reader(), {cutoff.value, max}, weights).first;
  }
  ReportAndLeave(team, max, kept);
}

TD_DEVICE void RaceAndLeave(Storage& storage, const Team& team, float max, const Cutoff& cutoff) {
  const TaskStorage& task = storage.task;
  if (cutoff.listed == 0) {
    team.Sync();  // no peer still reads the storage that the race takes over
  } else if (task.TokensOnly()) {
    const Race race = task.RaceOf(0);
    const Leaders leaders = team.block().Reduce(
        RaceList<Leaders>(storage.list, cutoff.listed, cutoff.value, max, race));
    if (leaders.Decide(race)) {
      return team.Leave([&] {
        if (team.Leads()) task.results.tokens.Set(0, leaders.id);
      });
    }
  }
  RaceExactlyAndLeave(team, max, cutoff);
}

TD_DEVICE void DrawAndLeave(Storage& storage, const Team& team, float max, const Cutoff& cutoff) {
  if (storage.task.plan.race) return RaceAndLeave(storage, team, max, cutoff);
  const Kept kept = DrawCumulative({storage.bins, storage.list, storage.segments}, team,
                                   storage.task, max, cutoff);
  if (storage.task.TokensOnly()) return team.Leave();
  ReportAndLeave(team, max, kept);
}

// For a row whose head did not decide, or whose k is too large to try.
TD_DEVICE_APART void SearchAndLeave(const Seat seat, float max) {
  Storage& storage = BlockStorage();
  const Team team{seat, storage.team};
  const Reader reader = storage.task.reader();
  Filters filters{storage.task.plan, max};
  Cutoff cutoff{};
  bool decided = false;
  if (filters.top_k > 0) {
    filters.by_top_k = KthLargest(seat, max, filters.Floor(), filters.top_k);
    filters.top_k = 0;
    team.Sync();  // no peer still reads what the search found
    const Attempt attempt = TryHead(storage.head(), team, reader, filters);
    decided = Conclude(storage.head(), team.block(), attempt, filters, cutoff);
  }
  if (!decided) {
    cutoff = {fmaxf(filters.Floor(), CutAtWeight(seat, filters.plan.top_p_fraction,
                                                 filters.CountedFrom(), filters.weigher()))};
  }
  DrawAndLeave(storage, team, max, cutoff);
}

// The searches count from the top of the row, so they first hide what lies above the band.
struct BandSearches {
  Seat seat;
  float max;

  TD_DEVICE void Prepare(const Band& band) const {
    if (band.high < max) SetCeiling(BlockStorage().task.slice, band.high);
    Team{seat, BlockStorage().team}.Sync();  // no peer still reads what the search overwrites
  }
  TD_DEVICE float ByCount(const Band& band, int64_t k) const {
    Prepare(band);
    return KthLargest(seat, band.high, band.low, k);
  }
  TD_DEVICE float ByWeight(const Band& band, const Weigher& weigher, uint64_t fraction) const {
    Prepare(band);
    return CutAtWeight(seat, fraction, band.low, weigher);
  }
  TD_DEVICE float ByRadius(const RadiusQuestion& question) const {
    Prepare(question.band);
    return RadiusOf(seat, question);
  }
};

TD_DEVICE_APART void ChainAndLeave(const Seat seat, float max) {
  Storage& storage = BlockStorage();
  TaskStorage& task = storage.task;
  const Team team{seat, storage.team};
  Survivors survivors(storage.head(), team, task.reader(), task.plan, max, BandSearches{seat, max});
  const Band band = Chain(survivors, task.params, task.plan, max).Run();
  if (band.high < max) SetCeiling(task.slice, band.high);
  __syncthreads();  // the chain's last reduction has been read before the draw reuses its cells
  DrawAndLeave(storage, team, band.high, {band.low, survivors.Listed(band)});
}

TD_DEVICE void TakeMaximumAndLeave(const TaskStorage& task, const Team& team, const RowTop& top) {
  if (task.TokensOnly()) {
    return team.Leave([&] {
      if (team.rank == 0 && WarpId() == 0)
        task.results.tokens.Set(0, FirstMaximum(task.reader(), top));
    });
  }
  const int32_t token = FirstMaximum(task.reader(), top);
  FillTokens(team, task.results.tokens, token);
  ReportAndLeave(team, top.max, {top.max, kTopWeight, token, token});
}

// For the first block, when a short head's race is close.
TD_DEVICE_APART bool RaceShortHeadExactly(ShortHeadStorage& head, float max, int count,
                                          const Cuts cuts) {
  Storage& storage = BlockStorage();
  return ShortHead(head, {{0, 1}, storage.team}, storage.task, max, count).RaceExactly(cuts);
}

// A longer one is cut sooner by selection.
TD_DEVICE bool IsShortHead(const Attempt& attempt, const Filters& filters) {
  return attempt.head.count > 0 && attempt.head.count <= kShortHead / 2 &&
         Settles(attempt, filters);
}

TD_DEVICE void FinishShortHeadAndLeave(Storage& storage, const Team& team, const Attempt& attempt,
                                       const Filters& filters) {
  team.Leave([&] {
    if (team.rank != 0) return;
    const int count = attempt.head.count;
    if (ThreadId() < count)
      storage.short_head.Put(ThreadId(), storage.listed[ThreadId()], filters.weigher());
    storage.short_head.Pad(count);
    __syncthreads();  // the head is complete before its tokens are compared
    const ShortHead head(storage.short_head, team, storage.task, filters.max, count);
    head.Compare();
    const Cuts cuts = head.Cut({attempt.weighed, attempt.head.total});
    if (!head.Draw(cuts)) RaceShortHeadExactly(storage.short_head, filters.max, count, cuts);
  });
}

TD_DEVICE void SampleRow(Storage& storage, const Team& team, const RowTop& top) {
  const TaskStorage& task = storage.task;
  const Plan& plan = task.plan;
  const Reason reason =
      task.refusal != Reason::kNone ? task.refusal : CheckMax(top.max, plan.probabilities);
  if (team.Leads()) task.results.reasons.Set(0, static_cast<int32_t>(reason));
  if (reason != Reason::kNone) {
    FillTokens(team, task.results.tokens, -1);
    if (!kLean) WriteOneHot(team, task.results.probs, -1);
    if (!task.TokensOnly() && task.wanted.tidy) return TidyAndLeave(team);
    return team.Leave();
  }
  if (plan.greedy) return TakeMaximumAndLeave(task, team, top);

  if (!kLean && plan.chained && top.max < kInfinity) return ChainAndLeave(team, top.max);

  Cutoff cutoff{LeastPossible(top.max)};
  if (top.max < kInfinity && (plan.top_k > 0 || plan.top_p || plan.min_p)) {
    if (plan.top_k > kMaxHeadGroups) return SearchAndLeave(team, top.max);
    const Filters filters{plan, top.max};
    const Attempt attempt = TryHead(storage.head(), team, task.reader(), filters);
    if (task.TokensOnly() && IsShortHead(attempt, filters))
      return FinishShortHeadAndLeave(storage, team, attempt, filters);
    if (!Conclude(storage.head(), team.block(), attempt, filters, cutoff)) {
      return SearchAndLeave(team, top.max);
    }
  }
  DrawAndLeave(storage, team, top.max, cutoff);
}

// What the general way's phases expect of the storage, before a __syncthreads.
TD_DEVICE void Clear(Storage& storage) {
  storage.bins.ClearOwnBin();
  if (ThreadId() == 0) storage.found.collected = 0;
}

// After the quick way has drawn a token under controls. Raw log-probabilities need nothing else
// from it.
TD_DEVICE void ReportRawAndLeave(const Seat& seat) {
  __syncthreads();  // nobody still reads what the report overwrites
  Clear(BlockStorage());
  ReportAndLeave(seat, 0, {});
}

// The general way. If it comes `again`, after the quick way, the block may have been left alone.
TD_DEVICE_APART void SampleAndLeave(const Seat seat, bool again) {
  Storage& storage = BlockStorage();
  const Team team{seat, storage.team};
  if (again) {
    __syncthreads();  // nobody still reads what this way overwrites
    if (ThreadId() == 0) {
      storage.task.slice.Share(seat);
      storage.task.owes_raw_report = false;
    }
    __syncthreads();  // the slice is written before it is read
  }
  Clear(storage);
  const Slice slice = storage.task.slice;
  if (slice.has(Slice::kControls)) storage.task.adjustments.PrefetchFor(slice);
  __syncwarp();  // a warp's lanes start the scan together, which keeps their loads coalesced
  const RowTop top = FindTop(storage.top, team, {slice, storage.task.adjustments},
                             [&] { CompleteTask(storage.task, team); });
  SampleRow(storage, team, top);
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_GENERAL_CUH_
