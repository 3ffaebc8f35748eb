#include "server/engine/fair_queue.h"

#include <algorithm>
#include <utility>

namespace tokendraw {

void FairQueue::Push(Entry entry) {
  std::deque<Entry>& entries = by_caller_[entry.job->caller()];
  if (entries.empty()) turns_.push_back(&entries);
  entries.push_back(std::move(entry));
}

std::optional<FairQueue::Turn> FairQueue::Pop(Load room) {
  if (turns_.empty()) return std::nullopt;
  std::deque<Entry>& entries = *turns_.front();
  Entry& entry = entries.front();
  const int64_t outputs = entry.job->batch().outputs;
  Turn turn{{entry.job, entry.next_output, outputs - entry.next_output},
            entry.job->Interest(Clock::now()),
            entry.queued_at};
  if (turn.dropped.ok()) {
    const auto fit = static_cast<int64_t>(
        std::min(room.bytes / entry.bytes_per_output, room.work / entry.job->work_per_output()));
    turn.piece.count = std::min({turn.piece.count, entry.outputs_per_turn, fit});
    if (turn.piece.count == 0) return std::nullopt;
  }

  entry.next_output += turn.piece.count;
  if (entry.next_output < outputs) entries.push_back(std::move(entry));
  entries.pop_front();
  turns_.pop_front();
  if (entries.empty()) {
    by_caller_.erase(turn.piece.job->caller());
  } else {
    turns_.push_back(&entries);
  }
  return turn;
}

}  // namespace tokendraw
