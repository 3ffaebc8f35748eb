// Makes one output's results ready to show: the top N in order, and fixed values where the output
// has no token. Threads share the work when each takes every `step`th element from its `first`.
#ifndef KERNELS_CONTRACT_TIDY_H_
#define KERNELS_CONTRACT_TIDY_H_

#include <cmath>

#include "kernels/contract/results.h"

namespace tokendraw {

// For an output without a token. result(index) gives a result's View.
template <typename Result>
TD_SHARED void FillResults(Result result, int first, int step) {
  const auto fill = [&](const View& view, auto value) {
    TD_NO_UNROLL
    for (int i = first; i < view.size; i += step) view.Set(i, value);
  };
#define TD_FILL(name, dtype, size, failed)                  \
  if (offsetof(Results, name) > offsetof(Results, reasons)) \
    fill(result(offsetof(Results, name) / sizeof(View)),    \
         std::conditional_t<IsReal(Dtype::dtype), float, int32_t>(failed));
  TD_RESULTS(TD_FILL)
#undef TD_FILL
}

template <typename Barrier>
TD_SHARED void SortTop(const View& ids, float* logprobs, int first, int step, Barrier barrier) {
  const auto misplaced = [&](int i, int j) {
    return logprobs[i] != logprobs[j] ? logprobs[i] < logprobs[j]
                                      : ids[i].Integer() > ids[j].Integer();
  };
  // A bitonic sort whose comparisons all point one way, so that it takes any size.
  for (int run = 2; run / 2 < ids.size; run *= 2) {
    for (int mask = run - 1; mask > 0; mask = mask == run - 1 ? run / 4 : mask / 2) {
      for (int i = first; i < ids.size; i += step) {
        const int j = i ^ mask;
        if (j < i || j >= ids.size || !misplaced(i, j)) continue;
        const auto id = static_cast<int32_t>(ids[i].Integer());
        const float logprob = logprobs[i];
        ids.Set(i, static_cast<int32_t>(ids[j].Integer()));
        ids.Set(j, id);
        logprobs[i] = logprobs[j];
        logprobs[j] = logprob;
      }
      barrier();
    }
  }
}

}  // namespace tokendraw

#endif  // KERNELS_CONTRACT_TIDY_H_
