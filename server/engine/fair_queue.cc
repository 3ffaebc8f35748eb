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
  const int64_t parts = entry.job->parts();
  Turn turn{{entry.job, entry.next_part, parts - entry.next_part},
            entry.job->Interest(Clock::now()),
            entry.queued_at};
  if (turn.dropped.ok()) {
    const auto fit = static_cast<int64_t>(
        std::min(room.bytes / entry.bytes_per_part, room.work / entry.job->work_per_part()));
    turn.piece.count = std::min({turn.piece.count, entry.parts_per_turn, fit});
    if (turn.piece.count == 0) return std::nullopt;
  }

  entry.next_part += turn.piece.count;
  if (entry.next_part < parts) entries.push_back(std::move(entry));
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
