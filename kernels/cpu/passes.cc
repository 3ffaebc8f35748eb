#include "kernels/cpu/passes.h"

#include <algorithm>
#include <limits>

#include "kernels/contract/adjust.h"

// Highway compiles the rest of this file once for each target. These three add nothing that the
// passes use.
#define HWY_DISABLED_TARGETS (HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/passes.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tokendraw::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;

// The last chunk is padded with -inf.
template <typename Visit>
HWY_INLINE void ForEachVector(std::span<const float> values, size_t chunk, Visit visit) {
  const Floats floats;
  const float* first = values.data() + chunk * kChunk;
  HWY_ALIGN float padded[kChunk];
  if (const size_t left = values.size() - chunk * kChunk; left < kChunk) {
    std::fill(std::copy_n(first, left, padded), padded + kChunk, -kInfinity);
    first = padded;
  }
  HWY_UNROLL(4)
  for (size_t i = 0; i < kChunk; i += hn::Lanes(floats)) visit(hn::LoadU(floats, first + i));
}

template <typename Narrow>
HWY_INLINE void WidenFrom(const Row& row, float* values) {
  const Floats floats;
  const hn::Rebind<Narrow, Floats> narrow;
  const auto* data = static_cast<const Narrow*>(row.data);
  const auto lanes = static_cast<int>(hn::Lanes(floats));
  int id = 0;
  for (; id + lanes <= row.vocab; id += lanes) {
    hn::StoreU(hn::PromoteTo(floats, hn::LoadU(narrow, data + id)), floats, values + id);
  }
  for (; id < row.vocab; ++id) values[id] = ReadElement(row, id);
}

void Widen(const Row& row, float* values) {
  if (row.dtype == Dtype::kBf16) return WidenFrom<hwy::bfloat16_t>(row, values);
  if (row.dtype == Dtype::kF32) {
    std::copy_n(static_cast<const float*>(row.data), row.vocab, values);
    return;
  }
#if HWY_TARGET <= HWY_AVX2
  WidenFrom<hwy::float16_t>(row, values);
#else
  // Highway's emulation of this conversion loses infinities and NaN.
  for (int id = 0; id < row.vocab; ++id) values[id] = ReadElement(row, id);
#endif
}

float FindMaxima(std::span<const float> values, float* maxima) {
  const Floats floats;
  auto nan = hn::MaskFalse(floats);
  const auto add = [&](Vector& highest, Vector vector) HWY_ATTR {
    highest = hn::Max(highest, vector);
    nan = hn::Or(nan, hn::IsNaN(vector));
  };
  // This pass waits for memory, and one core reads several streams faster than one.
  constexpr size_t kStreams = 8;
  const size_t each = values.size() / kChunk / kStreams;
  for (size_t chunk = 0; chunk < each; ++chunk) {
    Vector highest[kStreams];
    for (Vector& vector : highest) vector = hn::Set(floats, -kInfinity);
    for (size_t i = 0; i < kChunk; i += hn::Lanes(floats)) {
      HWY_UNROLL(8)
      for (size_t stream = 0; stream < kStreams; ++stream) {
        add(highest[stream], hn::LoadU(floats, &values[(stream * each + chunk) * kChunk + i]));
      }
    }
    for (size_t stream = 0; stream < kStreams; ++stream) {
      maxima[stream * each + chunk] = hn::ReduceMax(floats, highest[stream]);
    }
  }
  const size_t chunks = CeilDiv<size_t>(values.size(), kChunk);
  for (size_t chunk = kStreams * each; chunk < chunks; ++chunk) {
    Vector highest = hn::Set(floats, -kInfinity);
    ForEachVector(values, chunk, [&](Vector vector) HWY_ATTR { add(highest, vector); });
    maxima[chunk] = hn::ReduceMax(floats, highest);
  }
  if (!hn::AllFalse(floats, nan)) return std::numeric_limits<float>::quiet_NaN();
  return *std::max_element(maxima, maxima + chunks);
}

#if HWY_NATIVE_FMA
// LogitWeight before its truncation, operation for operation.
HWY_INLINE Vector LogitWeights(Vector values, const Weigher& weigher) {
  const Floats floats;
  const auto all = [&](float value) HWY_ATTR { return hn::Set(floats, value); };
  const Vector scaled = hn::Mul(hn::Sub(all(weigher.max), values), all(weigher.scale));
  const Vector depth = hn::IfThenElseZero(hn::Gt(scaled, all(0)), hn::Min(scaled, all(1)));
  const Vector rounded = hn::MulAdd(depth, all(-64), all(kRounder));
  const Vector fraction = hn::MulAdd(depth, all(-64), hn::Sub(all(kRounder), rounded));
  Vector power = hn::MulAdd(fraction, all(kExp2C4), all(kExp2C3));
  power = hn::MulAdd(fraction, power, all(kExp2C2));
  power = hn::MulAdd(fraction, power, all(kExp2C1));
  power = hn::MulAdd(fraction, power, all(kExp2C0));
  power = hn::MulAdd(fraction, power, all(1));
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(Ints(), rounded));
  return hn::BitCast(floats, hn::Add(hn::BitCast(Ints(), power), exponent));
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

HWY_INLINE uint64_t WeighLogits(std::span<const float> values, size_t chunk, float cutoff,
                                const Weigher& weigher) {
  const Floats floats;
  WideSum sum;
  ForEachVector(values, chunk, [&](Vector vector) HWY_ATTR {
    const auto kept = hn::Ge(vector, hn::Set(floats, cutoff));
    if (!hn::AllFalse(floats, kept))
      sum.Add(hn::IfThenElseZero(kept, LogitWeights(vector, weigher)));
  });
  return sum.Take();
}
#endif

HWY_INLINE uint64_t WeighChunk(std::span<const float> values, size_t chunk, float cutoff,
                               const Weigher& weigher) {
  // Without FMA instructions Highway rounds twice, so those targets take the scalar weights.
#if HWY_NATIVE_FMA
  if (!weigher.probabilities) return WeighLogits(values, chunk, cutoff, weigher);
#endif
  uint64_t mass = 0;
  for (size_t id = chunk * kChunk; id < std::min(values.size(), (chunk + 1) * kChunk); ++id) {
    if (values[id] >= cutoff) mass += weigher(values[id]);
  }
  return mass;
}

void WeighChunks(const Chunked& row, float cutoff, const Weigher& weigher, uint64_t* masses) {
  for (size_t chunk = 0; chunk < row.maxima.size(); ++chunk) {
    masses[chunk] = row.maxima[chunk] < cutoff ? 0 : WeighChunk(row.values, chunk, cutoff, weigher);
  }
}

HWY_FLATTEN void WeighEach(std::span<const float> values, const Weigher& weigher,
                           uint64_t* weights) {
  for (size_t i = 0; i < values.size(); ++i) weights[i] = weigher(values[i]);
}

int Gather(const Chunked& row, float cutoff, float* out) {
  const Floats floats;
  size_t count = 0;
  for (size_t chunk = 0; chunk < row.maxima.size(); ++chunk) {
    if (row.maxima[chunk] < cutoff) continue;
    ForEachVector(row.values, chunk, [&](Vector vector) HWY_ATTR {
      const auto wanted = hn::Ge(vector, hn::Set(floats, cutoff));
      if (hn::AllFalse(floats, wanted)) return;
      hn::StoreU(hn::Compress(vector, wanted), floats, out + count);
      count += hn::CountTrue(floats, wanted);
    });
  }
  return static_cast<int>(count);
}

int GatherBetween(std::span<const float> values, float low, float high, float* out) {
  const Floats floats;
  size_t count = 0;
  for (size_t chunk = 0; chunk * kChunk < values.size(); ++chunk) {
    ForEachVector(values, chunk, [&](Vector vector) HWY_ATTR {
      const auto wanted = hn::And(hn::Ge(vector, hn::Set(floats, std::max(low, kLowest))),
                                  hn::Lt(vector, hn::Set(floats, high)));
      hn::StoreU(hn::Compress(vector, wanted), floats, out + count);
      count += hn::CountTrue(floats, wanted);
    });
  }
  return static_cast<int>(count);
}

int CountGreater(const Chunked& row, float value) {
  const Floats floats;
  size_t count = 0;
  for (size_t chunk = 0; chunk < row.maxima.size(); ++chunk) {
    if (row.maxima[chunk] <= value) continue;
    ForEachVector(row.values, chunk, [&](Vector vector) HWY_ATTR {
      count += hn::CountTrue(floats, hn::Gt(vector, hn::Set(floats, value)));
    });
  }
  return static_cast<int>(count);
}

template <typename Summand>
HWY_INLINE Sums SumEach(const Chunked& row, const Band& band, const Summand& add) {
  Sums sums;
  for (const float value : row.values) {
    if (band.Holds(value)) add(sums, value);
  }
  return sums;
}

// Calls add(vector, which lanes are in the band) for each chunk that reaches it, and then done().
template <typename Add, typename Done>
HWY_INLINE void ForEachInBand(const Chunked& row, const Band& band, Add add, Done done) {
  const Floats floats;
  for (size_t chunk = 0; chunk < row.maxima.size(); ++chunk) {
    if (row.maxima[chunk] < band.low) continue;
    ForEachVector(row.values, chunk, [&](Vector vector) HWY_ATTR {
      const auto held = hn::And(hn::Ge(vector, hn::Set(floats, band.low)),
                                hn::Le(vector, hn::Set(floats, band.high)));
      if (!hn::AllFalse(floats, held)) add(vector, held);
    });
    done();
  }
}

HWY_FLATTEN Sums SumSurprises(const Chunked& row, const Band& band, const Surprises& summand) {
#if HWY_NATIVE_FMA
  const Weigher& weigher = summand.weigher;
  if (!weigher.probabilities && weigher.max < kInfinity) {
    const auto all = [](float value) HWY_ATTR { return hn::Set(Floats(), value); };
    Sums sums;
    WideSum weights;
    WideSum surprises;
    ForEachInBand(
        row, band,
        [&](Vector vector, auto held) HWY_ATTR {
          const Vector weight = hn::IfThenElseZero(held, hn::Trunc(LogitWeights(vector, weigher)));
          const Vector halvings =
              hn::Mul(hn::Mul(hn::Sub(all(weigher.max), vector), all(weigher.scale)), all(64));
          weights.Add(weight);
          surprises.Add(hn::IfThenElseZero(held, hn::Mul(weight, hn::Min(halvings, all(64)))));
        },
        [&]() HWY_ATTR {
          sums.first += weights.Take();
          sums.second += surprises.Take();
        });
    return sums;
  }
#endif
  return SumEach(row, band, summand);
}

HWY_FLATTEN Sums SumDeviations(const Chunked& row, const Band& band, const Deviations& summand) {
  if (summand.probabilities) return SumEach(row, band, summand);
  const Floats floats;
  const hn::Repartition<uint64_t, Floats> wide;
  const auto all = [&](float value) HWY_ATTR { return hn::Set(floats, value); };
  auto firsts = hn::Zero(wide);
  auto seconds = hn::Zero(wide);
  auto thirds = hn::Zero(wide);
  Vector least = all(kInfinity);
  size_t count = 0;
  ForEachInBand(
      row, band,
      [&](Vector vector, auto held) HWY_ATTR {
        const Vector half = hn::Sub(all(summand.max * 0.5F), hn::Mul(vector, all(0.5F)));
        const Vector scaled = hn::IfThenElseZero(
            held, hn::Min(hn::Mul(half, all(summand.steps_per_half)), all(0x1p30F)));
        const auto steps =
            hn::BitCast(hn::RebindToUnsigned<Floats>(), hn::ConvertInRangeTo(Ints(), scaled));
        firsts = hn::Add(firsts, hn::SumsOf2(steps));
        for (const auto square : {hn::MulEven(steps, steps), hn::MulOdd(steps, steps)}) {
          seconds = hn::Add(seconds, hn::And(square, hn::Set(wide, UINT32_MAX)));
          thirds = hn::Add(thirds, hn::ShiftRight<32>(square));
        }
        least = hn::Min(least, hn::IfThenElse(held, vector, least));
        count += hn::CountTrue(floats, held);
      },
      [] {});
  return {hn::ReduceSum(wide, firsts), hn::ReduceSum(wide, seconds), hn::ReduceSum(wide, thirds),
          static_cast<uint32_t>(count), hn::ReduceMin(floats, least)};
}

const char* SimdTarget() { return hwy::TargetName(HWY_TARGET); }

}  // namespace tokendraw::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tokendraw::cpu {

HWY_EXPORT(Widen);
HWY_EXPORT(FindMaxima);
HWY_EXPORT(WeighChunks);
HWY_EXPORT(WeighEach);
HWY_EXPORT(Gather);
HWY_EXPORT(GatherBetween);
HWY_EXPORT(CountGreater);
HWY_EXPORT(SumSurprises);
HWY_EXPORT(SumDeviations);
HWY_EXPORT(SimdTarget);

void Widen(const Row& row, float* values) { HWY_DYNAMIC_DISPATCH(Widen)(row, values); }

float FindMaxima(std::span<const float> values, float* maxima) {
  return HWY_DYNAMIC_DISPATCH(FindMaxima)(values, maxima);
}

void WeighChunks(const Chunked& row, float cutoff, const Weigher& weigher, uint64_t* masses) {
  HWY_DYNAMIC_DISPATCH(WeighChunks)(row, cutoff, weigher, masses);
}

void WeighEach(std::span<const float> values, const Weigher& weigher, uint64_t* weights) {
  HWY_DYNAMIC_DISPATCH(WeighEach)(values, weigher, weights);
}

int Gather(const Chunked& row, float cutoff, float* out) {
  return HWY_DYNAMIC_DISPATCH(Gather)(row, cutoff, out);
}

int GatherBetween(std::span<const float> values, float low, float high, float* out) {
  return HWY_DYNAMIC_DISPATCH(GatherBetween)(values, low, high, out);
}

int CountGreater(const Chunked& row, float value) {
  return HWY_DYNAMIC_DISPATCH(CountGreater)(row, value);
}

Sums SumSurprises(const Chunked& row, const Band& band, const Surprises& summand) {
  return HWY_DYNAMIC_DISPATCH(SumSurprises)(row, band, summand);
}

Sums SumDeviations(const Chunked& row, const Band& band, const Deviations& summand) {
  return HWY_DYNAMIC_DISPATCH(SumDeviations)(row, band, summand);
}

const char* SimdTarget() { return HWY_DYNAMIC_DISPATCH(SimdTarget)(); }

}  // namespace tokendraw::cpu
#endif
