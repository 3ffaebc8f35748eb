#include "kernels/testing/rows.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>

#include "absl/random/gaussian_distribution.h"
#include "kernels/contract/arithmetic.h"

namespace tokendraw::testing {
namespace {

std::vector<float> Gaussian(int vocab, double mean, double sigma, Random& random) {
  absl::gaussian_distribution<double> gaussian(mean, sigma);
  std::vector<float> row(vocab);
  for (float& value : row) value = static_cast<float>(gaussian(random));
  return row;
}

std::vector<float> Peaked(int vocab, int head_range, Random& random) {
  constexpr int kHead = 256;
  const double sigma = Uniform(random, 2, 3);
  const double top = Uniform(random, 0.2, 0.95);
  const double exponent = Uniform(random, 1.1, 1.6);
  std::vector<float> row = Gaussian(vocab, 0, sigma, random);
  const double log_total = std::log(vocab / (0.1 * (1 - top))) + sigma * sigma / 2;
  double zipf = 0;
  for (int rank = 2; rank <= kHead; ++rank) zipf += std::pow(rank, -exponent);
  for (int rank = std::min(kHead, vocab); rank >= 1; --rank) {
    const double share = rank == 1 ? top : 0.9 * (1 - top) * std::pow(rank, -exponent) / zipf;
    row[random() % std::min(vocab, head_range)] = static_cast<float>(log_total + std::log(share));
  }
  return row;
}

uint16_t ToF16(float value) {
  const auto sign = static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16 & 0x8000);
  if (std::isnan(value)) return sign | 0x7E00;
  if (std::isinf(value)) return sign | 0x7C00;
  return sign | std::bit_cast<uint32_t>(std::min(std::abs(value), 65504.0F) * 0x1p-112F) >> 13;
}

}  // namespace

double Uniform(Random& random, double low, double high) {
  return low + (high - low) * static_cast<double>(random() >> 11) * 0x1p-53;
}

std::vector<float> MakeRow(RowKind kind, int vocab, Random& random) {
  if (kind == RowKind::kPeaked) return Peaked(vocab, vocab, random);
  if (kind == RowKind::kCrowded) return Peaked(vocab, 1000, random);
  std::vector<float> row = Gaussian(vocab, kind == RowKind::kAllNegative ? -100 : 0, 1, random);
  const auto change = [&](auto how) { std::ranges::transform(row, row.begin(), how); };
  switch (kind) {
    case RowKind::kAllEqual:
      std::ranges::fill(row, float{row[0]});
      break;
    case RowKind::kAscending:
      std::ranges::sort(row);
      break;
    case RowKind::kDescending:
      std::ranges::sort(row, std::greater());
      break;
    case RowKind::kMostlyMasked:
      change([&, one_in = 2ULL << random() % 12, masked = random() % 4 ? -kInfinity : kLowest](
                 float value) { return random() % one_in == 0 ? 3 * value : masked; });
      break;
    case RowKind::kTieHeavy:
      change(
          [steps = 1 << random() % 5](float value) { return std::round(value * steps) / steps; });
      break;
    case RowKind::kNarrow:
      change([width = std::ldexp(1.0F, -static_cast<int>(random() % 22))](float value) {
        return 7 + value * width;
      });
      break;
    case RowKind::kEveryMagnitude:
      change(
          [&](float value) { return std::ldexp(value, static_cast<int>(random() % 270) - 150); });
      break;
    case RowKind::kSpecial: {
      const std::array<float, 6> specials = {NAN, -NAN, kInfinity, -kInfinity, 0.0F, -0.0F};
      change([](float value) { return -std::abs(value); });
      const float special = specials[random() % specials.size()];
      for (uint64_t i = random() % 4; i < 4; ++i) row[random() % vocab] = special;
      row[random() % vocab] = -0.0F;
      break;
    }
    default:
      break;
  }
  return row;
}

void Store(std::span<const float> values, Dtype dtype, std::byte* out) {
  for (const float value : values) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t stored = dtype == Dtype::kF32    ? bits
                            : dtype == Dtype::kBf16 ? bits >> 16
                                                    : ToF16(value);
    std::memcpy(out, &stored, dtype == Dtype::kF32 ? 4 : 2);
    out += ElementBytes(dtype);
  }
}

}  // namespace tokendraw::testing
