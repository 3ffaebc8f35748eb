#include "kernels/cpu/batch_sampler.h"

#include <sched.h>

#include <atomic>
#include <future>

#include "kernels/contract/tidy.h"

namespace tokendraw::cpu {

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

std::unique_ptr<CpuSampler> BatchSampler::Borrow() {
  const Lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<CpuSampler>();
  std::unique_ptr<CpuSampler> sampler = std::move(idle_.back());
  idle_.pop_back();
  return sampler;
}

void BatchSampler::Sample(const Batch& batch) {
  // Fewer logits are sampled sooner than a thread starts.
  constexpr int64_t kLogitsPerThread = 200'000;
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    std::unique_ptr<CpuSampler> sampler = Borrow();
    for (int64_t output = 0; (output = next++) < batch.outputs;)
      sampler->Sample(TaskOf(batch, output));
    const Lock lock(mutex_);
    idle_.push_back(std::move(sampler));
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
    const auto result = [&](int index) { return batch.results[index].Flat(output); };
    if (batch.wanted.tidy) Tidy(result, 0, 1, [](bool condition) { return condition; });
  }
}

}  // namespace tokendraw::cpu
