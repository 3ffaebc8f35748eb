// N-sigma before top-k on the GPU, where its rough spread is closest to deciding wrongly.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "kernels/cuda/reference_tokens.h"
#include "kernels/testing/rows.h"

namespace tokendraw::cuda {
namespace {

using testing::RowKind;

// Puts each output's cutoff next to the second greatest value, from far inside the margin of the
// rough spread to outside it.
std::vector<double> SigmasNearTheRunnerUp(std::vector<float> row, int outputs) {
  testing::Random random(row.size());
  std::erase(row, -kInfinity);
  std::ranges::sort(row, std::greater());
  const auto count = static_cast<double>(row.size());
  const double mean = std::accumulate(row.begin(), row.end(), 0.0) / count;
  double squares = 0;
  for (const float value : row) squares += (value - mean) * (value - mean);
  const double distance = row[0] - *std::ranges::upper_bound(row, row[0], std::greater());
  std::vector<double> sigmas(outputs, distance / std::sqrt(squares / count) * kSlack);
  for (double& each : sigmas)
    each *= 1 + (random() % 2 ? 1 : -1) * std::exp2(testing::Uniform(random, -24, -6));
  return sigmas;
}

TEST(Sigmas, ATokenAtTheCutoffIsJudgedExactly) {
  TD_NEED_GPU();
  for (const auto& [vocab, outputs] : {std::pair{1003, 1000}, {40'001, 100}}) {
    for (const RowKind kind :
         {RowKind::kPeaked, RowKind::kFlat, RowKind::kAllNegative, RowKind::kAscending}) {
      SCOPED_TRACE(testing::kRowKindNames[static_cast<int>(kind)]);
      testing::Random random(vocab);
      std::vector<float> row = testing::MakeRow(kind, vocab, random);
      for (int id = 0; kind == RowKind::kFlat && id < vocab; id += 7) row[id] = -kInfinity;
      const std::vector<double> sigmas = SigmasNearTheRunnerUp(row, outputs);
      for (const Draw draw : {Draw::kCumulative, Draw::kRace}) {
        // So hot that the runner-up, if it is kept, wins half the draws.
        const Params common{.temperature = 1000, .top_k = 20, .seed = 6, .draw = draw};
        ExpectReferenceTokens(row, common, TD_PARAM_INDEX(top_n_sigma), sigmas);
      }
    }
  }
}

}  // namespace
}  // namespace tokendraw::cuda
