#include "server/engine/rounds.h"

#include <algorithm>
#include <cstring>

namespace tokendraw {
namespace {

// About 20 ms of a CPU core at worst.
constexpr int64_t kLogitsPerRound = 1 << 24;

}  // namespace

Rounds::Rounds(const Batch& batch)
    : batch_(batch),
      samples_each_(MayRace(batch) ? kLogitsPerRound / batch.logits.width : kMaxSamples),
      count_(CeilDiv(batch.wanted.num_samples, samples_each_)) {}

Batch Rounds::Of(int64_t round) const {
  Batch part = batch_;
  if (round > 0) {
    part.wanted = {.logprob_kind = batch_.wanted.logprob_kind};
    part.logprob_token_ids = part.target_ids = {};
  }
  part.wanted.first_sample = round * samples_each_;
  part.wanted.num_samples =
      std::min(samples_each_, batch_.wanted.num_samples - part.wanted.first_sample);
  return part;
}

void Rounds::Add(int64_t output, int64_t round, const Results& results,
                 const std::function<void(const Results&)>& done) {
  Results whole = batch_.Shapes();
  Lock lock(mutex_);
  Unfinished& unfinished = unfinished_[output];
  for (int i = 0; i < kNumResults; ++i) {
    std::vector<uint32_t>& words = unfinished.words[i];
    words.resize(whole[i].size);
    whole[i].data = words.empty() ? nullptr : words.data();
    // A round that fails, because the caller has rewritten its buffer, fails the output.
    const bool no_news = &results[i] == &results.reasons && results.reasons[0].Integer() == 0;
    if (!results[i] || no_news) continue;
    const bool per_sample = results[i].size < whole[i].size;
    std::memcpy(&words[per_sample ? round * samples_each_ : 0], results[i].data,
                sizeof(uint32_t) * results[i].size);
  }
  if (++unfinished.rounds < count_) return;
  const auto finished = unfinished_.extract(output);
  lock.Unlock();
  done(whole);
}

}  // namespace tokendraw
