// Reads a block's slice as the filters see it: widened, and with the controls applied.
//
// Only the first pass comes from DRAM; later ones read the row again from the caches. A caller may
// rewrite a shared buffer meanwhile, so no pass relies on an earlier one's counts to stay in bounds
// or to end.
#ifndef KERNELS_CUDA_ROW_READER_CUH_
#define KERNELS_CUDA_ROW_READER_CUH_

#include "kernels/cuda/row/adjustments.cuh"

namespace tokendraw::cuda {

// A hot pass gets a lean loop for each dtype without controls. A cold one is compiled once.
inline constexpr bool kHot = true;
inline constexpr bool kCold = false;

struct Reader {
  const Slice& slice;
  const Adjustments& adjustments;

  TD_DEVICE Octet Read(int index) const {
    Octet octet = slice.Widen(slice.Fetch(index));
    Adjust(slice.FirstId(index), octet);
    return octet;
  }

  // It does not heed the ceiling.
  TD_DEVICE float ValueAt(int id) const {
    const float value = slice.ElementAt(id);
    if (slice.plain()) return value;
    const bool probabilities = slice.has(Slice::kProbabilities);
    const float raw = probabilities ? FromProbability(value) : value;
    return slice.has(Slice::kControls) ? adjustments.Apply(id, raw)
                                       : WithoutFaults(raw, probabilities);
  }

  // Calls use(reader) with a copy of the slice in registers, whose constants the compiler folds.
  template <bool kIsHot, typename Use>
  TD_DEVICE void Specialize(Use use) const {
    const auto use_as = [&](Dtype dtype, int steps) {
      Slice copy = slice;
      copy.dtype = dtype;
      copy.steps = steps;
      use(Reader{copy, adjustments});
    };
    if (kIsHot && slice.plain()) {
      if (slice.dtype == Dtype::kBf16) return use_as(Dtype::kBf16, 0);
      if (slice.dtype == Dtype::kF16) return use_as(Dtype::kF16, 0);
      return use_as(Dtype::kF32, 0);
    }
    use_as(slice.dtype, slice.steps);
  }

  // Calls visit(octet's index, first id, octet) for `first` and then for each next(), while those
  // are in the slice. It loads one octet ahead.
  template <bool kIsHot, typename Next, typename Visit>
  TD_DEVICE void Walk(int first, Next next, Visit visit) const {
    Specialize<kIsHot>([&](const Reader& self) {
      if (first >= self.slice.end) return;
      Stored stored = self.slice.Fetch(first);
#pragma unroll 1
      for (int index = first; index < self.slice.end;) {
        const int current = index;
        Octet octet = self.slice.Widen(stored);
        index = next(index);
        if (index < self.slice.end) stored = self.slice.Fetch(index);
        self.Adjust(self.slice.FirstId(current), octet);
        visit(current, self.slice.FirstId(current), octet);
      }
    });
  }

  // The thread's own octets: neighbours go to different threads, which spreads a crowd of likely
  // tokens over many thread maxima.
  template <bool kIsHot, typename Visit>
  TD_DEVICE void ForEachOwn(Visit visit) const {
    Walk<kIsHot>(slice.begin + ThreadId(), [](int index) { return index + kThreads; }, visit);
  }

  TD_DEVICE void Adjust(int first_id, Octet& octet) const {
    if (slice.plain()) return;
    if (octet.probabilities) octet.Map([](int, float value) { return FromProbability(value); });
    if (slice.has(Slice::kDropFaults)) {
      octet.Map([&](int, float value) { return WithoutFaults(value, octet.probabilities); });
    }
    if (slice.has(Slice::kControls) && first_id < slice.vocab) {
      adjustments.Apply(slice, first_id, octet);
    }
    if (slice.has(Slice::kCeiling)) {
      octet.Map([&](int, float value) { return value <= slice.ceiling ? value : -kInfinity; });
    }
  }
};

// For the whole block, whose slice lies in shared memory.
TD_DEVICE void SetCeiling(Slice& slice, float ceiling) {
  __syncthreads();  // nobody still reads the slice as it was
  if (ThreadId() == 0) {
    slice.ceiling = ceiling;
    slice.steps =
        ceiling < kInfinity ? slice.steps | Slice::kCeiling : slice.steps & ~Slice::kCeiling;
  }
  __syncthreads();  // everybody reads it as it is now
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_ROW_READER_CUH_
