// A row for many races: a few likely tokens on both sides of the groups' borders.
#ifndef KERNELS_TESTING_RACE_ROW_H_
#define KERNELS_TESTING_RACE_ROW_H_

#include <array>
#include <vector>

#include "kernels/contract/race.h"

namespace tokendraw::testing {

struct RaceRow {
  static constexpr std::array<int32_t, 10> kIds = {0, 1, 126, 127, 128, 129, 255, 256, 257, 299};
  static constexpr Params kParams{.temperature = 0.8, .seed = 11, .draw = Draw::kRace};

  RaceRow() {
    for (size_t i = 0; i < kIds.size(); ++i)
      values[kIds[i]] = 0.25F * static_cast<float>(i * 7 % 10);
  }

  // By the definition alone.
  int32_t Winner(uint32_t stream, uint32_t sample) const {
    Params params = kParams;
    params.stream = stream;
    const Race race(WordsOf(params, sample), params.temperature, false);
    Runner best;
    for (const int32_t id : kIds) {
      if (const Runner runner = race.Run(id, values[id]); runner.Beats(best)) best = runner;
    }
    return best.id;
  }

  std::vector<float> values = std::vector(300, -kInfinity);
};

}  // namespace tokendraw::testing

#endif  // KERNELS_TESTING_RACE_ROW_H_
