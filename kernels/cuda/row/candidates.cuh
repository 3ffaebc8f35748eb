// Candidates: a few tokens that a pass picks out of the row, so that later steps can work on a
// short list. Each block collects those of its own slice; then every block gathers the whole
// team's, so that all can go on alike without another exchange.
#ifndef KERNELS_CUDA_ROW_CANDIDATES_CUH_
#define KERNELS_CUDA_ROW_CANDIDATES_CUH_

#include "kernels/cuda/collectives/select.cuh"
#include "kernels/cuda/row/reader.cuh"

namespace tokendraw::cuda {

inline constexpr int kListCapacity = 1920;
static_assert(kListCapacity <= kMaxSelectItems);

struct alignas(8) Candidate {
  float value;
  int32_t id;
};

// The whole team's, in no order.
struct alignas(16) CandidateList {
  Candidate tokens[kListCapacity];
};

// One block's. The kernel sets `collected` to 0 once, and Expose does so again.
struct FoundStorage {
  struct alignas(16) Summary {
    uint64_t total;  // the slice's weight, if the pass took it
    int32_t count;   // past kListCapacity, the list is void
  };

  Summary summary;
  Candidate tokens[kListCapacity];
  int collected;
  int gathered;

  // Follows the collectors and a __syncthreads, and precedes an exchange.
  TD_DEVICE void Expose(const Team& team, uint64_t total) {
    if (ThreadId() == 0) {
      team.Expose(&summary, Summary{total, collected});
      collected = gathered = 0;
    }
    team.ExposeAll(tokens, [&] { return min(summary.count, kListCapacity); });
  }

  // Follows that exchange. Returns the team's count, and fills the list if that fits. Each block's
  // total is contributed as a Sum.
  TD_DEVICE int Gather(const Team& team, CandidateList& list) {
    static_assert(kMaxTeamSize <= kWarps, "the warps divide evenly among the blocks");
    const int peer = WarpId() & (team.size - 1);
    const Candidate* from = team.At(peer, tokens);
    int first = 32 * (WarpId() >> team.halvings());
    // Loaded before the count is known, to spare a round trip.
    Candidate candidate = from[first + LaneId()];
    const Summary found = *team.At(peer, &summary);
    if (first == 0 && LaneId() == 0) {
      team.block().partials[peer].As<Sum>() = {found.total};
      if (found.count > kListCapacity) atomicAdd(&gathered, kListCapacity + 1);
    }
#pragma unroll 1
    while (first < found.count && found.count <= kListCapacity) {
      const int count = min(found.count - first, 32);
      const int slot = FromLane(LaneId() == 0 ? atomicAdd(&gathered, count) : 0, 0) + LaneId();
      if (LaneId() < count && slot < kListCapacity) list.tokens[slot] = candidate;
      first += kThreads >> team.halvings();
      if (first < found.count) candidate = from[first + LaneId()];
    }
    __syncthreads();  // the list and its count are complete before anyone reads them
    return gathered;
  }
};

// One thread's part in collecting. It stops once it has seen that the storage is full.
struct Collector {
  FoundStorage& found;
  bool full = false;

  // `wanted` has a bit for each of the octet's values. Few are set, so a loop beats unrolling.
  template <typename Visit>
  TD_DEVICE void Add(int first_id, const Octet& octet, uint32_t wanted, Visit visit) {
    if (wanted == 0) return;
    int slot = full ? kListCapacity : atomicAdd(&found.collected, __popc(wanted));
    full = slot > kListCapacity || full;
    for (; wanted != 0; wanted &= wanted - 1, ++slot) {
      const int index = __ffs(wanted) - 1;
      const float value = octet.At(index);
      if (slot < kListCapacity) found.tokens[slot] = {value, first_id + index};
      visit(value);
    }
  }

  TD_DEVICE void AddFrom(float bound, int first_id, const Octet& octet) {
    if (!full) Add(first_id, octet, octet.From(bound), [](float) {});
  }
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_ROW_CANDIDATES_CUH_
