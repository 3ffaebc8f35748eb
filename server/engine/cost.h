// What a valid batch will cost, for admission and for cutting it into pieces.
#ifndef SERVER_ENGINE_COST_H_
#define SERVER_ENGINE_COST_H_

#include "kernels/batch/batch.h"

namespace tokendraw {

// Roughly the logits that sampling one output reads.
uint64_t WorkPerOutput(const Batch& batch);

// What an output's details take as a message, beside their contents.
inline constexpr uint64_t kDetailsBytes = 320;

// The most that the reply takes without its kept lists.
uint64_t FixedReplyBytes(const Batch& batch);

}  // namespace tokendraw

#endif  // SERVER_ENGINE_COST_H_
