// The table of an output's parameters. A line here gives a parameter its field in Params, its
// column in a Batch, its check with the message, its staging, its name in the C ABI and in Python,
// and the reading of the field of that name from sampler.proto.
#ifndef KERNELS_CONTRACT_PARAMS_H_
#define KERNELS_CONTRACT_PARAMS_H_

#include <cfloat>
#include <type_traits>

#include "kernels/contract/types.h"

namespace tokendraw {

// The numbers are those of sampler.proto and tokendraw.h.
enum class FilterOrder : int64_t { kDefault, kTopKFirst, kJoint, kMinPFirst, kTemperatureLast };
enum class Draw : int64_t { kDefault, kCumulative, kRace };

// X(name, type, default, least, most, whether it belongs to one of the rarer filters, what an error
// says is allowed). Every type has 8 bytes.
// clang-format off
#define TD_PARAMS(X)                                                                                     \
  X(temperature, double, 1, 0, DBL_MAX, false, "finite and at least 0; for probabilities, 0 or 1")       \
  X(top_p, double, 1, 0, 1, false, "in [0, 1]")                                                          \
  X(min_p, double, 0, 0, 1, false, "in [0, 1]")                                                          \
  X(top_k, int64_t, 0, -1, INT64_MAX, false, "positive, or 0 or -1 for off")                             \
  X(seed, uint64_t, 0, 0, UINT64_MAX, false, "64 bits")                                                  \
  X(offset, uint64_t, 0, 0, UINT64_MAX, false, "64 bits")                                                \
  X(stream, int64_t, 0, 0, UINT32_MAX, false, "in [0, 4294967295]")                                      \
  X(filter_order, FilterOrder, 0, 0, 4, false, "in [0, 4]")                                              \
  X(repetition_penalty, double, 1, 0x1p-149, FLT_MAX, false, "finite and above 0; for probabilities, 1") \
  X(frequency_penalty, double, 0, -FLT_MAX, FLT_MAX, false, "finite; for probabilities, 0")              \
  X(presence_penalty, double, 0, -FLT_MAX, FLT_MAX, false, "finite; for probabilities, 0")               \
  X(draw, Draw, 0, 0, 2, false, "in [0, 2]")                                                             \
  X(top_n_sigma, double, 0, -DBL_MAX, DBL_MAX, true, "finite")                                           \
  X(typical_p, double, 1, 0, 1, true, "in [0, 1]")                                                       \
  X(epsilon_cutoff, double, 0, 0, 1, true, "in [0, 1]")                                                  \
  X(eta_cutoff, double, 0, 0, 1, true, "in [0, 1]")                                                      \
  X(xtc_threshold, double, 0, 0, 1, true, "in [0, 1]")                                                   \
  X(xtc_probability, double, 0, 0, 1, true, "in [0, 1]")                                                 \
  X(min_keep, int64_t, 0, 0, UINT32_MAX, true, "in [0, 4294967295]")
// clang-format on

#define TD_NAME(name, ...) #name,
#define TD_MEMBER(name, ...) T name{};

struct Params {
#define TD_FIELD(name, type, preset, ...) type name = static_cast<type>(preset);
  TD_PARAMS(TD_FIELD)
#undef TD_FIELD
};

inline constexpr const char* kParamNames[] = {TD_PARAMS(TD_NAME)};
inline constexpr int kNumParams = sizeof(Params) / sizeof(uint64_t);
#define TD_PARAM_INDEX(name) static_cast<int>(offsetof(::tokendraw::Params, name) / 8)

TD_SHARED constexpr bool IsRealParam(int index) {
#define TD_BIT(name, type, ...) | uint64_t{std::is_same_v<type, double>} << TD_PARAM_INDEX(name)
  return (0 TD_PARAMS(TD_BIT)) >> index & 1;
#undef TD_BIT
}

constexpr bool IsRareParam(int index) {
#define TD_RARE(name, type, preset, least, most, rare, allowed) rare,
  constexpr bool kRare[] = {TD_PARAMS(TD_RARE)};
#undef TD_RARE
  return kRare[index];
}

// The parameters by their place in the table, as an array of words.
using ParamWord [[gnu::may_alias]] = uint64_t;

TD_SHARED Element GetParam(const Params& params, int index) {
  return {reinterpret_cast<const ParamWord*>(&params)[index],
          IsRealParam(index) ? Dtype::kF64 : Dtype::kI64};
}

TD_SHARED uint64_t ParamBits(int index, Element value) {
  return IsRealParam(index) ? std::bit_cast<uint64_t>(value.Real()) : value.Integer();
}

TD_SHARED void SetParam(Params& params, int index, Element value) {
  reinterpret_cast<ParamWord*>(&params)[index] = ParamBits(index, value);
}

TD_SHARED bool Races(const Params& params) { return params.draw != Draw::kCumulative; }

// The index of a parameter that is out of range, or -1.
TD_SHARED int FindBadParam(const Params& params, bool probabilities) {
  int bad = -1;
  const auto within = []<typename T>(T value, T least, T most) {
    return value >= least && value <= most;
  };
#define TD_CHECK(name, type, preset, least, most, ...) \
  if (!within(params.name, type(least), type(most))) bad = TD_PARAM_INDEX(name);
  TD_PARAMS(TD_CHECK)
#undef TD_CHECK
  if (!probabilities) return bad;
  if (params.temperature != 0 && params.temperature != 1) return TD_PARAM_INDEX(temperature);
  if (params.repetition_penalty != 1) return TD_PARAM_INDEX(repetition_penalty);
  if (params.frequency_penalty != 0) return TD_PARAM_INDEX(frequency_penalty);
  return params.presence_penalty != 0 ? TD_PARAM_INDEX(presence_penalty) : bad;
}

}  // namespace tokendraw

#endif  // KERNELS_CONTRACT_PARAMS_H_
