// Makes one output's results ready to show: the top N in order, and fixed values where the output
// has no token. Threads share the work when each takes every `step`th element from its `first`.
#ifndef KERNELS_CONTRACT_TIDY_H_
#define KERNELS_CONTRACT_TIDY_H_

#include <cmath>

#include "kernels/contract/results.h"

namespace tokendraw {

// result(index) gives a result's View. any(condition) is a barrier, and tells whether the condition
// holds for any of the threads.
template <typename Result, typename Any>
TD_SHARED void Tidy(Result result, int first, int step, Any any) {
#define TD_RESULT(name) result(offsetof(Results, name) / sizeof(View))
  if (TD_RESULT(tokens)[0].Integer() < 0) {
    const auto fill = [&](const View& view, auto value) {
      for (int i = first; i < view.size; i += step) view.Set(i, value);
    };
#define TD_FILL(name, dtype, size, failed)                  \
  if (offsetof(Results, name) > offsetof(Results, reasons)) \
    fill(TD_RESULT(name), std::conditional_t<IsReal(Dtype::dtype), float, int32_t>(failed));
    TD_RESULTS(TD_FILL)
#undef TD_FILL
    return;
  }
  const View ids = TD_RESULT(top_ids);
  auto* logprobs = TD_RESULT(top_logprobs).template As<float>();
#undef TD_RESULT
  const auto misplaced = [&](int i, int j) {
    return logprobs[i] != logprobs[j] ? logprobs[i] < logprobs[j]
                                      : ids[i].Integer() > ids[j].Integer();
  };
  bool unsorted = false;
  for (int i = first; i + 1 < ids.size; i += step) unsorted |= misplaced(i, i + 1);
  if (!any(unsorted)) return;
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
      any(false);
    }
  }
}

}  // namespace tokendraw

#endif  // KERNELS_CONTRACT_TIDY_H_
