// The median microseconds of a bare cross-process launch. A "decoder" copies a row on the GPU and
// records an IPC event, as `tokendraw bench` does; a second process waits for the event, runs the
// kernel on one logit, and answers. They signal by spinning on shared memory, so no wire counts.

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <iostream>

#include "kernels/cuda/launcher.h"
#include "kernels/testing/gpu.h"

namespace tokendraw::testing {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kSteps = 1000;
constexpr size_t kRowBytes = 2 * 128256;

struct Mailbox {
  cudaIpcEventHandle_t written;
  std::atomic<int> asked;
  std::atomic<int> answered;
};

void Await(const std::atomic<int>& counter, int step) {
  const auto deadline = Clock::now() + std::chrono::seconds(20);
  while (counter < step) CHECK(Clock::now() < deadline) << "the other process has stopped";
}

void Serve(Mailbox& mailbox) {
  const auto launcher = cuda::Launcher::Create(0, cuda::Form::kAuto).value();
  const DeviceArray logit(std::vector<float>{0});
  const DeviceArray<int32_t> token(1);
  const Batch batch{.logits = Column::Dense(logit.get(), Dtype::kF32, Place::kDevice),
                    .rows = 1,
                    .common = {.temperature = 0},
                    .outputs = 1,
                    .results = {.tokens = Column::Dense(token.get(), Dtype::kI32, Place::kDevice)}};
  cudaEvent_t written = nullptr;
  Await(mailbox.asked, 1);
  Check(cudaIpcOpenEventHandle(&written, mailbox.written));
  for (int step = 1; step <= kSteps; ++step) {
    Await(mailbox.asked, step);
    while (!cuda::HasCompleted(written).value()) {
    }
    CHECK_OK(launcher.Launch({{&batch, 1}}, nullptr, nullptr));
    Check(cudaStreamSynchronize(nullptr));
    mailbox.answered = step;
  }
}

double Decode(Mailbox& mailbox) {
  const DeviceArray<std::byte> rows(2 * kRowBytes);
  const auto written = cuda::CreateEvent(cudaEventInterprocess | cudaEventDisableTiming).value();
  Check(cudaIpcGetEventHandle(&mailbox.written, written.get()));
  std::vector<double> times;
  for (int step = 1; step <= kSteps; ++step) {
    const auto began = Clock::now();
    Check(cudaMemcpyAsync(rows.get() + kRowBytes, rows.get(), kRowBytes, cudaMemcpyDeviceToDevice));
    Check(cudaEventRecord(written.get()));
    mailbox.asked = step;
    Await(mailbox.answered, step);
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - began).count());
  }
  std::ranges::sort(times);
  return times[kSteps / 2];
}

}  // namespace
}  // namespace tokendraw::testing

int main() {
  using tokendraw::testing::Mailbox;
  void* page =
      mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  PCHECK(page != MAP_FAILED);
  Mailbox& mailbox = *new (page) Mailbox{};
  const pid_t child = fork();
  PCHECK(child >= 0);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    tokendraw::testing::Serve(mailbox);
    return 0;
  }
  std::cout << tokendraw::testing::Decode(mailbox) << "\n";
  waitpid(child, nullptr, 0);
}
