// The scan alone, for a lean batch that the host knows to be greedy. It needs no parameters, and a
// block's part ends with one exchange.

#define TD_LEAN_KERNEL
#include "kernels/cuda/phases/top.cuh"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {
namespace {

__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    Greedy(const Teams teams, const GreedyWork work) {
  __shared__ cub::Uninitialized<TeamStorage> storage;
  const auto block = static_cast<int>(blockIdx.x);
  const Team team{{block & (teams.size - 1), teams.size, nullptr}, storage.Alias()};
  const int output = block >> team.halvings();
  team.Open();
  const Slice slice({work.logits.Address(output), work.logits.width, work.logits.dtype}, team);
  const Reader reader{slice, Adjustments{}};
  AwaitEarlierKernels();
  ThreadPeak own;
  Scan(reader, [&](int index, float max, auto) { own.Add(index, max); });
  team.block().Contribute(own.AsPeak());
  team.AwaitOpen();
  __syncthreads();  // every warp's part is written before the first warp reads them
  // Each block finds its own token, while its slice is in its cache.
  const auto of_block = [&] {
    const Peak peak = team.block().Contributed<Peak>();
    return Peak{peak.key, FirstMaximum(reader, {FromKey(peak.key), min(peak.octet, slice.end)})};
  };
  const Peak peak = team.Exchange(of_block, [](const Peak& each) { return each.OverWarp(); });
  if (!team.Leads()) return;
  const Reason reason = CheckMax(FromKey(peak.key), false);
  work.reasons.Flat(output).Set(0, static_cast<int32_t>(reason));
  work.tokens.Flat(output).Set(0, reason == Reason::kNone ? peak.octet : -1);
}

}  // namespace

const void* GreedyKernel() { return reinterpret_cast<const void*>(Greedy); }

}  // namespace tokendraw::cuda
