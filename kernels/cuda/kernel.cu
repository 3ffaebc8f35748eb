// The one kernel. A team of blocks takes an output through the contract's steps.

#include "kernels/cuda/kept.cuh"
#include "kernels/cuda/logprobs.cuh"
#include "kernels/cuda/setup.cuh"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {
namespace {

TD_DEVICE void SampleRow(const Team& team, const RowTop& top) {
  const Reader& reader = *shared_reader;
  const Results& results = *shared.results;
  const bool probabilities = reader.has(Reader::kProbabilities);
  const Reason reason =
      shared.refusal != Reason::kNone ? shared.refusal : CheckMax(top.max, probabilities);
  if (team.Leads() && results.reason) *results.reason = reason;
  if (reason != Reason::kNone) {
    FillTokens(team, -1);
    if (results.probs) WriteOneHot(team, reader.vocab(), -1);
    return;
  }

  Kept kept{top.max, kTopWeight};
  if (shared.plan.greedy) {
    kept.first_token = kept.only_id = FirstMaximum(reader, top);
    FillTokens(team, kept.only_id);
  } else {
    kept = Draw(team, reader, top, FindCutoff(team, reader, top));
  }

  const Weigher weigher{top.max, shared.plan.draw_scale, probabilities};
  if (results.WantsKeptSet()) WriteKeptSet(team, reader, kept, weigher);
  if (results.probs) WriteProbs(team, reader, kept, weigher);
  if (results.logprob_kind != LogprobKind::kNone) WriteLogprobs(team, top, kept);
}

__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    Sample(const Work work, const Teams teams) {
  const auto block = static_cast<int>(blockIdx.x);
  const int rank = block & (teams.size - 1);
  const int output = block >> (__ffs(teams.size) - 1);
  auto* mirrors = reinterpret_cast<Mirror*>(teams.mirrors);
  const Team team{rank, teams.size, mirrors ? mirrors + block - rank : nullptr};
  team.Join();
  const Source source = SourceOf(work, output);
  const Reader reader(source.row, source.controls, team);
  SetUp(work, output, source, reader);
  SampleRow(team, FindTop(team, reader));
  team.Leave();
}

}  // namespace

const void* SampleKernel() { return reinterpret_cast<const void*>(Sample); }
size_t MirrorBytes() { return sizeof(Mirror); }

}  // namespace tokendraw::cuda
