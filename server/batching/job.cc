#include "server/batching/job.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tokendraw {
namespace {

void CollectLogprobs(const Results& results, OutputDetails& details) {
  const int32_t samples = results.num_samples;
  details.sampled_logprobs.assign(results.sampled_logprobs, results.sampled_logprobs + samples);
  details.ranks.assign(results.ranks, results.ranks + samples);
  details.requested_logprobs.assign(results.requested_logprobs,
                                    results.requested_logprobs + results.num_requested);
  std::vector<std::pair<float, int32_t>> top;
  for (int i = 0; i < results.top_n; ++i) {
    if (results.top_ids[i] >= 0) top.emplace_back(-results.top_logprobs[i], results.top_ids[i]);
  }
  std::ranges::sort(top);
  for (const auto& [surprise, id] : top) {
    details.top_ids.push_back(id);
    details.top_logprobs.push_back(-surprise);
  }
}

}  // namespace

Job::Job(Request request, Options options, Done done)
    : request_(std::move(request)),
      options_(std::move(options)),
      unsettled_(request_.outputs),
      done_(std::move(done)) {
  reply_.tokens.resize(request_.outputs * request_.wanted.num_samples);
  reply_.reasons.resize(request_.outputs);
  if (request_.wanted.kept || request_.wanted.Logprobs()) reply_.details.resize(request_.outputs);
}

absl::Status Job::Interest(Clock::time_point now) {
  if (now >= options_.deadline) return absl::DeadlineExceededError("the call expired in the queue");
  if (options_.cancelled && *options_.cancelled) {
    return absl::CancelledError("the caller gave up on the call");
  }
  const std::lock_guard lock(mutex_);
  return status_;
}

void Job::CollectKeptSet(const Results& results, OutputDetails& details) {
  details.kept_count = *results.kept_count;
  details.kept_cutoff = *results.kept_cutoff;
  const size_t listed = std::clamp(details.kept_count, 0, results.max_kept);
  const size_t kept_bytes = kept_bytes_ += 8 * listed;
  if (kept_bytes > options_.max_kept_bytes) {
    Settle(0, absl::ResourceExhaustedError(absl::StrCat(
                  "the kept sets need more than the ", options_.max_kept_bytes,
                  " bytes left under max_reply_bytes; set output.max_kept or send fewer rows")));
    return;
  }
  details.kept_ids.assign(results.kept_ids, results.kept_ids + listed);
  details.kept_probs.assign(results.kept_probs, results.kept_probs + listed);
}

void Job::Collect(int64_t output, const Results& results) {
  std::copy_n(results.tokens, results.num_samples, &reply_.tokens[output * results.num_samples]);
  reply_.reasons[output] = *results.reason;
  if (*results.reason != Reason::kNone) return;
  if (request_.wanted.kept) CollectKeptSet(results, reply_.details[output]);
  if (request_.wanted.Logprobs()) CollectLogprobs(results, reply_.details[output]);
}

bool Job::Settle(int64_t outputs, const absl::Status& status) {
  std::unique_lock lock(mutex_);
  status_.Update(status);
  unsettled_ -= outputs;
  if (unsettled_ > 0) return false;
  const absl::Status outcome = status_;
  const Done done = std::exchange(done_, nullptr);
  lock.unlock();
  if (done) done(outcome, *this);
  return true;
}

void Job::Abort(const absl::Status& status) { Settle(request_.outputs, status); }

}  // namespace tokendraw
