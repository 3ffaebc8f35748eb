#include "kernels/cpu/batch_sampler.h"

#include <sched.h>

#include <future>
#include <memory>
#include <vector>

#include "kernels/contract/tidy.h"

namespace tokendraw::cpu {

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

BatchSampler::~BatchSampler() {
  for (const std::atomic<CpuSampler*>& idle : idle_) delete idle.load();
}

CpuSampler* BatchSampler::Borrow() {
  for (std::atomic<CpuSampler*>& idle : idle_) {
    if (CpuSampler* sampler = idle.load() ? idle.exchange(nullptr) : nullptr) return sampler;
  }
  return new CpuSampler;
}

void BatchSampler::GiveBack(CpuSampler* sampler) {
  for (std::atomic<CpuSampler*>& idle : idle_) {
    if (CpuSampler* none = nullptr; idle.compare_exchange_strong(none, sampler)) return;
  }
  delete sampler;
}

void BatchSampler::Sample(const Batch& batch) {
  // Fewer logits are sampled sooner than a thread starts.
  constexpr int64_t kLogitsPerThread = 200'000;
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    std::unique_ptr<CpuSampler> sampler(Borrow());
    for (int64_t output = 0; (output = next++) < batch.outputs;)
      sampler->Sample(TaskOf(batch, output));
    GiveBack(sampler.release());
  };
  const int64_t threads =
      std::min({threads_, batch.outputs, batch.outputs * batch.logits.width / kLogitsPerThread});
  std::vector<std::future<void>> helpers;
  // Where no thread can be started, the work is deferred and finds nothing left.
  for (int64_t i = 1; i < threads; ++i)
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();

  for (int64_t output = 0; output < batch.outputs; ++output) {
    if (batch.drafted && PositionOf(batch, output).node == 0) FollowDraft(batch, output);
    if (!batch.wanted.tidy || batch.wanted.TokensOnly()) continue;
    const Results results = ResultsOf(batch, output);
    if (results.tokens[0].Integer() < 0) {
      FillResults([&](int index) { return results[index]; }, 0, 1);
    } else {
      SortTop(results.top_ids, results.top_logprobs.As<float>(), 0, 1, [] {});
    }
  }
}

}  // namespace tokendraw::cpu
