// The scan alone, for a lean batch that the host knows to be greedy. It needs no parameters, and a
// block's part ends with posting its best token to the first.

#define TD_LEAN_KERNEL
#include "kernels/cuda/phases/top.cuh"
#include "kernels/cuda/row/strands.cuh"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {
namespace {

template <typename Packed>
TD_DEVICE Peak FindOwnPeak(const Strands<Packed>& row, const typename Strands<Packed>::Ahead& ahead,
                           float edge) {
  float max = -kInfinity;
  int octet = 0;
  const auto add = [&](int index, float value, bool wins_ties) {
    if ((value > max) | (wins_ties & (value == max))) octet = index;
    max = MaxOrNan(max, value);
  };
  row.template Stream<Strands<Packed>::kNarrow ? 2 : 0>(ahead, [&](int, const auto& strand) {
    add(strand.octet + kCellStrands, StoredMax<Packed>(strand.stored[1]), true);
    add(strand.octet, StoredMax<Packed>(strand.stored[0]), true);
  });
  const Slice& slice = row.reader().slice;
  const int edge_octet = (EdgeId(slice) + slice.skew) / 8U;
  add(edge_octet, edge, edge_octet < octet);
  return ThreadPeak{max, max, octet}.AsPeak();
}

template <typename Packed>
__global__ void __launch_bounds__(kThreads, 1024 / kThreads)
    Greedy(const Teams teams, const GreedyWork work) {
  __shared__ cub::Uninitialized<TeamStorage> storage;
  __shared__ uint64_t posts[kMaxTeamSize];
  __shared__ cub::Uninitialized<View> results[2];
  const auto block = static_cast<int>(blockIdx.x);
  const Team team{{block & (teams.size - 1), teams.size}, storage.Alias()};
  const int output = block >> team.halvings();
  const Slice slice({work.logits.Address(output), work.logits.width, kDtypeOf<Packed>}, team);
  const Adjustments none{};
  const Strands<Packed> row({slice, none}, team);
  AwaitEarlierKernels();
  const auto ahead = row.Start();
  const float edge = row.OwnEdge(team);
  team.Open();
  // While the row is on its way.
  if (ThreadId() == kThreads - 1) {
    results[0].Alias() = work.tokens.Flat(output);
    results[1].Alias() = work.reasons.Flat(output);
  }
  team.block().Contribute(FindOwnPeak(row, ahead, edge));
  __syncthreads();  // every warp's part is written before the first warp reads them
  if (team.warp != 0) return;
  // Each block finds its own token, while its strands are in its cache.
  Peak peak = team.block().Contributed<Peak>();
  peak.octet = FirstMaximum(row.reader(), {FromKey(peak.key), peak.octet});
  if (team.size > 1) {
    team.AwaitOpen();
    if (LaneId() == 0) team.Post(&posts[team.rank], std::bit_cast<uint64_t>(peak));
    if (team.rank != 0) return;
    peak =
        std::bit_cast<Peak>(team.Posted(posts, team.size)[LaneId() & (team.size - 1)]).OverWarp();
  }
  const Reason reason = CheckMax(FromKey(peak.key), false);
  if (LaneId() != 0) return;
  results[0].Alias().Set(0, reason == Reason::kNone ? peak.octet : -1);
  results[1].Alias().Set(0, static_cast<int32_t>(reason));
}

}  // namespace

const void* GreedyKernel(Dtype dtype) {
  return reinterpret_cast<const void*>(dtype == Dtype::kBf16  ? Greedy<__nv_bfloat162>
                                       : dtype == Dtype::kF16 ? Greedy<__half2>
                                                              : Greedy<float>);
}

}  // namespace tokendraw::cuda
