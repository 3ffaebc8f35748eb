// A race reads the row again for every sample. So that a long one keeps no worker for long, an
// output's samples are drawn in rounds, which queue like outputs and are put together again here.
#ifndef SERVER_ENGINE_ROUNDS_H_
#define SERVER_ENGINE_ROUNDS_H_

#include <cstdint>
#include <functional>
#include <unordered_map>
#include <vector>

#include "kernels/batch/batch.h"
#include "kernels/mutex.h"

namespace tokendraw {

class Rounds {
 public:
  // The batch outlives this.
  explicit Rounds(const Batch& batch);

  // For each output. Most batches have one.
  int64_t count() const { return count_; }

  // The batch that draws that round. Only the first reports what is the same for all samples.
  Batch Of(int64_t round) const;

  // Any thread may add a round, and the one that adds an output's last calls `done`.
  void Add(int64_t output, int64_t round, const Results& results,
           const std::function<void(const Results&)>& done);

 private:
  struct Unfinished {
    int64_t rounds = 0;
    EachResult<std::vector<uint32_t>> words;
  };

  const Batch& batch_;
  const int64_t samples_each_;
  const int64_t count_;
  Mutex mutex_;
  std::unordered_map<int64_t, Unfinished> unfinished_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tokendraw

#endif  // SERVER_ENGINE_ROUNDS_H_
