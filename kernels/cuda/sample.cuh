// The sampling kernel. A team of blocks takes one output through the contract's steps:
//
//   set up -> scan -> check -> list the head -> cut -> draw -> report
//
// This file owns the shared memory, hands each phase its part, and chooses the way. One kernel
// serves every mode, so that outputs with different parameters share a launch.
// docs/architecture.md explains the words.
#ifndef KERNELS_CUDA_SAMPLE_CUH_
#define KERNELS_CUDA_SAMPLE_CUH_

#include "kernels/contract/tidy.h"
#include "kernels/cuda/phases/kept.cuh"
#include "kernels/cuda/phases/logprobs.cuh"
#include "kernels/cuda/phases/race_first.cuh"
#include "kernels/cuda/phases/search.cuh"
#include "kernels/cuda/phases/short_head.cuh"
#include "kernels/cuda/phases/survivors.cuh"

// For the long ways. Inlined, they make the common ways spill registers, and so does a call that
// returns. That is why each way ends by leaving the team. Do not make
// them [[noreturn]]: built so with nvcc 13.0, a warp reached a barrier in parts and trapped.
#define TD_DEVICE_APART __device__ __noinline__

namespace tokendraw::cuda {
namespace {

struct Storage {
  TeamStorage team;
  TaskStorage task;
  TopStorage top;
  SelectStorage bins;
  FoundStorage found;
  // Each phase's comments say why it never needs two of these at once.
  union {
    CandidateList list;
    ShortHeadStorage short_head;
    HistogramStorage histogram;
    SegmentStorage segments;
    RaceStorage race;
    TileStorage tiles;
  };

  TD_DEVICE HeadStorage head() { return {top, bins, found, list}; }
  TD_DEVICE SearchStorage search() { return {histogram, bins, found, list}; }
};
static_assert(sizeof(Storage) <= kMirrorBytes);

// Not passed as an argument: a function that is compiled apart would lose its address space.
TD_DEVICE Storage& BlockStorage() {
  __shared__ cub::Uninitialized<Storage> storage;
  return storage.Alias();
}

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

// For one warp.
TD_DEVICE_APART void RaceShortHeadExactly(int count, float cutoff) {
  const Storage& storage = BlockStorage();
  const Race race = storage.task.RaceOf(0);
  Winner own;
  for (int i = LaneId(); i < count; i += 32) {
    if (const auto [value, id] = storage.list.tokens[i]; value >= cutoff) own.Add(race, id, value);
  }
  // Only a row that is rewritten under the kernel can have no runner.
  const int32_t token = max(own.OverWarp().id, 0);
  if (LaneId() == 0) storage.task.results.tokens.Set(0, token);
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
    const Surprises weights{{max, task.plan.draw_scale, task.plan.probabilities}};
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

// Each round raises the cutoff, and is the last with a chance of at least top-p.
TD_DEVICE_APART void RaceFirstAndLeave(const Seat seat, const RowTop top) {
  constexpr int kRounds = 12;
  using enum RoughNucleus::Verdict;
  Storage& storage = BlockStorage();
  const TaskStorage& task = storage.task;
  const Team team{seat, storage.team};
  const auto race = [&] { return Race(task.first_words, task.params.temperature, false); };
  RoughNucleus nucleus(task.plan, top.max);
  float cutoff = task.plan.MinPCutoff(top.max);
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    const Leaders leaders =
        RaceTiles(storage.tiles, storage.found, team, task.reader(), top, cutoff, race());
    if (!leaders.Decide(race())) break;
    const auto verdict = task.plan.top_p
                             ? nucleus.Judge(storage.tiles, team, task.reader(), leaders.value)
                             : kInside;
    if (verdict == kUnsure) break;
    if (verdict == kInside) {
      if (team.Leads()) task.results.tokens.Set(0, leaders.id);
      return;
    }
    cutoff = FromKey(ToKey(leaders.value) + 1);
  }
  if (task.plan.top_p) return SearchAndLeave(seat, top.max);
  RaceExactlyAndLeave(seat, top.max, {cutoff});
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

  if (task.TokensOnly() && top.max < kInfinity && CanRaceFirst(plan, task.slice, team))
    return RaceFirstAndLeave(team, top);

  Cutoff cutoff{LeastPossible(top.max)};
  if (top.max < kInfinity && (plan.top_k > 0 || plan.top_p || plan.min_p)) {
    if (plan.top_k > kMaxHeadGroups) return SearchAndLeave(team, top.max);
    const Filters filters{plan, top.max};
    const Attempt attempt = TryHead(storage.head(), team, task.reader(), filters);
    if (task.TokensOnly() && IsShortHead(attempt, filters)) {
      return team.Leave([&] {
        if (team.rank != 0) return;
        FinishShortHead(storage.short_head, attempt, filters, task,
                        [](int count, float least) { RaceShortHeadExactly(count, least); });
      });
    }
    if (!Conclude(storage.head(), team.block(), attempt, filters, cutoff)) {
      return SearchAndLeave(team, top.max);
    }
  }
  DrawAndLeave(storage, team, top.max, cutoff);
}

template <bool kCooperative>
__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    Sample(const Teams teams, const __grid_constant__ Work work) {
  Storage& storage = BlockStorage();
  const auto block = static_cast<int>(blockIdx.x);
  const int rank = block & (teams.size - 1);
  std::byte* mirrors = kCooperative ? teams.mirrors + (block - rank) * kMirrorBytes : nullptr;
  const Team team{{rank, teams.size, mirrors}, storage.team};
  const int index = block >> team.halvings();
  const Source source = SourceOf(work, index);
  Slice slice(source.row, team);
  PrefetchForScan(slice);
  team.Open();
  storage.bins.ClearOwnBin();
  if (ThreadId() == 0) storage.found.collected = 0;
  TaskStorage& task = storage.task;
  const bool adjusted = !kLean && source.adjusted;
  RequestTask(task, work, index, source, slice);
  if (adjusted) {
    if (source.params_first) ReceiveParam(task);
    SetUpAdjustments(task, work, index, source.params_first);
    __syncthreads();  // the adjustments are written before they are read
    slice.steps = task.slice.steps;
    task.adjustments.PrefetchFor(slice);
  }
  __syncwarp();  // a warp's lanes start the scan together, which keeps their loads coalesced
  const auto note = [&](int octet, float max) { storage.tiles.Note(octet - slice.begin, max); };
  const auto scanned = [&] {
    if (!source.params_first) ReceiveParam(task);
    team.AwaitOpen();
  };
  const RowTop top = FindTop(storage.top, team, {slice, task.adjustments}, source.may_race_first,
                             note, scanned, [&] { CompleteTask(task); });
  SampleRow(storage, team, top);
}

}  // namespace

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_SAMPLE_CUH_
