// The sampling kernel. A team of blocks sets up one output's task, tries the quick way if that
// suits it, and otherwise takes the general way. One kernel serves every mode, so that outputs with
// different parameters share a launch. docs/architecture.md explains the words.
#ifndef KERNELS_CUDA_SAMPLE_CUH_
#define KERNELS_CUDA_SAMPLE_CUH_

#include "kernels/cuda/general.cuh"
#include "kernels/cuda/quick/sigmas.cuh"

namespace tokendraw::cuda {
namespace {

// The quick way's long ways out.
struct Apart {
  TD_DEVICE static void StartAgain(const Seat& seat) { SampleAndLeave(seat, true); }

  TD_DEVICE static void RaceHeadExactly(float max, int count, const Cuts& cuts) {
    // The block's peers have left by now.
    if (!RaceShortHeadExactly(BlockMemory().for_quick.quick.short_head, max, count, cuts))
      StartAgain({0, 1});
  }

  static TD_DEVICE_APART void FinishChain(float max, int count) {
    StorageForQuick& storage = BlockMemory().for_quick;
    const Team alone{{0, 1}, storage.team};
    ShortHeadStorage& head = storage.quick.short_head;
    const Cuts cuts{RunChainInHead(head, alone, storage.task, max, count)};
    if (!ShortHead(head, alone, storage.task, max, count).Draw(cuts))
      RaceShortHeadExactly(head, max, count, cuts);
  }

  template <typename Row>
  static TD_DEVICE_APART void WithinSigmas(const Seat seat) {
    StorageForQuick& storage = BlockMemory().for_quick;
    SampleWithinSigmas<Row, Apart>(storage.quick, {seat, storage.team}, storage.task);
  }

  // The instance that serves any row also settles near ties.
  template <typename Row>
  static TD_DEVICE_APART int32_t RunRounds(const Seat seat, RaceState state) {
    constexpr bool kThorough = std::is_same_v<Row, Strands<>>;
    StorageForQuick& storage = BlockMemory().for_quick;
    const Team team{seat, storage.team};
    const int32_t token = RaceFirst<Row, kThorough>(storage.quick.race, storage.quick.index, team,
                                                    storage.task, state)
                              .RunRounds();
    if constexpr (!kThorough) {
      if (token == kNearTie) return RunRounds<Strands<>>(seat, state);
    }
    return token;
  }

  template <typename Row>
  TD_DEVICE static void RaceInRounds(const Team& team, const RaceState& state) {
    EndRace<Apart>(team, BlockStorage().task, RunRounds<Row>(team, state));
  }
};

__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    Sample(const Teams teams, const __grid_constant__ Work work) {
  StorageForQuick& storage = BlockMemory().for_quick;
  TaskStorage& task = storage.task;
  const auto block = static_cast<int>(blockIdx.x);
  const int rank = block & (teams.size - 1);
  const Seat seat{rank, teams.size};
  PrefetchEarly(work, block >> seat.halvings(), seat);
  const Team team{seat, storage.team};
  team.Open(teams.mirrors + (block - rank) * kMirrorBytes);
  SetUp(task, work, block >> seat.halvings(), team);
  storage.quick.index.Clear(seat);
  team.AwaitOpen();
  __syncthreads();  // the task is written before it is read
  // The whole route is worked out while the row is on its way.
  const bool controlled = task.slice.has(Slice::kControls);
  const bool greedy = controlled & (task.params.temperature == 0) & Route::PaysForGreedy(seat);
  const bool hopeful = ((task.params.draw == Draw::kRace) | (task.params.top_k > 0) | greedy) &
                       (task.TokensOnly() | (controlled & task.owes_raw_report)) &
                       !task.slice.has(Slice::kProbabilities);
  if (!hopeful) return SampleAndLeave(seat, false);
  QuickStorage& quick = storage.quick;
  const Dtype dtype = task.slice.dtype;
  if constexpr (!kLean) {
    if (controlled) {
      if (dtype == Dtype::kBf16) {
        SampleQuickly<Strands<__nv_bfloat162, false>, Apart>(quick, team, task);
      } else {
        SampleQuickly<Strands<>, Apart>(quick, team, task);
      }
      if (task.owes_raw_report) ReportRawAndLeave(seat);
      return;
    }
  }
  if (dtype == Dtype::kBf16)
    return SampleQuickly<Strands<__nv_bfloat162>, Apart>(quick, team, task);
  if (dtype == Dtype::kF16) return SampleQuickly<Strands<__half2>, Apart>(quick, team, task);
  SampleQuickly<Strands<float>, Apart>(quick, team, task);
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_SAMPLE_CUH_
