// The sums of kernels/contract/sums.h over a band, in a list or in the whole row.
#ifndef KERNELS_CUDA_PHASES_SUMS_CUH_
#define KERNELS_CUDA_PHASES_SUMS_CUH_

#include "kernels/contract/sums.h"
#include "kernels/cuda/row/candidates.cuh"

namespace tokendraw::cuda {

struct ReducibleSums : Sums {
  TD_DEVICE ReducibleSums OverWarp() const {
    return {{WarpSum(first), WarpSum(second), WarpSum(third), WarpSum(count),
             FromKey(WarpMin(ToKey(least))), FromKey(WarpMax(ToKey(greatest)))}};
  }
};

// Every warp gets the same answer by itself, so a short list needs no barrier.
template <typename Summand>
TD_DEVICE Sums SumList(Block& block, const CandidateList& list, int count, const Band& band,
                       Summand add) {
  const bool alone = count <= 128;
  ReducibleSums sums;
#pragma unroll 1
  for (int i = alone ? LaneId() : ThreadId(); i < count; i += alone ? 32 : kThreads) {
    if (band.Holds(list.tokens[i].value)) add(sums, list.tokens[i].value);
  }
  return alone ? sums.OverWarp() : block.Reduce(sums);
}

template <bool kIsHot, typename Summand>
TD_DEVICE Sums SumRow(const Team& team, const Reader& reader, const Band& band, Summand add) {
  ReducibleSums sums;
  reader.ForEachOwn<kIsHot>([&](int, int, const Octet& octet) {
    if (octet.Max() < band.low) return;
    // Told again, where it is a constant of the loop.
    if constexpr (requires { add.weigher; }) add.weigher.probabilities = octet.probabilities;
    if constexpr (requires { add.probabilities; }) add.probabilities = octet.probabilities;
#pragma unroll
    for (const float value : octet.values) {
      if (band.Holds(value)) add(sums, value);
    }
  });
  return team.Reduce(sums);
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_SUMS_CUH_
