// The scan alone, for plain logits that the host knows to be greedy. It needs no parameters and no
// index: each warp sends its best token to the team's first block.

#include "kernels/contract/plan.h"
#include "kernels/cuda/steps/strand.cuh"
#include "kernels/cuda/team/block.cuh"
#include "kernels/cuda/team/team.cuh"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {
namespace {

// The greatest is the best: a NaN, then the greater value, then the lower id.
TD_DEVICE int64_t Ranked(Key key, int32_t id) { return int64_t{key} << 32 | (kMaxVocab - id); }

TD_DEVICE int64_t BestOfWarp(int64_t own) {
  const auto key = static_cast<Key>(own >> 32);
  const Key best = WarpMax(key);
  return int64_t{best} << 32 | WarpMax(key == best ? static_cast<int32_t>(own) : 0);
}

template <typename Word>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor) Greedy(const GreedyWork work) {
  using Values = Strand<Word>;
  __shared__ int64_t bests[kMaxTeamSize * kWarps];
  __shared__ uint4 tokens, reasons;  // Views
  const Team<false> team(work.team_size);
  const Row row{work.logits.Address(team.number()), work.logits.width};
  team.Open();
  // Now, because at the end nothing would hide the wait for the arguments.
  if (Thread() == kThreads - 1) {
    tokens = std::bit_cast<uint4>(work.tokens.Flat(team.number()));
    reasons = std::bit_cast<uint4>(work.reasons.Flat(team.number()));
  }
  AwaitEarlierKernels();
  int64_t best = INT64_MIN;
  const int warp = Warp() * team.size() + team.rank();
#pragma unroll 1
  for (int group = (32 * warp + Lane()) / Values::kLanes; group * kGroup < row.vocab;
       group += kThreads / Values::kLanes * team.size()) {
    const Values values(row, group);
    const float top = values.Max();
    const int id = group * kGroup + values.FirstMember(values.Reaching(top));
    best = max(best, Ranked(top == top ? ToKey(top) : INT32_MAX, id));
  }
  best = BestOfWarp(best);
  team.AwaitOpen();
  if (Lane() < 2)
    team.Send(reinterpret_cast<float*>(&bests[warp]) + Lane(),
              std::bit_cast<float>(static_cast<int32_t>(best >> 32 * Lane())));
  if (!team.HandOver(team.size() * kWarps * sizeof(best)) || Warp() != 0) return;

  for (int i = Lane(); i < team.size() * kWarps; i += 32) best = max(best, bests[i]);
  best = BestOfWarp(best);
  if (Lane() != 0) return;
  const Reason reason = CheckMax(FromKey(static_cast<Key>(best >> 32)), false);
  std::bit_cast<View>(tokens).Set(
      0, reason == Reason::kNone ? kMaxVocab - static_cast<int32_t>(best) : -1);
  std::bit_cast<View>(reasons).Set(0, static_cast<int32_t>(reason));
}

}  // namespace

const void* GreedyKernel(Dtype dtype) {
  return reinterpret_cast<const void*>(dtype == Dtype::kBf16  ? Greedy<__nv_bfloat162>
                                       : dtype == Dtype::kF16 ? Greedy<__half2>
                                                              : Greedy<float>);
}

}  // namespace tokendraw::cuda
