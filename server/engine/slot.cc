#include "server/engine/slot.h"

#include <algorithm>
#include <utility>

namespace tokendraw {

size_t Slot::BytesPerOutput(const Batch& batch, bool gpu) {
  return Staging::BytesPerOutput({gpu, true}, batch) + sizeof(OutputRef);
}

size_t Slot::Room() const {
  // Seal adds each piece's batch, that of the next too, with up to 16 bytes of padding.
  const size_t reserved = (batches_.size() + 1) * sizeof(Batch) + 16 + outputs_ * sizeof(OutputRef);
  return staging_.room() - std::min(staging_.room(), reserved);
}

double Slot::FillRatio() const {
  return static_cast<double>(staging_.bytes()) / static_cast<double>(memory_.bytes);
}

void Slot::Pack(Piece piece) {
  batches_.push_back(piece.job->Stage(staging_, piece.first, piece.count));
  outputs_ += piece.count;
  pieces_.push_back(std::move(piece));
}

Shipment Slot::Seal() {
  const OutputRef* outputs = nullptr;
  if (batches_.size() > 1 && options_.gpu) outputs = staging_.AppendOutputs(batches_);
  return {staging_.front_bytes(), staging_.copies(), batches_, outputs};
}

void Slot::Collect() const {
  for (size_t i = 0; i < pieces_.size(); ++i) {
    for (int64_t output = 0; output < pieces_[i].count; ++output) {
      pieces_[i].job->Collect(pieces_[i].first + output, ResultsOf(batches_[i], output));
    }
  }
}

void Slot::Clear() {
  staging_ = Staging(options_, memory_);
  pieces_.clear();
  batches_.clear();
  outputs_ = 0;
}

}  // namespace tokendraw
