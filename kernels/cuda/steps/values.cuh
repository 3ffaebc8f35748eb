// The row as the filters see it: a token at a time, or a group for each warp.
#ifndef KERNELS_CUDA_STEPS_VALUES_CUH_
#define KERNELS_CUDA_STEPS_VALUES_CUH_

#include "kernels/cuda/steps/controls.cuh"
#include "kernels/cuda/steps/scan.cuh"

namespace tokendraw::cuda {
namespace {

// A bit for each of 32 tokens that no mask or list rules out.
TD_DEVICE uint32_t AllowedWord(int word) {
  const Shared& s = Block();
  if (kLean || !s.reading.masked) return ~0U;
  return MaskWord(s.task.mask, word) & ~(s.table.blocks ? BlockedBits()[word] : 0);
}

TD_DEVICE uint32_t LoadBits(const Row& row, int id) {
  return row.dtype == Dtype::kF32 ? LoadGlobal(static_cast<const uint32_t*>(row.data) + id)
                                  : LoadGlobal(static_cast<const uint16_t*>(row.data) + id);
}

TD_DEVICE float Widen(uint32_t bits, Dtype dtype) {
  if (dtype == Dtype::kF16) return __half2float(__ushort_as_half(bits));
  return std::bit_cast<float>(bits << (dtype == Dtype::kBf16 ? 16 : 0));
}

// For a token that is allowed.
TD_DEVICE float Adjust(float value, int id) {
  if (kLean) return value;
  if (IsProbabilities()) value = FromProbability(value);
  if (Block().reading.raw) return WithoutFaults(value, IsProbabilities());
  return IsEdited() ? Edited(value, id) : value;
}

TD_DEVICE float AllowedValueAt(int id) {
  const Row& row = Block().task.row;
  return Adjust(Widen(LoadBits(row, id), row.dtype), id);
}

TD_DEVICE float ValueAt(int id) {
  const uint32_t allowed = AllowedWord(id / 32);
  const float value = AllowedValueAt(id);
  return allowed >> id % 32 & 1 ? value : -kInfinity;
}

// A lane's four values of a group. Value i belongs to the id that has this lane's bit in word i.
class GroupValues {
 public:
  static constexpr int kSize = kGroupWords;
  static constexpr int kLanes = 32;

  // Only starts the loads. Finish waits for them.
  TD_DEVICE GroupValues(const Row& row, int group) : first_(group * kGroup + Lane()) {
    TD_UNROLL
    for (int i = 0; i < kSize; ++i) bits_[i] = LoadBits(row, min(id(i), row.vocab - 1));
  }

  TD_DEVICE GroupValues& Finish(const Row& row) {
    TD_UNROLL
    for (int i = 0; i < kSize; ++i)
      values_[i] = id(i) < row.vocab ? Widen(bits_[i], row.dtype) : -kInfinity;
    const Reading& reading = Block().reading;
    if (!kLean && (reading.raw || reading.masked || reading.edited || IsProbabilities())) {
      uint32_t allowed[kSize];
      TD_UNROLL
      for (int i = 0; i < kSize; ++i) allowed[i] = id(i) < row.vocab ? AllowedWord(id(i) / 32) : 0;
      TD_UNROLL
      for (int i = 0; i < kSize; ++i)
        values_[i] = allowed[i] >> Lane() & 1 ? Adjust(values_[i], id(i)) : -kInfinity;
    }
    return *this;
  }

  TD_DEVICE int id(int i) const { return first_ + 32 * i; }
  TD_DEVICE float operator[](int i) const {
    return i < 2 ? (i == 0 ? values_[0] : values_[1]) : (i == 2 ? values_[2] : values_[3]);
  }
  TD_DEVICE float Max() const {
    return MaxOrNan(MaxOrNan(values_[0], values_[1]), MaxOrNan(values_[2], values_[3]));
  }

 private:
  int first_;
  uint32_t bits_[kSize];
  float values_[kSize];
};

// A warp calls visit(group, values) for each group that is wanted, while its next one loads.
template <typename Wanted, typename Visit>
TD_DEVICE void ForEachGroup(Wanted wanted, Visit visit) {
  const Row row = Block().task.row;
  const int groups = Block().groups;
#pragma unroll 1
  for (int first = Warp(); first < groups; first += kThreads) {
    const int own = first + kWarps * Lane();
    uint32_t left = __ballot_sync(kAllLanes, own < groups && wanted(own));
    __syncwarp();  // `visit` may write what `wanted` has read
    const auto next = [&] { return first + kWarps * max(__ffs(left) - 1, 0); };
    if (left == 0) continue;
    GroupValues ahead(row, next());
#pragma unroll 1
    while (left != 0) {
      const int group = next();
      GroupValues values = ahead;
      left &= left - 1;
      ahead = GroupValues(row, left != 0 ? next() : group);
      visit(group, values.Finish(row));
    }
  }
}

template <typename Visit>
TD_DEVICE void ForEachGroupFrom(float low, Visit visit) {
  ForEachGroup([&](int group) { return Maxima()[group] >= low; }, visit);
}

}  // namespace
}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_STEPS_VALUES_CUH_
