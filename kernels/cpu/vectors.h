// The contract's arithmetic on SIMD vectors, operation for operation. Highway includes this file
// once for each target.
#if defined(KERNELS_CPU_VECTORS_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_VECTORS_H_
#undef KERNELS_CPU_VECTORS_H_
#else
#define KERNELS_CPU_VECTORS_H_
#endif

#include <algorithm>

#include "hwy/highway.h"
#include "kernels/cpu/passes.h"

HWY_BEFORE_NAMESPACE();
namespace tokendraw::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;

HWY_INLINE Vector All(float value) { return hn::Set(Floats(), value); }

// The last chunk is padded with -inf.
template <typename Visit>
HWY_INLINE void ForEachVector(std::span<const float> values, size_t chunk, Visit visit) {
  const Floats floats;
  const float* first = values.data() + chunk * kChunk;
  const size_t count = std::min<size_t>(values.size() - chunk * kChunk, kChunk);
  const size_t lanes = hn::Lanes(floats);
  HWY_ALIGN float padded[kChunk];
  if (count % lanes != 0) {
    std::fill_n(std::copy_n(first, count, padded), lanes - count % lanes, -kInfinity);
    first = padded;
  }
  HWY_UNROLL(2)
  for (size_t i = 0; i < count; i += lanes) visit(hn::LoadU(floats, first + i));
}

#if HWY_NATIVE_FMA
// Weigher, before its truncation.
HWY_INLINE Vector Weights(Vector values, const Weigher& weigher) {
  const Floats floats;
  const Vector scaled = weigher.probabilities
                            ? hn::Div(values, All(weigher.max))
                            : hn::Mul(hn::Sub(All(weigher.max), values), All(weigher.scale));
  const Vector share = hn::IfThenElseZero(hn::Gt(scaled, All(0)), hn::Min(scaled, All(1)));
  if (weigher.probabilities) return hn::Mul(share, All(0x1p40F));
  const Vector rounded = hn::MulAdd(share, All(-64), All(kRounder));
  const Vector fraction = hn::MulAdd(share, All(-64), hn::Sub(All(kRounder), rounded));
  Vector power = hn::MulAdd(fraction, All(kExp2C4), All(kExp2C3));
  power = hn::MulAdd(fraction, power, All(kExp2C2));
  power = hn::MulAdd(fraction, power, All(kExp2C1));
  power = hn::MulAdd(fraction, power, All(kExp2C0));
  power = hn::MulAdd(fraction, power, All(1));
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(Ints(), rounded));
  return hn::BitCast(floats, hn::Add(hn::BitCast(Ints(), power), exponent));
}

// float(Log(double(value) / max) * factor). No ratio of floats is so small that Log rescales it.
HWY_INLINE Vector LogRatios(Vector values, float max, double factor) {
  const hn::Repartition<double, Floats> doubles;
  const hn::Repartition<int64_t, Floats> longs;
  const auto all = [&](double value) HWY_ATTR { return hn::Set(doubles, value); };
  const auto of_half = [&](auto wide) HWY_ATTR {
    const auto bits = hn::BitCast(longs, hn::Div(wide, all(max)));
    const auto exponent = hn::ShiftRight<52>(hn::Sub(bits, hn::Set(longs, kSqrtHalfBits)));
    const auto mantissa = hn::BitCast(doubles, hn::Sub(bits, hn::ShiftLeft<52>(exponent)));
    const auto ratio = hn::Div(hn::Sub(mantissa, all(1)), hn::Add(mantissa, all(1)));
    const auto square = hn::Mul(ratio, ratio);
    auto series = all(2.0 / 15);
    HWY_UNROLL(7)
    for (int odd = 13; odd > 0; odd -= 2) series = hn::MulAdd(series, square, all(2.0 / odd));
    const auto log =
        hn::MulAdd(hn::ConvertTo(doubles, exponent), all(kLn2), hn::Mul(series, ratio));
    return hn::DemoteTo(hn::Half<Floats>(), hn::Mul(log, all(factor)));
  };
  return hn::Combine(Floats(), of_half(hn::PromoteUpperTo(doubles, values)),
                     of_half(hn::PromoteLowerTo(doubles, values)));
}
#else
// Without FMA instructions Highway rounds twice, so these targets take each lane by itself.
template <typename Of>
HWY_INLINE Vector EachLane(Vector values, Of of) {
  HWY_ALIGN float lanes[hn::MaxLanes(Floats())];
  hn::Store(values, Floats(), lanes);
  for (float& lane : lanes) lane = static_cast<float>(of(lane));
  return hn::Load(Floats(), lanes);
}

HWY_INLINE Vector Weights(Vector values, const Weigher& weigher) {
  return EachLane(values, weigher);
}

HWY_INLINE Vector LogRatios(Vector values, float max, double factor) {
  return EachLane(values, [&](double value) { return value > 0 ? Log(value / max) * factor : 0; });
}
#endif

// HalvingsOf, for values above -inf.
HWY_INLINE Vector Halvings(Vector values, const Weigher& weigher) {
  const Vector max = All(weigher.max);
  return hn::IfThenZeroElse(
      hn::Eq(values, max),
      weigher.probabilities ? LogRatios(values, weigher.max, -1 / kLn2)
                            : hn::Mul(hn::Mul(hn::Sub(max, values), All(weigher.scale)), All(64)));
}

HWY_INLINE Vector Atypicalities(Vector values, const Atypicality& of) {
  return hn::Abs(hn::Sub(Halvings(values, of.weigher), All(of.mean_halvings)));
}

// Sums floats up to 2^40, each truncated. Their upper and lower 20 bits are summed apart, which a
// chunk cannot overflow in 32-bit lanes.
struct WideSum {
  HWY_INLINE WideSum() : uppers(hn::Zero(Ints())), lowers(uppers) {}

  HWY_INLINE void Add(Vector values) {
    const Floats floats;
    const auto upper = hn::ConvertInRangeTo(Ints(), hn::Mul(values, hn::Set(floats, 0x1p-20F)));
    const Vector rest =
        hn::NegMulAdd(hn::ConvertTo(floats, upper), hn::Set(floats, 0x1p20F), values);
    uppers = hn::Add(uppers, upper);
    lowers = hn::Add(lowers, hn::ConvertInRangeTo(Ints(), rest));
  }

  HWY_INLINE uint64_t Take() {
    const uint64_t sum = (static_cast<uint64_t>(hn::ReduceSum(Ints(), uppers)) << 20) +
                         hn::ReduceSum(Ints(), lowers);
    uppers = lowers = hn::Zero(Ints());
    return sum;
  }

  hn::Vec<Ints> uppers;
  hn::Vec<Ints> lowers;
};

}  // namespace tokendraw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // KERNELS_CPU_VECTORS_H_
