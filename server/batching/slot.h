// One half of a worker's staging ring: pieces of any jobs, packed for one launch.
//
//   | logits, controls, masks | tasks |   free   | results and direct copies |
//
// The left part goes to the device in one transfer.
#ifndef SERVER_BATCHING_SLOT_H_
#define SERVER_BATCHING_SLOT_H_

#include <cstddef>
#include <span>
#include <unordered_map>
#include <vector>

#include "server/batching/backend.h"
#include "server/batching/job.h"

namespace tokendraw {

class Slot {
 public:
  Slot(SlotMemory memory, bool direct_copies) : memory_(memory), direct_copies_(direct_copies) {}

  // The most room that any one output of the request takes.
  static size_t BytesPerOutput(const Request& request);

  size_t Room() const { return top_ - bottom_ - tasks_.size() * sizeof(Task); }
  double FillRatio() const;
  std::span<const Piece> pieces() const { return pieces_; }

  // The piece fits: count * BytesPerOutput <= Room.
  void Pack(Piece piece);
  Batch Seal();
  // Copies the results into their jobs.
  void Collect() const;
  void Clear();

 private:
  std::byte* Stage(size_t bytes);
  std::byte* Reserve(size_t bytes);
  const std::byte* OnDevice(const std::byte* host) const;

  const std::byte* PackRow(const Logits& logits, int64_t row);
  const std::byte* CopyDirectly(const Logits& logits, int64_t first_row, int64_t rows);
  template <typename T>
  const T* PackCopy(std::span<const std::byte> bytes);
  Results ReserveResults(const Wanted& wanted);

  const SlotMemory memory_;
  const bool direct_copies_;
  size_t bottom_ = 0;
  size_t top_ = memory_.host.size() / 16 * 16;
  std::vector<Piece> pieces_;
  std::vector<Task> tasks_;
  std::vector<DirectCopy> copies_;
  std::unordered_map<int64_t, const std::byte*> packed_rows_;
};

}  // namespace tokendraw

#endif  // SERVER_BATCHING_SLOT_H_
