// A row of values with its chunks' maxima, which answers the sampler's questions while reading
// little of the row again. It keeps its buffers from row to row.
#ifndef KERNELS_CPU_ROW_INDEX_H_
#define KERNELS_CPU_ROW_INDEX_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/contract/arithmetic.h"
#include "kernels/cpu/select.h"

namespace tokendraw::cpu {

class RowIndex {
 public:
  // Returns the maximum, or NaN. `values` must stay unchanged until the next Reset.
  float Reset(std::span<const float> values);
  // Likewise for 16-bit logits, of which only the k greatest will be asked about. It widens just
  // the chunks that may hold one, and takes the others for -inf.
  float ResetToHead(const Row& row, int k);
  // Becomes a copy of `row`, which may be its own, without the values above the band. Only
  // questions about the band may follow, because chunks that lie below it are not copied.
  void ResetToBand(Chunked row, const Band& band);

  const Chunked& chunks() const { return row_; }
  float operator[](int id) const { return row_.values[id]; }
  int CountGreater(float value) const { return cpu::CountGreater(row_, value); }

  // The k-th largest value, or `floor` if that is higher.
  float KthLargest(int k, float floor);

  // The weight from `cutoff` up.
  uint64_t Weigh(float cutoff, const Weigher& weigher);

  // The first id whose running weight exceeds `target`. Follows Weigh with the same arguments.
  int IdAtWeight(uint64_t target, float cutoff, const Weigher& weigher) const;

  // The highest value that, with those above it, has that fraction of the weight from
  // `counted_from` up; or `floor` if that is higher.
  float CutoffAtWeight(uint64_t fraction, float counted_from, float floor, const Weigher& weigher);

  // Calls visit(id, value) from `cutoff` up, in id order.
  template <typename Visit>
  void ForEach(float cutoff, Visit visit) const {
    for (size_t chunk = 0; chunk < maxima_.size(); ++chunk) {
      if (maxima_[chunk] < cutoff) continue;
      const size_t end = std::min(row_.values.size(), (chunk + 1) * kChunk);
      for (size_t id = chunk * kChunk; id < end; ++id) {
        if (row_.values[id] >= cutoff) visit(static_cast<int32_t>(id), row_.values[id]);
      }
    }
  }

  // At least k values reach this one, since k chunks do.
  float BoundFor(int k);
  // The values from `bound` up, and perhaps some of -inf. They last until the next call.
  std::span<const float> Candidates(float bound);
  Selector& selector() { return selector_; }

 private:
  // Leaves the maxima to be filled in.
  void Adopt(std::span<const float> values);

  Chunked row_;
  Selector selector_;
  std::vector<float> copy_;
  std::vector<float> maxima_;
  std::vector<float> candidates_;
  std::vector<uint64_t> running_;
};

}  // namespace tokendraw::cpu

#endif  // KERNELS_CPU_ROW_INDEX_H_
