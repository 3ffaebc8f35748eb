#include "server/batching/scheduler.h"

#include <gtest/gtest.h>

#include <future>
#include <numeric>
#include <random>

#include "server/batching/fake_backend.h"

namespace tokendraw {
namespace {

using std::chrono_literals::operator""ms;
using Outcome = absl::StatusOr<std::vector<int32_t>>;

constexpr int kVocab = 101;

// Row r of every request has its one maximum at r.
const std::vector<float>& Rows() {
  static const std::vector<float> rows = [] {
    std::vector<float> values(kVocab * kVocab);
    for (int row = 0; row < kVocab; ++row) values[row * kVocab + row] = 1;
    return values;
  }();
  return rows;
}

std::vector<int32_t> Tokens(int first, int count) {
  std::vector<int32_t> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

class SchedulerTest : public ::testing::Test, public Observer {
 protected:
  void Start(Scheduler::Options options) {
    scheduler_ = Scheduler::Create(options, backend_, *this).value();
  }

  void TearDown() override {
    backend_.paused = false;
    scheduler_.reset();
  }

  void OnBatch(const BatchReport& report) override { shared_batches_ += report.calls > 1; }

  std::future<Outcome> Submit(int first, int count, Job::Options options = {},
                              Transport transport = Transport::kInline) {
    Request request{.logits = {.transport = transport,
                               .rows = count,
                               .stride_bytes = sizeof(float) * kVocab,
                               .shape = {.vocab = kVocab}},
                    .outputs = count,
                    .settings = {{.params = {.top_k = 1}}}};
    const auto bytes = std::as_bytes(std::span(Rows()).subspan(first * kVocab, count * kVocab));
    const size_t piece = transport == Transport::kInline ? 333 : bytes.size();
    for (size_t at = 0; at < bytes.size(); at += piece) {
      request.logits.bytes.Append(bytes.subspan(at, std::min(piece, bytes.size() - at)));
    }
    const auto promise = std::make_shared<std::promise<Outcome>>();
    auto outcome = promise->get_future();
    scheduler_->Submit(std::make_shared<Job>(
        request, std::move(options), [promise](const absl::Status& status, const Job& job) {
          promise->set_value(status.ok() ? Outcome(job.reply().tokens) : status);
        }));
    return outcome;
  }

  // Leaves the one worker with both slots in flight, so that what follows waits in the queue.
  std::future<Outcome> Occupy(int outputs) {
    backend_.paused = true;
    auto outcome = Submit(0, outputs, {.caller = "large"});
    while (backend_.batches_started < 2) std::this_thread::sleep_for(1ms);
    return outcome;
  }

  FakeBackend backend_;
  std::unique_ptr<Scheduler> scheduler_;
  std::atomic<int> shared_batches_ = 0;
};

TEST_F(SchedulerTest, ManyCallersGetTheirOwnTokensThroughSmallSlots) {
  Start({.workers = 3, .slot_bytes = 8192});
  ASSERT_EQ(scheduler_->WarmUp(), absl::OkStatus());
  std::vector<std::jthread> callers;
  callers.reserve(8);
  for (int caller = 0; caller < 8; ++caller) {
    callers.emplace_back([this, caller] {
      std::mt19937 random(caller);
      for (int call = 0; call < 100; ++call) {
        const auto first = static_cast<int>(random() % 50);
        const auto count = static_cast<int>(1 + random() % (call % 5 == 0 ? 50 : 3));
        const auto transport = static_cast<Transport>(random() % 3);
        ASSERT_EQ(Submit(first, count, {.caller = std::to_string(caller)}, transport).get().value(),
                  Tokens(first, count));
      }
    });
  }
  callers.clear();
  EXPECT_GT(shared_batches_, 0);
}

TEST_F(SchedulerTest, ASmallCallDoesNotWaitForALargeOne) {
  Start({.workers = 1, .slot_bytes = 4096});
  auto large = Occupy(100);
  int outputs_before_answer = 0;
  Request request{
      .logits = {.rows = 1, .shape = {.vocab = kVocab}}, .outputs = 1, .settings = {{}}};
  request.logits.bytes.Append(std::as_bytes(std::span(Rows())));
  scheduler_->Submit(std::make_shared<Job>(
      request, Job::Options{.caller = "small"},
      [&](const absl::Status&, const Job&) { outputs_before_answer = backend_.outputs_started; }));
  backend_.paused = false;
  EXPECT_EQ(large.get().value(), Tokens(0, 100));
  EXPECT_GT(outputs_before_answer, 0);
  EXPECT_LT(outputs_before_answer, 30);
}

TEST_F(SchedulerTest, ExpiredAndCancelledCallsCostNoWork) {
  Start({.workers = 1, .slot_bytes = 4096});
  auto large = Occupy(20);
  const auto cancelled = std::make_shared<std::atomic<bool>>(false);
  auto abandoned = Submit(0, 30, {.cancelled = cancelled});
  auto late = Submit(0, 30, {.deadline = Clock::now() + 5ms});
  *cancelled = true;
  std::this_thread::sleep_for(10ms);
  backend_.paused = false;
  EXPECT_TRUE(absl::IsCancelled(abandoned.get().status()));
  EXPECT_TRUE(absl::IsDeadlineExceeded(late.get().status()));
  EXPECT_TRUE(large.get().ok());
  EXPECT_EQ(backend_.outputs_started, 20);
}

TEST_F(SchedulerTest, ALostDeviceFailsEveryCallAndGivesNoTokens) {
  Start({.workers = 1, .slot_bytes = 4096});
  auto running = Occupy(20);
  auto waiting = Submit(0, 1);
  backend_.failing = true;
  backend_.paused = false;
  EXPECT_TRUE(absl::IsUnavailable(running.get().status()));
  EXPECT_TRUE(absl::IsUnavailable(waiting.get().status()));
  EXPECT_TRUE(absl::IsUnavailable(Submit(0, 1).get().status()));
  EXPECT_EQ(scheduler_->CheckHealth().message(), "a worker failed: the device is lost");
}

TEST_F(SchedulerTest, AStuckWorkerIsNoticedButAnIdleOneIsNot) {
  Start({.workers = 1, .slot_bytes = 4096, .stall_timeout = 20ms});
  std::this_thread::sleep_for(30ms);
  EXPECT_EQ(scheduler_->CheckHealth(), absl::OkStatus());
  auto stuck = Occupy(20);
  std::this_thread::sleep_for(30ms);
  EXPECT_TRUE(absl::IsUnavailable(scheduler_->CheckHealth()));
  EXPECT_TRUE(absl::IsUnavailable(stuck.get().status()));
}

TEST_F(SchedulerTest, AnOutputLargerThanASlotIsRefused) {
  Start({.workers = 1, .slot_bytes = 256});
  EXPECT_TRUE(absl::IsResourceExhausted(Submit(0, 1).get().status()));
}

}  // namespace
}  // namespace tokendraw
