// The one way back into the row. Collect reads the groups that reach a limit, and lists their
// tokens that do. ForEachToken then visits the list, or the row itself if the list overflowed, so
// every step is written once for a peaked row and a flat one.
#ifndef KERNELS_CUDA_STEPS_COLLECT_CUH_
#define KERNELS_CUDA_STEPS_COLLECT_CUH_

#include "kernels/cuda/steps/repair.cuh"

namespace tokendraw::cuda {
namespace {

// If `scale` is not 0, Collect also sums the rough weights of the tokens that it reads and leaves.
struct Leftovers {
  float max;
  float scale;
};

template <typename Word>
TD_DEVICE float ListQueuedAs(const Leftovers& leftovers) {
  using Values = Strand<Word>;
  List& list = Block().list;
  const Row row = Block().task.row;
  const int queued = list.queued;
  const bool raises = IsEdited() && Block().table.raises;
  float weight = 0;
  int place = 0;
  int unlisted = 0;
#pragma unroll 1
  for (int i = Thread() / Values::kLanes; i < queued; i += kThreads / Values::kLanes) {
    const int first = QueuedGroups()[i] * kGroup + Thread() % Values::kLanes * Values::kSize;
    Values values(row, first);
    const uint32_t allowed = Values::Part(AllowedWord(first / 32), first);
    uint32_t hits = values.Reaching(QueuedLimits()[i]);
    if (raises) {
      const uint32_t in_row = __funnelshift_lc(~0U, 0, max(row.vocab - first, 0));
      hits |= Values::Part(EditedWord(first / 32), first) & in_row;
    }
    hits &= allowed;
    if (leftovers.scale != 0) {
      values.Keep(allowed & ~hits);
      weight += RoughSum(values, leftovers.max, leftovers.scale);
    }
    if (hits == 0) continue;
    if (place >= kListSize) {
      unlisted += __popc(hits);
      continue;
    }
    place = atomicAdd(&list.found, __popc(hits));
#pragma unroll 1
    for (; hits != 0 && place < kListSize; hits &= hits - 1)
      list.ids[place++] = first + __ffs(hits) - 1;
  }
  if (unlisted > 0) atomicAdd(&list.found, unlisted);
  return weight;
}

// Returns this thread's share of the leftovers' weight.
TD_APART float ListQueued(float from, Leftovers leftovers) {
  List& list = Block().list;
  if (Thread() == 0) list.found = 0;
  __syncthreads();
  const float weight = WithWord(Block().task.row.dtype,
                                [&](auto word) { return ListQueuedAs<decltype(word)>(leftovers); });
  __syncthreads();
  const int size = list.found;
  if (Thread() == 0) list.from = size <= kListSize ? from : NAN, list.size = size, list.queued = 0;
  ForEachOwn(size <= kListSize ? size : 0,
             [&](int i) { list.values[i] = AllowedValueAt(list.ids[i]); });
  __syncthreads();
  return weight;
}

// Lists the tokens that may reach limit(group). Without edits, those are just the ones that do.
// `from` is what to know the list by, as in List.
template <typename Limit>
TD_DEVICE float Collect(Limit limit, float from, const Leftovers& leftovers = {}) {
  ForEachOwnGroup([&](int group) {
    const float least = limit(group);
    if (!(Maxima()[group] >= least)) return;
    const int place = atomicAdd(&Block().list.queued, 1);
    QueuedGroups()[place] = group;
    QueuedLimits()[place] = least;
  });
  return ListQueued(from, leftovers);
}

TD_DEVICE bool IsListed(float low) { return low >= Block().list.from; }

// Returns false if there are too many tokens from `low` up.
TD_DEVICE bool ListFrom(float low) {
  if (!IsListed(low)) Collect([&](int) { return low; }, low);
  return IsListed(low);
}

// Calls visit(value, id) for every token that reaches limit(group), and for some that do not.
// Unrolling suits a small `visit`.
template <int kUnroll = GroupValues::kSize, typename Limit, typename Visit>
TD_DEVICE void ForEachToken(bool listed, Limit limit, Visit visit) {
  const List& list = Block().list;
  if (__builtin_expect(listed, true))
    return ForEachOwn(list.size, [&](int i) { visit(list.values[i], list.ids[i]); });
  const auto wanted = [&](int group) { return Maxima()[group] >= limit(group); };
  ForEachGroup(wanted, [&](int, const GroupValues& values) {
#pragma unroll kUnroll
    for (int i = 0; i < GroupValues::kSize; ++i) visit(values[i], values.id(i));
  });
}

// Calls visit(value, id) for the tokens in a band. ListFrom should have had its chance.
template <int kUnroll = GroupValues::kSize, typename Visit>
TD_DEVICE void ForEachIn(const Band& band, Visit visit) {
  ForEachToken<kUnroll>(
      IsListed(band.low), [&](int) { return band.low; },
      [&](float value, int id) {
        if (band.Holds(value)) visit(value, id);
      });
}

TD_DEVICE float NextAbove(float value) { return FromKey(ToKey(value) + 1); }

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STEPS_COLLECT_CUH_
