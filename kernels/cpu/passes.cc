#include "kernels/cpu/passes.h"

#include <algorithm>
#include <limits>

#include "kernels/contract/adjust.h"

// Highway compiles the rest of this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/passes.cc"
#include "hwy/foreach_target.h"
#include "kernels/cpu/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace tokendraw::cpu::HWY_NAMESPACE {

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
    for (Vector& vector : highest) vector = All(-kInfinity);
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
    Vector highest = All(-kInfinity);
    ForEachVector(values, chunk, [&](Vector vector) HWY_ATTR { add(highest, vector); });
    maxima[chunk] = hn::ReduceMax(floats, highest);
  }
  if (!hn::AllFalse(floats, nan)) return std::numeric_limits<float>::quiet_NaN();
  return *std::max_element(maxima, maxima + chunks);
}

// Both 16-bit types order as their bits do, once those of a negative value are flipped.
bool FindNarrowMaxima(const Row& row, float* maxima) {
  const hn::ScalableTag<int16_t> shorts;
  const auto* bits = static_cast<const int16_t*>(row.data);
  const auto flip = [](int key) { return static_cast<uint16_t>(key < 0 ? key ^ 0x7FFF : key); };
  const int16_t infinity = row.dtype == Dtype::kBf16 ? 0x7F80 : 0x7C00;
  const auto lanes = static_cast<int>(hn::Lanes(shorts));
  auto magnitude = hn::Zero(shorts);
  for (int first = 0; first < row.vocab; first += kChunk) {
    const int end = std::min(first + kChunk, row.vocab);
    auto highest = hn::Set(shorts, INT16_MIN);
    const auto add = [&](auto vector) HWY_ATTR {
      const auto rest = hn::Set(shorts, 0x7FFF);
      magnitude = hn::Max(magnitude, hn::And(vector, rest));
      highest = hn::Max(highest, hn::Xor(vector, hn::And(hn::BroadcastSignBit(vector), rest)));
    };
    int id = first;
    for (; id + lanes <= end; id += lanes) add(hn::LoadU(shorts, bits + id));
    for (; id < end; ++id) add(hn::Set(shorts, bits[id]));
    const uint16_t max = flip(hn::ReduceMax(shorts, highest));
    maxima[first / kChunk] = row.dtype == Dtype::kBf16 ? WidenBf16(max) : WidenF16(max);
  }
  return hn::ReduceMax(shorts, magnitude) <= infinity;
}

void CopyUpTo(const Chunked& row, const Band& band, float* out, float* maxima) {
  const Floats floats;
  const Vector high = All(band.high);
  for (size_t chunk = 0; chunk < row.maxima.size(); ++chunk) {
    Vector highest = All(-kInfinity);
    if (row.maxima[chunk] >= band.low) {
      float* next = out + chunk * kChunk;
      ForEachVector(row.values, chunk, [&](Vector vector) HWY_ATTR {
        vector = hn::IfThenElse(hn::Le(vector, high), vector, All(-kInfinity));
        highest = hn::Max(highest, vector);
        hn::StoreU(vector, floats, next);
        next += hn::Lanes(floats);
      });
    }
    maxima[chunk] = hn::ReduceMax(floats, highest);
  }
}

HWY_INLINE uint64_t WeighChunk(std::span<const float> values, size_t chunk, float cutoff,
                               const Weigher weigher) {
  WideSum sum;
  ForEachVector(values, chunk, [&](Vector vector) HWY_ATTR {
    const auto kept = hn::Ge(vector, All(cutoff));
    if (!hn::AllFalse(Floats(), kept)) sum.Add(hn::IfThenElseZero(kept, Weights(vector, weigher)));
  });
  return sum.Take();
}

HWY_FLATTEN uint64_t WeighAll(std::span<const float> values, const Weigher& weigher) {
  uint64_t total = 0;
  for (size_t chunk = 0; chunk * kChunk < values.size(); ++chunk)
    total += WeighChunk(values, chunk, kLowest, weigher);
  return total;
}

HWY_FLATTEN void WeighChunks(const Chunked& row, float cutoff, const Weigher& weigher,
                             uint64_t* masses) {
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
      const auto wanted = hn::Ge(vector, All(cutoff));
      if (hn::AllFalse(floats, wanted)) return;
      hn::StoreU(hn::Compress(vector, wanted), floats, out + count);
      count += hn::CountTrue(floats, wanted);
    });
  }
  return static_cast<int>(count);
}

template <typename KeyOf>
HWY_INLINE Split SplitBy(std::span<const float> values, KeyOf key_of, const Band keys,
                         const std::optional<Weigher> weigher, float* out) {
  const Floats floats;
  // Weighing every vector beats a branch that cannot be predicted.
  const bool weighs = weigher && keys.high < kInfinity;
  uint64_t before = 0;
  size_t count = 0;
  for (size_t chunk = 0; chunk * kChunk < values.size(); ++chunk) {
    WideSum weights;
    ForEachVector(values, chunk, [&](Vector vector) HWY_ATTR {
      const Vector key = key_of(vector);
      const auto higher = hn::Gt(key, All(keys.high));
      const auto inside = hn::AndNot(higher, hn::Ge(key, All(keys.low)));
      hn::StoreU(hn::Compress(vector, inside), floats, out + count);
      count += hn::CountTrue(floats, inside);
      if (weighs) weights.Add(hn::IfThenElseZero(higher, Weights(vector, *weigher)));
      if (!weigher) before += hn::CountTrue(floats, higher);
    });
    if (weighs) before += weights.Take();
  }
  if (!weigher || count == 0) return {before, count, count};
  const auto differs = [first = *out](float value) { return value != first; };
  const bool ties = keys.low == keys.high && std::count_if(out, out + count, differs) == 0;
  return {before, ties ? count * (*weigher)(*out) : WeighAll({out, count}, *weigher), count};
}

HWY_FLATTEN Split SplitByKey(std::span<const float> values, const Ranking& ranking,
                             const Band& keys, float* out) {
  if (!ranking.atypicality)
    return SplitBy(
        values, [](Vector vector) HWY_ATTR { return vector; }, keys, ranking.weigher, out);
  const auto key_of = [of = *ranking.atypicality](Vector vector) HWY_ATTR {
    return hn::IfThenElse(hn::Gt(vector, All(-kInfinity)), hn::Neg(Atypicalities(vector, of)),
                          vector);
  };
  return SplitBy(values, key_of, keys, ranking.weigher, out);
}

int CountGreater(const Chunked& row, float value) {
  const Floats floats;
  size_t count = 0;
  for (size_t chunk = 0; chunk < row.maxima.size(); ++chunk) {
    if (row.maxima[chunk] <= value) continue;
    ForEachVector(row.values, chunk, [&](Vector vector) HWY_ATTR {
      count += hn::CountTrue(floats, hn::Gt(vector, All(value)));
    });
  }
  return static_cast<int>(count);
}

// Calls add(vector, which lanes are in the band) for each chunk that reaches it, and then done().
// It skips a vector with none only if `add` is costly, since that branch is often mispredicted.
template <typename Add, typename Done>
HWY_INLINE void ForEachInBand(const Chunked& row, const Band band, bool costly, Add add,
                              Done done) {
  const Floats floats;
  for (size_t chunk = 0; chunk < row.maxima.size(); ++chunk) {
    if (row.maxima[chunk] < band.low) continue;
    ForEachVector(row.values, chunk, [&](Vector vector) HWY_ATTR {
      const auto held = hn::And(hn::Ge(vector, All(band.low)), hn::Le(vector, All(band.high)));
      if (!costly || !hn::AllFalse(floats, held)) add(vector, held);
    });
    done();
  }
}

HWY_FLATTEN Sums SumSurprises(const Chunked& row, const Band& band, const Surprises& summand) {
  const Weigher weigher = summand.weigher;
  Sums sums;
  WideSum weights;
  WideSum surprises;
  ForEachInBand(
      row, band, true,
      [&](Vector vector, auto held) HWY_ATTR {
        const Vector weight = hn::IfThenElseZero(held, hn::Trunc(Weights(vector, weigher)));
        weights.Add(weight);
        surprises.Add(
            hn::IfThenElseZero(held, hn::Mul(weight, hn::Min(Halvings(vector, weigher), All(64)))));
      },
      [&]() HWY_ATTR {
        sums.first += weights.Take();
        sums.second += surprises.Take();
      });
  return sums;
}

HWY_FLATTEN Sums SumByGroup(std::span<const float> values, const Weigher& row, bool entropy) {
  Sums sums;
  for (size_t first = 0; first < values.size(); first += kGroup) {
    const auto group = values.subspan(first, std::min<size_t>(kGroup, values.size() - first));
    Vector highest = All(-kInfinity);
    ForEachVector(group, 0, [&](Vector vector) HWY_ATTR { highest = hn::Max(highest, vector); });
    const float max = hn::ReduceMax(Floats(), highest);
    if (max == -kInfinity) continue;
    const Weigher own{max, row.scale, row.probabilities};
    const Sums part = entropy ? SumSurprises({group, {&max, 1}}, {kLowest, max}, {own})
                              : Sums{WeighChunk(group, 0, kLowest, own)};
    GroupSums{max, static_cast<float>(part.first), static_cast<float>(part.second)}.AddTo(sums,
                                                                                          row);
  }
  return sums;
}

HWY_FLATTEN Sums SumExtremes(const Chunked& row, const Band& band, const TypicalExtremes* only) {
  const Floats floats;
  Vector least = All(kInfinity);
  Vector greatest = All(-kInfinity);
  uint32_t count = 0;
  ForEachInBand(
      row, band, only && only->atypicality.weigher.probabilities,
      [&](Vector vector, auto held) HWY_ATTR {
        if (only)
          held = hn::And(held, hn::Le(Atypicalities(vector, only->atypicality), All(only->radius)));
        least = hn::MaskedMinOr(least, held, least, vector);
        greatest = hn::MaskedMaxOr(greatest, held, greatest, vector);
        count += hn::CountTrue(floats, held);
      },
      [] {});
  return {.count = count,
          .least = hn::ReduceMin(floats, least),
          .greatest = hn::ReduceMax(floats, greatest)};
}

HWY_FLATTEN Sums SumDeviations(const Chunked& row, const Band& band, const Deviations& summand) {
  const Floats floats;
  const hn::Repartition<uint64_t, Floats> wide;
  auto firsts = hn::Zero(wide);
  auto seconds = hn::Zero(wide);
  auto thirds = hn::Zero(wide);
  Vector least = All(kInfinity);
  size_t count = 0;
  ForEachInBand(
      row, band, summand.probabilities,
      [&](Vector vector, auto held) HWY_ATTR {
        const Vector half = summand.probabilities
                                ? LogRatios(vector, summand.max, -0.5)
                                : hn::Sub(All(summand.max * 0.5F), hn::Mul(vector, All(0.5F)));
        const Vector scaled = hn::IfThenElseZero(
            held, hn::Min(hn::Mul(half, All(summand.steps_per_half)), All(0x1p30F)));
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
HWY_EXPORT(FindNarrowMaxima);
HWY_EXPORT(CopyUpTo);
HWY_EXPORT(WeighChunks);
HWY_EXPORT(WeighEach);
HWY_EXPORT(Gather);
HWY_EXPORT(SplitByKey);
HWY_EXPORT(WeighAll);
HWY_EXPORT(SumExtremes);
HWY_EXPORT(CountGreater);
HWY_EXPORT(SumSurprises);
HWY_EXPORT(SumByGroup);
HWY_EXPORT(SumDeviations);
HWY_EXPORT(SimdTarget);

void Widen(const Row& row, float* values) { HWY_DYNAMIC_DISPATCH(Widen)(row, values); }

float FindMaxima(std::span<const float> values, float* maxima) {
  return HWY_DYNAMIC_DISPATCH(FindMaxima)(values, maxima);
}

bool FindNarrowMaxima(const Row& row, float* maxima) {
  return HWY_DYNAMIC_DISPATCH(FindNarrowMaxima)(row, maxima);
}

void CopyUpTo(const Chunked& row, const Band& band, float* out, float* maxima) {
  HWY_DYNAMIC_DISPATCH(CopyUpTo)(row, band, out, maxima);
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

Split SplitByKey(std::span<const float> values, const Ranking& ranking, const Band& keys,
                 float* out) {
  return HWY_DYNAMIC_DISPATCH(SplitByKey)(values, ranking, keys, out);
}

uint64_t WeighAll(std::span<const float> values, const Weigher& weigher) {
  return HWY_DYNAMIC_DISPATCH(WeighAll)(values, weigher);
}

Sums SumExtremes(const Chunked& row, const Band& band, const TypicalExtremes* only) {
  return HWY_DYNAMIC_DISPATCH(SumExtremes)(row, band, only);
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

Sums SumByGroup(std::span<const float> values, const Weigher& row, bool entropy) {
  return HWY_DYNAMIC_DISPATCH(SumByGroup)(values, row, entropy);
}

const char* SimdTarget() { return HWY_DYNAMIC_DISPATCH(SimdTarget)(); }

}  // namespace tokendraw::cpu
#endif
