// A random task, with every kind of row, parameter, control and result, that follows from a seed.
// Results lie in one buffer with guard zones, so two backends agree if their buffers are equal.
#ifndef KERNELS_TESTING_SCENARIO_H_
#define KERNELS_TESTING_SCENARIO_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/task.h"
#include "kernels/testing/rows.h"

namespace tokendraw::testing {

class Scenario {
 public:
  // What result buffers are filled with beforehand.
  static constexpr std::byte kUnwritten{0xA5};

  Scenario(uint64_t seed, int vocab);

  // Both sizes are multiples of 16. The row is last in the input.
  std::span<const std::byte> input() const { return input_; }
  size_t result_bytes() const { return result_bytes_; }

  // The task, for a copy of the input and a result buffer at these 16-byte aligned addresses.
  Task Place(const std::byte* input, std::byte* results) const;

  // Runs a host sampler and returns its normalised results.
  template <typename Sample>
  std::vector<std::byte> Run(Sample sample) const {
    std::vector<std::byte> results(result_bytes_, kUnwritten);
    sample(Place(input_.data(), results.data()));
    Normalize(results.data());
    return results;
  }

  // Removes what the contract leaves open: the order of the top N, and the sign of a zero cutoff.
  void Normalize(std::byte* results) const;

  // The scenario and the first difference; empty if there is none.
  std::string Difference(const std::byte* expected, const std::byte* actual) const;

 private:
  size_t Append(std::span<const std::byte> bytes, size_t misalignment = 0);
  void ChooseParams(Random& random);
  void ChooseControls(Random& random);
  void ChooseResults(Random& random);
  void ChooseRow(Random& random);
  template <typename Visit>
  void ForEachResult(Results& results, Visit visit) const;

  const uint64_t seed_;
  Task task_;  // without pointers
  RowKind kind_ = RowKind::kFlat;
  std::vector<std::byte> input_;
  // Offsets into the input; 0 for none.
  size_t row_at_ = 0;
  size_t words_at_ = 0;
  size_t edits_at_ = 0;
  size_t mask_at_ = 0;
  size_t requested_at_ = 0;
  bool kept_ = false;
  bool dense_ = false;
  size_t result_bytes_ = 0;
};

}  // namespace tokendraw::testing

#endif  // KERNELS_TESTING_SCENARIO_H_
