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

TD_DEVICE_APART float KthLargest(const Seat seat, float max, float floor, int k) {
  Storage& storage = BlockStorage();
  return SearchByCount(storage.search(), {seat, storage.team}, storage.task.reader(), max, floor,
                       k);
}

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
    if (task.wanted.logprob_kind == LogprobKind::kRaw && task.slice.has(Slice::kControls)) {
      max = SwitchToRaw(storage.top, team, task.slice, task.adjustments).max;
    }
    WriteLogprobs({storage.head(), storage.segments}, team, task, max, kept,
                  [&](float floor, int k) { return KthLargest(seat, max, floor, k); });
  }
  team.Leave();
}

TD_DEVICE void DrawAndLeave(Storage& storage, const Team& team, float max, const Cutoff& cutoff) {
  const Kept kept =
      Draw({storage.bins, storage.list, storage.segments}, team, storage.task, max, cutoff);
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
    cutoff = {fmaxf(filters.Floor(), SearchByWeight(storage.search(), team, reader, filters.plan,
                                                    filters.CountedFrom(), filters.weigher()))};
  }
  DrawAndLeave(storage, team, max, cutoff);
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

  Cutoff cutoff{LeastPossible(top.max)};
  if (top.max < kInfinity && (plan.top_k > 0 || plan.top_p || plan.min_p)) {
    if (plan.top_k > kMaxHeadGroups) return SearchAndLeave(team, top.max);
    const Filters filters{plan, top.max};
    const Attempt attempt = TryHead(storage.head(), team, task.reader(), filters);
    if (task.tokens_only && IsShortHead(attempt, filters)) {
      return team.Leave([&] {
        if (team.rank != 0) return;
        FinishShortHead(storage.short_head, attempt, filters, task.first_random_bits,
                        task.results.tokens);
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
  SetUpScan(storage.task, work, index, source, slice);
  // A lone block's long scan hides this work; a team hides it behind its exchange.
  const auto set_up_task = [&] { SetUpTask(storage.task, work, index, source, slice); };
  if (team.size == 1) set_up_task();
  __syncwarp();  // a warp's lanes start the scan together, which keeps their loads coalesced
  SampleRow(storage, team,
            FindTop(storage.top, team, {slice, storage.task.adjustments}, set_up_task));
}

}  // namespace

const void* SampleKernel(bool cooperative) {
  return reinterpret_cast<const void*>(cooperative ? Sample<true> : Sample<false>);
}

}  // namespace tokendraw::cuda
