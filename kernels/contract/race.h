// The race: every token arrives after a random time, and the greatest z - T ln(time) wins. The
// times do not depend on the logits, so logits that move a little rarely change the winner.
//
// Working out a time for every token would be slow. So ids form groups, and one random number says
// when a group's first member, its leader, arrives. The others come later. Once any token has set
// a pace, that gives each group a limit, and only a logit from the limit up can still win.
#ifndef KERNELS_CONTRACT_RACE_H_
#define KERNELS_CONTRACT_RACE_H_

#include "kernels/contract/arithmetic.h"

namespace tokendraw {

struct Runner {
  double score = -kInfinity;
  double time = kInfinity;
  int32_t id = -1;
  float value = -kInfinity;

  TD_SHARED bool Beats(const Runner& other) const {
    if (score != other.score) return score > other.score;
    return time != other.time ? time < other.time : id < other.id;
  }
};

// A kept token, with an estimate of ln(time). Any such is a valid pace, and a better one prunes
// more.
struct Pace {
  float value = -kInfinity;
  float log_time = 0;
};

class Race {
 public:
  // An estimated ln(time) is within 2^-14 of the truth, so this covers the errors of several.
  static constexpr float kMargin = 0x1p-11F;

  struct Group {
    float log_first;  // an estimate
    int32_t leader;
  };

  TD_SHARED Race(const RandomWords& words, double temperature, bool probabilities)
      : words_(words), temperature_(temperature), probabilities_(probabilities) {}

  // The definition.
  TD_SHARED Runner Run(int32_t id, float value) const {
    const RandomWords group = Bits(id / kGroup, 0);
    const double later = Wait(Bits(id, 1));
    const bool leads = (id ^ group.word[2]) % kGroup == 0;
    const double time = Wait(group) / kGroup + (leads ? 0 : later);
    const double logit = probabilities_ && value < kInfinity ? Log(value) : value;
    return {std::fma(-temperature_, Log(time), logit), time, id, value};
  }

  // The rest only prunes, and need not give the same bits everywhere.
  TD_SHARED Group Estimate(int32_t group) const {
    const RandomWords bits = Bits(group, 0);
    return {RoughLog(RoughWait(bits) * (1.0F / kGroup)),
            group * kGroup + static_cast<int32_t>(bits.word[2] % kGroup)};
  }

  TD_SHARED Pace Estimate(int32_t id, float value) const {
    const RandomWords group = Bits(static_cast<uint32_t>(id) / kGroup, 0);
    const float later = RoughWait(Bits(id, 1));
    const bool leads = (id ^ group.word[2]) % kGroup == 0;
    return {value, RoughLog(RoughWait(group) * (1.0F / kGroup) + (leads ? 0 : later))};
  }

  TD_SHARED float RoughScore(const Pace& pace) const {
    if (pace.value == -kInfinity) return -kInfinity;
    const float logit = probabilities_ ? RoughLog(pace.value) : pace.value;
    return std::fma(-rough_temperature_, pace.log_time, logit);
  }

  // Whether the best rough score is surely the winner's. Not if it is infinite or NaN.
  TD_SHARED bool Decides(float best, float second) const { return best - second > Doubt(best); }

  TD_SHARED Pace Better(const Pace& one, const Pace& other) const {
    const float first = RoughScore(one);
    const float second = RoughScore(other);
    const bool earlier = first == second && other.log_time < one.log_time;
    return second > first || earlier || one.value == -kInfinity ? other : one;
  }

  // A value below this loses to the pace, in a group with that estimate.
  TD_SHARED float Limit(const Pace& pace, float log_first) const {
    if (!(pace.value > -kInfinity)) return kLowest;
    const float lag = log_first - pace.log_time - 2 * kMargin;
    if (pace.value == kInfinity) return lag > 0 ? NAN : kInfinity;  // nothing reaches NaN
    // Rounding the result cannot pass over a float, and the temperature errs on the safe side.
    const float temperature =
        lag < 0 ? rough_temperature_ + kTiny : std::fmin(rough_temperature_, 1 / kTiny) - kTiny;
    const float least = std::fmax(kLowest, probabilities_ ? pace.value * std::exp(lag)
                                                          : std::fma(temperature, lag, pace.value));
    // Whatever arrives later needs a greater value. That prunes where a tiny T makes scores tie.
    return lag > 0 ? std::fmax(least, FromKey(ToKey(pace.value) + 1)) : least;
  }

 private:
  static constexpr float kTiny = 1e-30F;  // more than a float loses near 0

  // How far two rough scores near this one can be out between them.
  TD_SHARED float Doubt(float score) const {
    return rough_temperature_ * (kMargin / 2) + std::fabs(score) * 0x1p-21F + kTiny;
  }

  TD_SHARED static float RoughWait(const RandomWords& bits) {
    const auto fraction = [](uint32_t high, uint32_t low) {
      return std::fma(static_cast<float>(high), 0x1p-32F,
                      static_cast<float>((low & ~0xFFFU) | 0x800) * 0x1p-64F);
    };
    // Near 1, a float of the uniform number would lose the digits that matter.
    const float rest = fraction(~bits.word[1], ~bits.word[0]);
    const float series =
        rest * std::fma(rest, std::fma(rest, std::fma(rest, 0.25F, 1.0F / 3), 0.5F), 1.0F);
    const float direct = -RoughLog(fraction(bits.word[1], bits.word[0]));
    return rest < 0x1p-5F ? series : direct;
  }

  TD_SHARED static float RoughLog(float value) {
#ifdef __CUDA_ARCH__
    return __logf(value);
#else
    // As Log does it. Unlike std::log, a loop over this can be vectorised.
    const bool tiny = value < 0x1p-100F;
    const auto bits = std::bit_cast<int32_t>(tiny ? value * 0x1p60F : value);
    const int32_t exponent = (bits - 0x3F3504F3) >> 23;
    const auto mantissa = std::bit_cast<float>(bits - exponent * (1 << 23));
    const float ratio = (mantissa - 1) / (mantissa + 1);
    const float square = ratio * ratio;
    const float series = 2 + square * (2.0F / 3 + square * (2.0F / 5 + square * (2.0F / 7)));
    return static_cast<float>(exponent - (tiny ? 60 : 0)) * static_cast<float>(kLn2) +
           series * ratio;
#endif
  }

  TD_SHARED static double Wait(const RandomWords& bits) {
    return -Log((static_cast<double>(bits.FirstTwo() >> 12) + 0.5) * 0x1p-52);
  }

  TD_SHARED RandomWords Bits(uint32_t index, uint32_t level) const {
    return Philox(words_.FirstTwo(), {index, level, words_.word[2], words_.word[3]});
  }

  RandomWords words_;
  double temperature_;
  bool probabilities_;
  float rough_temperature_ = static_cast<float>(temperature_);
};

}  // namespace tokendraw

#endif  // KERNELS_CONTRACT_RACE_H_
