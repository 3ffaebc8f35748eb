// The kernel. A team of blocks takes an output through the contract's steps.

#include "kernels/cuda/kept.cuh"
#include "kernels/cuda/logprobs.cuh"
#include "kernels/cuda/setup.cuh"
#include "kernels/cuda/short_head.cuh"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {
namespace {

TD_DEVICE_APART void ReportAndLeave(const Team team, const RowTop top, const Kept kept) {
  const Results& results = *shared.results;
  const Weigher weigher{top.max, shared.plan.draw_scale, shared.plan.probabilities};
  if (results.WantsKeptSet()) WriteKeptSet(team, *shared_reader, kept, weigher);
  if (results.probs) WriteProbs(team, *shared_reader, kept, weigher);
  if (results.logprob_kind != LogprobKind::kNone) WriteLogprobs(team, top, kept);
  team.Leave();
}

TD_DEVICE void DrawAndLeave(const Team& team, const RowTop& top, const Cutoff& cutoff) {
  const Kept kept = Draw(team, *shared_reader, top.max, cutoff);
  if (shared.tokens_only) return team.Leave();
  ReportAndLeave(team, top, kept);
}

TD_DEVICE_APART void SearchAndLeave(const Team team, const RowTop top) {
  DrawAndLeave(team, top, SearchCutoff(team, top.max));
}

TD_DEVICE void TakeMaximumAndLeave(const Team& team, const RowTop& top) {
  if (shared.tokens_only) {
    return team.Leave([&] {
      if (team.rank != 0 || WarpId() != 0) return;
      *shared.results->tokens = FirstMaximum(*shared_reader, top);
    });
  }
  const int32_t token = FirstMaximum(*shared_reader, top);
  FillTokens(team, token);
  ReportAndLeave(team, top, {top.max, kTopWeight, token, token});
}

TD_DEVICE void SampleRow(const Team& team, const RowTop& top) {
  const Plan& plan = shared.plan;
  const Reason reason =
      shared.refusal != Reason::kNone ? shared.refusal : CheckMax(top.max, plan.probabilities);
  if (team.Leads() && shared.results->reason) *shared.results->reason = reason;
  if (reason != Reason::kNone) {
    FillTokens(team, -1);
    if (shared.results->probs) WriteOneHot(team, shared_reader->vocab(), -1);
    return team.Leave();
  }
  if (plan.greedy) return TakeMaximumAndLeave(team, top);

  Cutoff cutoff{LeastPossible(top.max)};
  if (top.max < kInfinity && (plan.top_k > 0 || plan.top_p || plan.min_p)) {
    if (plan.top_k > kMaxHeadGroups) return SearchAndLeave(team, top);
    const Filters filters = InitialFilters(top.max);
    const Attempt attempt = TryHead(team, *shared_reader, FilterWeigher(top.max), filters);
    if (IsShortHead(attempt, filters))
      return FinishShortHeadAndLeave(team, top.max, attempt, filters);
    if (!Conclude(attempt, filters, top.max, cutoff)) return SearchAndLeave(team, top);
  }
  DrawAndLeave(team, top, cutoff);
}

template <bool kCooperative>
__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    Sample(const Teams teams, const Work work) {
  const auto block = static_cast<int>(blockIdx.x);
  const int rank = block & (teams.size - 1);
  const Team team{rank, teams.size,
                  kCooperative ? reinterpret_cast<Mirror*>(teams.mirrors) + block - rank : nullptr};
  const int output = block >> team.halvings();
  team.Join([] {
    ClearOwnBin();
    if (ThreadId() == 0) shared.found_count = 0;
  });
  const Source source = SourceOf(work, output);
  const Reader reader(source.row, source.controls, team);
  SetUpScan(work, output, source, reader);
  // A lone block's long scan hides this work; a team hides it behind its exchange.
  const auto set_up_task = [&] { SetUpTask(work, output, source, reader); };
  if (team.size == 1) set_up_task();
  __syncwarp();
  SampleRow(team, FindTop(team, reader, set_up_task));
}

}  // namespace

const void* SampleKernel(bool cooperative) {
  return reinterpret_cast<const void*>(cooperative ? Sample<true> : Sample<false>);
}

size_t MirrorBytes() { return sizeof(Mirror); }

}  // namespace tokendraw::cuda
