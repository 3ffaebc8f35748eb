#include "server/engine/job.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace tokendraw {

absl::Status Job::Interest(Clock::time_point now) {
  if (now >= caller_.deadline) return absl::DeadlineExceededError("the call expired in the queue");
  if (caller_.cancelled && *caller_.cancelled) {
    return absl::CancelledError("the caller gave up on the call");
  }
  const Lock lock(mutex_);
  return status_;
}

Batch Job::Stage(Staging& staging, int64_t first_part, int64_t count) const {
  if (!in_rounds()) return staging.Stage(batch_, first_part, count);
  return staging.Stage(rounds_.Of(first_part % rounds_.count()), first_part / rounds_.count(), 1);
}

void Job::Collect(int64_t part, const Results& results) {
  if (!in_rounds()) return CollectOutput(part, results);
  const int64_t output = part / rounds_.count();
  rounds_.Add(output, part % rounds_.count(), results,
              [&](const Results& whole) { CollectOutput(output, whole); });
}

void Job::CollectOutput(int64_t output, const Results& results) {
  const bool lists = results.kept_ids && results.reasons[0].Integer() == 0;
  const int64_t listed =
      lists ? std::min(results.kept_counts[0].Integer(), batch_.wanted.max_kept) : 0;
  if (!lists || kept_bytes_.fetch_add(8 * listed) + 8 * listed <= kept_room_)
    return receiver_->Collect(output, results);
  Settle(0, absl::ResourceExhaustedError(absl::StrCat(
                "the kept sets need more than the ", kept_room_,
                " bytes left under max_reply_bytes; set output.max_kept or send fewer rows")));
}

bool Job::Settle(int64_t parts, const absl::Status& status) {
  Lock lock(mutex_);
  status_.Update(status);
  const bool ended_before = unsettled_ <= 0;
  unsettled_ -= parts;
  if (unsettled_ > 0) return false;
  const absl::Status outcome = status_;
  lock.Unlock();
  if (!ended_before) receiver_->Finish(outcome);
  return true;
}

}  // namespace tokendraw
