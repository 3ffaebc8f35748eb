// One half of a worker's staging ring: pieces of any jobs, staged for one launch.
#ifndef SERVER_ENGINE_SLOT_H_
#define SERVER_ENGINE_SLOT_H_

#include <span>
#include <vector>

#include "server/engine/backend.h"
#include "server/engine/job.h"

namespace tokendraw {

class Slot {
 public:
  Slot(StagingMemory memory, bool gpu) : memory_(memory), options_{gpu, true} {}

  // The most room that any one output of the batch takes, and the room in an empty slot.
  static size_t BytesPerOutput(const Batch& batch, bool gpu);
  static size_t Capacity(size_t slot_bytes) { return Slot({.bytes = slot_bytes}, false).Room(); }

  size_t Room() const;
  double FillRatio() const;
  std::span<const Piece> pieces() const { return pieces_; }

  // The piece fits: count * BytesPerOutput <= Room.
  void Pack(Piece piece);
  Shipment Seal();
  // Hands the results to their jobs.
  void Collect() const;
  void Clear();

 private:
  const StagingMemory memory_;
  const Staging::Options options_;
  Staging staging_{options_, memory_};
  std::vector<Piece> pieces_;
  std::vector<Batch> batches_;  // the pieces, staged
  size_t outputs_ = 0;
};

}  // namespace tokendraw

#endif  // SERVER_ENGINE_SLOT_H_
