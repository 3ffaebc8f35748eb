// The scan alone, for a lean batch that the host knows to be greedy. It needs no parameters, and a
// block's part ends with one exchange.

#define TD_LEAN_KERNEL
#include "kernels/cuda/phases/top.cuh"
#include "kernels/cuda/row/strands.cuh"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {
namespace {

__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    Greedy(const Teams teams, const GreedyWork work) {
  __shared__ cub::Uninitialized<TeamStorage> storage;
  const auto block = static_cast<int>(blockIdx.x);
  const Team team{{block & (teams.size - 1), teams.size, nullptr}, storage.Alias()};
  const int output = block >> team.halvings();
  const Slice slice({work.logits.Address(output), work.logits.width, work.logits.dtype}, team);
  const Adjustments none{};
  const Reader reader{slice, none};
  AwaitEarlierKernels();
  // Strands come from the last, so of equal maxima the first stays.
  float max = -kInfinity;
  int octet = 0;
  const auto add = [&](int index, float value, bool first) {
    if (value > max || (first && value == max)) octet = index;
    max = MaxOrNan(max, value);
  };
  WithStrands<kHot>(reader, team, [&](const auto& row) {
    float edge = 0;
    row.template Stream<true>(
        [&](int, const auto& strand) {
          add(strand.octet + kCellStrands, strand.MaxOf(1), true);
          add(strand.octet, strand.MaxOf(0), true);
        },
        [&] {
          edge = row.OwnEdge();
          team.Open();
        });
    const int index = (EdgeId(slice) + slice.skew) / 8U;
    add(index, edge, index < octet);
  });
  team.block().Contribute(ThreadPeak{max, max, octet}.AsPeak());
  team.AwaitOpen();
  __syncthreads();  // every warp's part is written before the first warp reads them
  // Each block finds its own token, while its strands are in its cache.
  const auto of_block = [&] {
    const Peak peak = team.block().Contributed<Peak>();
    return Peak{peak.key, FirstMaximum(reader, {FromKey(peak.key), peak.octet})};
  };
  const Peak peak =
      team.Exchange<false>(of_block, [](const Peak& each) { return each.OverWarp(); });
  if (!team.Leads()) return;
  const Reason reason = CheckMax(FromKey(peak.key), false);
  work.reasons.Flat(output).Set(0, static_cast<int32_t>(reason));
  work.tokens.Flat(output).Set(0, reason == Reason::kNone ? peak.octet : -1);
}

}  // namespace

const void* GreedyKernel() { return reinterpret_cast<const void*>(Greedy); }

}  // namespace tokendraw::cuda
