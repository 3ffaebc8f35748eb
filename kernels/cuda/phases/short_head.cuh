// Phases 3 and 4 for the commonest case, a head of a few dozen tokens and one draw, finished in one
// block.
//
// A token passes top-k by the count of the tokens strictly greater, and top-p by their weight. With
// so few tokens it is quickest to compare each with all the others. Then a thread takes each token
// through the filters and the draw.
#ifndef KERNELS_CUDA_PHASES_SHORT_HEAD_CUH_
#define KERNELS_CUDA_PHASES_SHORT_HEAD_CUH_

#include "kernels/contract/sums.h"
#include "kernels/cuda/phases/race.cuh"
#include "kernels/cuda/phases/setup.cuh"

namespace tokendraw::cuda {

inline constexpr int kShortHead = 256;

// A count and a weight in one word, so that one addition serves both.
struct Amount {
  static constexpr uint64_t kOne = uint64_t{1} << 52;

  uint64_t bits;

  TD_DEVICE int count() const { return static_cast<int>(bits / kOne); }
  TD_DEVICE uint64_t weight() const { return bits % kOne; }
};

struct ShortHeadStorage {
  struct alignas(16) Entry {
    Candidate token;
    Amount own;
  };

  // How a token stands among the others.
  struct alignas(16) Standing {
    Amount greater;
    int32_t id_order;
    float score;  // a rough one, in a race
  };

  static constexpr int kPadding = 16;

  Entry entries[kShortHead + kPadding];
  Standing standings[kShortHead];
  Entry reordered[kShortHead];

  TD_DEVICE void Put(int index, const Candidate& token, const Weigher& weigher) {
    entries[index] = {token, {Amount::kOne + weigher(token.value)}};
  }

  // For the block. Tokens that count for nothing follow the last, so that a loop needs no
  // remainder.
  TD_DEVICE void Pad(int count) {
    const int i = kThreads - 1 - ThreadId();
    if (i < kPadding) entries[count + i] = {{-kInfinity, INT32_MAX}};
  }

  // For a warp: calls visit(entry, standing) for each lane's tokens, and with -inf for a few that
  // are not there.
  template <int kAtOnce = 3, typename Visit>
  TD_DEVICE void ForEach(int count, Visit visit) const {
#pragma unroll 1
    for (int first = 0; first < count; first += 32 * kAtOnce) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) Take(first + 32 * i + LaneId(), count, visit);
    }
  }

  template <typename Visit>
  TD_DEVICE void Take(int index, int count, Visit visit) const {
    Entry entry = entries[min(index, count - 1)];
    const Standing standing = standings[min(index, count - 1)];
    if (index >= count) entry.token.value = -kInfinity;
    visit(entry, standing);
  }
};

// Top-p's total, if it is more than the head's own. A race can do with a rough one.
struct RowTotal {
  bool given = false;
  uint64_t weight = 0;
  uint64_t margin = 0;
};

// A token is kept if it is in the band, and those greater stay below the count and the weight.
struct Cuts {
  Band band;
  int count = kShortHead;
  uint64_t weight = Amount::kOne;
  uint64_t sure_weight = Amount::kOne;  // less than `weight`, if the total was rough

  TD_DEVICE bool Keep(float value, const Amount& greater) const {
    return (greater.count() < count) & (greater.weight() < weight) & (value >= band.low) &
           (value <= band.high);
  }
};

// For a whole block. Its entries are put and padded before a __syncthreads.
class ShortHead {
 public:
  TD_DEVICE ShortHead(ShortHeadStorage& storage, const Team& team, const TaskStorage& task,
                      float max, int count)
      : storage_(storage), team_(team), task_(task), max_(max), count_(count) {}

  TD_DEVICE void Compare() const {
    if (task_.plan.race) {
      Score();
      Measure<false>();
    } else {
      Measure<true>();
    }
    __syncthreads();  // every token's standing is written before it is read
  }

  // By top-k, top-p and min-p. Only warps that have a token get them.
  TD_DEVICE Cuts Cut(const RowTotal& total) const {
    const Plan& plan = task_.plan;
    if (!HasTokens()) return {};
    Cuts cuts{{plan.MinPCutoff(max_), max_}, plan.top_k > 0 ? plan.top_k : kShortHead};
    if (!plan.top_p) return cuts;
    const uint64_t limit = plan.TopPLimit(total.given ? total.weight : OwnTotal(cuts));
    cuts.weight = limit + total.margin;
    cuts.sure_weight = limit - min(limit, total.margin);
    return cuts;
  }

  // Writes the token, unless a race is close or the total too rough to tell. It returns which.
  TD_DEVICE bool Draw(const Cuts& cuts) const {
    if (!task_.plan.race) return DrawCumulative(cuts), true;
    // The winner among those that may be kept is the token, if it surely is kept.
    if (HasTokens()) {
      Leaders own;
      storage_.Take(ThreadId(), count_, [&](const Entry& entry, const Standing& standing) {
        own.Add({0, standing.greater.weight() < cuts.sure_weight ? entry.token.id : -1},
                cuts.Keep(entry.token.value, standing.greater) ? standing.score : -kInfinity);
      });
      team_.block().Contribute(own);
    }
    __syncthreads();  // every warp's part is written before the first warp reads them
    int32_t token = 0;
    if (team_.warp == 0) {
      const Leaders leaders = team_.block().Contributed<Leaders>(CeilDiv<unsigned>(count_, 32));
      token = leaders.Decide(task_.RaceOf(0)) ? leaders.id : -1;
    }
    return Write(token);
  }

  // Likewise by the definition, which only a rough total can defeat.
  TD_DEVICE bool RaceExactly(const Cuts& cuts) const {
    return Write(team_.warp == 0 ? ExactWinner(cuts) : 0);
  }

 private:
  using Entry = ShortHeadStorage::Entry;
  using Standing = ShortHeadStorage::Standing;

  // The first thread's token, or -1.
  TD_DEVICE bool Write(int32_t token) const {
    if (ThreadId() == 0) task_.results.tokens.Set(0, token);
    return __syncthreads_and(token >= 0);
  }

  TD_DEVICE int32_t ExactWinner(const Cuts& cuts) const {
    Winner own;
    bool doubt = false;
    storage_.ForEach<1>(count_, [&](const Entry& entry, const Standing& standing) {
      if (!cuts.Keep(entry.token.value, standing.greater)) return;
      own.Add(task_.RaceOf(0), entry.token.id, entry.token.value);
      doubt |= standing.greater.weight() >= cuts.sure_weight;
    });
    // Only a row that is rewritten under the kernel can have no runner.
    return __any_sync(kAllLanes, doubt) ? -1 : max(own.OverWarp().id, 0);
  }

  TD_DEVICE bool HasTokens() const { return 32 * team_.warp < count_; }

  // The last warps have the least to measure.
  TD_DEVICE void Score() const {
    const int first = 16 * (kWarps - 1 - team_.warp);
    if (first >= count_) return;
    const int index = first + LaneId() / 2;
    const Candidate token = storage_.entries[min(index, count_ - 1)].token;
    const float score = RoughScoreInPairs(task_.RaceOf(0), token.id, token.value);
    if (LaneId() % 2 == 0) storage_.standings[index].score = score;
  }

  // Four lanes share a token.
  template <bool kOrderIds>
  TD_DEVICE void Measure() const {
#pragma unroll 1
    for (int first = 8 * team_.warp; first < count_; first += 8 * kWarps) {
      const int index = first + LaneId() / 4;
      const Candidate own = storage_.entries[min(index, count_ - 1)].token;
      uint64_t greater = 0;
      int id_order = 0;
#pragma unroll 1
      for (int others = 0; others < count_; others += ShortHeadStorage::kPadding) {
#pragma unroll
        for (int i = 0; i < ShortHeadStorage::kPadding; i += 4) {
          const Entry other = storage_.entries[others + i + LaneId() % 4];
          if (other.token.value > own.value) greater += other.own.bits;
          if (kOrderIds) id_order += other.token.id < own.id;
        }
      }
#pragma unroll
      for (int mask = 1; mask < 4; mask *= 2) {
        greater += __shfl_xor_sync(kAllLanes, greater, mask);
        if (kOrderIds) id_order += __shfl_xor_sync(kAllLanes, id_order, mask);
      }
      if (LaneId() % 4 != 0) continue;
      storage_.standings[index].greater = {greater};
      if (kOrderIds) storage_.standings[index].id_order = id_order;
    }
  }

  TD_DEVICE uint64_t OwnTotal(Cuts cuts) const {
    if (task_.plan.order != FilterOrder::kMinPFirst) cuts.band.low = kLowest;
    uint64_t total = 0;
    storage_.ForEach(count_, [&](const Entry& entry, const Standing& standing) {
      total += cuts.Keep(entry.token.value, standing.greater) ? entry.own.weight() : 0;
    });
    return WarpSum(total);
  }

  // The first token, in id order, at which the running weight passes the target.
  TD_DEVICE void DrawCumulative(const Cuts& cuts) const {
    if (ThreadId() < count_) {
      const Candidate token = storage_.entries[ThreadId()].token;
      const Standing standing = storage_.standings[ThreadId()];
      const Weigher weigher{cuts.band.high, task_.plan.draw_scale, task_.plan.probabilities};
      const uint64_t weight = weigher(token.value);
      storage_.reordered[standing.id_order] = {
          token, {cuts.Keep(token.value, standing.greater) ? weight : 0}};
    }
    __syncthreads();  // the weights are in id order before they are summed
    const Entry entry = ThreadId() < count_ ? storage_.reordered[ThreadId()] : Entry{};
    const Prefix weights = team_.block().PrefixOf(entry.own.bits, !HasTokens());
    if (!HasTokens()) return;
    // Only a row that is rewritten under the kernel can have no weight at all.
    if (Portion(task_.first_words.FirstTwo(), weights.total) - weights.before < entry.own.bits ||
        (weights.total == 0 && ThreadId() == 0)) {
      task_.results.tokens.Set(0, entry.token.id);
    }
  }

  ShortHeadStorage& storage_;
  const Team& team_;
  const TaskStorage& task_;
  const float max_;
  const int count_;
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_PHASES_SHORT_HEAD_CUH_
