// The limits, element types and arrays that host and device share.
#ifndef KERNELS_CONTRACT_TYPES_H_
#define KERNELS_CONTRACT_TYPES_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

#ifdef __CUDACC__
#define TD_SHARED __host__ __device__ __forceinline__
#else
#define TD_SHARED inline
#endif

#ifdef __CUDA_ARCH__
#define TD_UNROLL _Pragma("unroll")
#define TD_NO_UNROLL _Pragma("unroll 1")
#else
#define TD_UNROLL
#define TD_NO_UNROLL
#endif

namespace tokendraw {

inline constexpr int32_t kMaxVocab = 1 << 20;
inline constexpr int32_t kMaxSamples = 1 << 14;
inline constexpr int32_t kMaxOutputs = 1 << 20;
inline constexpr int32_t kMaxDraft = 1 << 10;

// The race, and the totals of reports, take ids in groups of this many.
inline constexpr int kGroup = 128;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kHighest = std::numeric_limits<float>::max();
inline constexpr float kLowest = -kHighest;

// The numbers are those of tokendraw.h. Logits have one of the first three.
enum class Dtype : uint8_t { kF32 = 1, kF16, kBf16, kF64, kI32, kU32, kI64, kU64 };

TD_SHARED constexpr bool IsReal(Dtype dtype) { return dtype <= Dtype::kF64; }

TD_SHARED constexpr int ElementBytes(Dtype dtype) {
  if (dtype == Dtype::kF16 || dtype == Dtype::kBf16) return 2;
  return dtype == Dtype::kF64 || dtype >= Dtype::kI64 ? 8 : 4;
}

template <typename T>
TD_SHARED constexpr T CeilDiv(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

TD_SHARED float WidenBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

TD_SHARED float WidenF16(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t rest = uint32_t{bits & 0x7FFFU} << 13;
  if ((bits & 0x7C00U) == 0x7C00U) return std::bit_cast<float>(sign | rest | 0x7F800000U);
  return std::bit_cast<float>(sign | rest) * 0x1p112F;
}

// An element as it was loaded. Converting it is a step apart, so that a GPU thread can have
// several loads under way before it waits for the first.
struct Element {
  uint64_t bits;
  Dtype dtype;

  TD_SHARED int64_t Integer() const {
    return dtype == Dtype::kI32 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
  }

  TD_SHARED double Real() const {
    if (dtype == Dtype::kF32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
    if (dtype == Dtype::kF64) return std::bit_cast<double>(bits);
    if (!IsReal(dtype)) return static_cast<double>(Integer());
    return dtype == Dtype::kF16 ? WidenF16(bits) : WidenBf16(bits);
  }
};

// One output's list of inputs, or its room for a result. It owns nothing, and may be absent.
struct View {
  const void* data = nullptr;
  int32_t size = 0;
  Dtype dtype = Dtype::kI32;
  bool padded = false;  // an id of -1 is no entry

  TD_SHARED explicit operator bool() const { return data != nullptr; }

  template <typename T>
  TD_SHARED T* As() const {
    return static_cast<T*>(const_cast<void*>(data));
  }

  TD_SHARED Element operator[](int64_t i) const {
    const int bytes = ElementBytes(dtype);
    if (bytes == 4) return {As<uint32_t>()[i], dtype};
    return {bytes == 8 ? As<uint64_t>()[i] : As<uint16_t>()[i], dtype};
  }

  // Both write nothing past the end, so a result that nobody asked for needs no test.
  TD_SHARED void Set(int64_t i, float value) const {
    if (i < size) As<float>()[i] = value;
  }

  TD_SHARED void Set(int64_t i, int32_t value) const {
    const View self = *this;  // a store could otherwise change it, for all that the compiler knows
    if (i < self.size && self.dtype >= Dtype::kI64) self.As<int64_t>()[i] = value;
    if (i < self.size && self.dtype < Dtype::kI64) self.As<int32_t>()[i] = value;
  }
};

}  // namespace tokendraw

#endif  // KERNELS_CONTRACT_TYPES_H_
