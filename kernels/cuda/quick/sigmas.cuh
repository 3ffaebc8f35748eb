// The quick way for n-sigma before a small top-k, on a row without controls.
//
// N-sigma only raises the head's bound. The scan gives two bounds on its cutoff. If no token of the
// head lies between them, the head holds just what the exact cutoff would leave of it, and the
// other filters run as if n-sigma were off.
#ifndef KERNELS_CUDA_QUICK_SIGMAS_CUH_
#define KERNELS_CUDA_QUICK_SIGMAS_CUH_

#include "kernels/cuda/quick/quick.cuh"
#include "kernels/cuda/quick/rough_spread.cuh"

namespace tokendraw::cuda {

template <typename Row, typename Apart>
TD_DEVICE void SampleWithinSigmas(QuickStorage& storage, const Team& team, TaskStorage& task) {
  const Row row(task.reader(), team);
  const auto ahead = row.Start();
  IndexState own{row.OwnEdge(team)};
  RoughSpread spread(row.reader().ValueAt(0));
  const Index<Row> index{storage.index, own, row};
  index.Build(ahead, team, spread);
  team.block().Contribute(spread.moments());
  const GroupMaxima groups = index.Complete(team, Nothing());
  const float max = groups.Max();
  const SigmaBounds bounds =
      team.Exchange<false>([&] { return team.block().Contributed<Moments>(); },
                           [&](const Moments& each) {
                             return spread.Bounds(each.OverWarp(), max, task.params.top_n_sigma);
                           });
  if (!bounds.valid | !(fabsf(max) < 0x1p64F)) return Apart::StartAgain(team);

  const float by_top_k =
      BoundOfGroups(storage.posts, team, groups, static_cast<int>(task.params.top_k));
  const PostedHead head =
      PostHead(storage.posts, team, task, index, fmaxf(by_top_k, bounds.possible), false);
  if (team.rank == 0 ? !TakePosted(storage, team, task, head, max) : !head.serves)
    return Apart::StartAgain(team);
  if (team.rank != 0) return;

  const float value = storage.short_head.entries[min(ThreadId(), head.posted - 1)].token.value;
  // The block's peers have left by now.
  if (__syncthreads_or(value < bounds.sure)) return Apart::StartAgain({0, 1});
  const ShortHead short_head(storage.short_head, team, task, max, head.posted);
  short_head.Compare();
  CutAndDraw<Apart>(short_head, {}, max, head.posted);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_QUICK_SIGMAS_CUH_
