// The sampling kernel. A team of blocks takes one output through the contract's steps:
//
//   set up -> scan -> check -> list the head -> cut -> draw -> report
//
// This file owns the shared memory, hands each phase its part, and chooses the way. One kernel
// serves every mode, so that outputs with different parameters share a launch.
// docs/architecture.md explains the words.

#include "kernels/cuda/phases/kept.cuh"
#include "kernels/cuda/phases/logprobs.cuh"
#include "kernels/cuda/phases/search.cuh"
#include "kernels/cuda/phases/short_head.cuh"
#include "kernels/cuda/phases/survivors.cuh"

// For the long ways. Inlined, or called other than last, they make the common ways spill registers.
// That is also why each way ends by leaving the team instead of returning.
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
  team.Leave();
}

TD_DEVICE_APART void RaceAndLeave(const Seat seat, float max, const Cutoff cutoff) {
  Storage& storage = BlockStorage();
  const TaskStorage& task = storage.task;
  const Team team{seat, storage.team};
  const bool listed = cutoff.listed > 0;
  Kept kept{cutoff.value};
  if (!listed) team.Sync();  // no peer still reads the storage that the race takes over
#pragma unroll 1
  for (int sample = task.num_samples() - 1; sample >= 0; --sample) {
    const Race race(task.WordsFor(sample), task.params.temperature, task.plan.probabilities);
    Winner own;
    if (listed) {
      RunCandidates(storage.list.tokens, cutoff.listed, cutoff.value, max, race, own);
    } else {
      own = RaceSlice(storage.race, storage.found, team.block(), task.reader(), cutoff.value, race);
    }
    // Only a row that is rewritten under the kernel can have no runner.
    kept.first_token = ::max((listed ? team.block().Reduce(own) : team.Reduce(own)).id, 0);
    if (team.Leads()) task.results.tokens.Set(sample, kept.first_token);
  }
  if (task.tokens_only) return team.Leave();
  if (task.wanted.kept || task.wanted.probs || task.wanted.logprob_kind == LogprobKind::kDrawn) {
    const Surprises weights{{max, task.plan.draw_scale, task.plan.probabilities}};
    kept.total = SumRow<kCold>(team, task.reader(), {cutoff.value, max}, weights).first;
  }
  ReportAndLeave(team, max, kept);
}

// The whole of an output for which RacesAtOnce holds.
TD_DEVICE_APART void RaceAtOnceAndLeave(const Seat seat) {
  Storage& storage = BlockStorage();
  const TaskStorage& task = storage.task;
  const Team team{seat, storage.team};
  const bool probabilities = task.plan.probabilities;
  const Race race(task.first_words, task.params.temperature, probabilities);
  team.block().Contribute(
      RaceSlice(storage.race, storage.found, team.block(), task.reader(), kLowest, race));
  __syncthreads();  // every warp's best is written before the first warp reads them
  const Winner winner = team.ReduceContributed<Winner>();
  team.Leave([&] {
    if (!team.Leads()) return;
    const Reason reason =
        task.refusal != Reason::kNone ? task.refusal : CheckMax(winner.value, probabilities);
    task.results.reasons.Set(0, static_cast<int32_t>(reason));
    task.results.tokens.Set(0, reason == Reason::kNone ? winner.id : -1);
  });
}

TD_DEVICE void DrawAndLeave(Storage& storage, const Team& team, float max, const Cutoff& cutoff) {
  if (storage.task.plan.race) return RaceAndLeave(team, max, cutoff);
  const Kept kept = DrawCumulative({storage.bins, storage.list, storage.segments}, team,
                                   storage.task, max, cutoff);
  if (storage.task.tokens_only) return team.Leave();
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
  if (task.tokens_only) {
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
    WriteOneHot(team, task.results.probs, -1);
    return team.Leave();
  }
  if (plan.greedy) return TakeMaximumAndLeave(task, team, top);

  if (plan.chained && top.max < kInfinity) return ChainAndLeave(team, top.max);

  Cutoff cutoff{LeastPossible(top.max)};
  if (top.max < kInfinity && (plan.top_k > 0 || plan.top_p || plan.min_p)) {
    if (plan.top_k > kMaxHeadGroups) return SearchAndLeave(team, top.max);
    const Filters filters{plan, top.max};
    const Attempt attempt = TryHead(storage.head(), team, task.reader(), filters);
    if (task.tokens_only && IsShortHead(attempt, filters)) {
      return team.Leave([&] {
        if (team.rank != 0) return;
        FinishShortHead(storage.short_head, attempt, filters, task);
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
  team.Join([&] {
    storage.bins.ClearOwnBin();
    if (ThreadId() == 0) storage.found.collected = 0;
  });
  const Source source = SourceOf(work, index);
  Slice slice(source.row, team);
  TaskStorage& task = storage.task;
  const PendingParam pending = RequestTask(task, work, index, source);
  if (source.adjusted || source.may_race_at_once) PrefetchStart(slice);
  if (source.adjusted) SetUpAdjustments(task, work, index, pending, slice);
  const auto store = [&] { pending.Store(task); };
  const auto complete = [&] { CompleteTask(task, source, slice); };
  if (source.may_race_at_once) {
    store();
    __syncthreads();  // the parameters are stored before they are read
    if (RacesAtOnce(task.params, slice.vocab)) {
      complete();
      __syncthreads();  // the task is complete before the race reads it
      return RaceAtOnceAndLeave(team);
    }
  }
  __syncwarp();  // a warp's lanes start the scan together, which keeps their loads coalesced
  const RowTop top = FindTop(
      storage.top, team, {slice, task.adjustments},
      [&] {
        if (!source.may_race_at_once) store();
      },
      complete);
  SampleRow(storage, team, top);
}

}  // namespace

const void* SampleKernel(bool cooperative) {
  return reinterpret_cast<const void*>(cooperative ? Sample<true> : Sample<false>);
}

}  // namespace tokendraw::cuda
