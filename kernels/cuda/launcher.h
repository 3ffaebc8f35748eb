// The one way to launch the kernel, for the server and the library alike.
#ifndef KERNELS_CUDA_LAUNCHER_H_
#define KERNELS_CUDA_LAUNCHER_H_

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/work.h"

namespace tokendraw::cuda {

// The numbers are those of tokendraw.h.
enum class Form : int32_t { kAuto, kCluster, kCooperative, kOneBlock };

// Staged batches that share a launch.
struct Launchable {
  std::span<const Batch> batches;
  const OutputRef* outputs = nullptr;  // as the device reads them; not needed for a single batch
  int team_size = 0;                   // a power of two, for tests and tuning; 0 consults the table
  bool finishes = false;               // it is one whole batch, whose drafts are to be followed
};

// Says whether a driver is missing or too old, which CUDA's own error leaves open.
absl::Status CheckDriver();

// Thread-safe. Its device must be the current one.
class Launcher {
 public:
  // Fails, with the reason, where the device cannot run the kernel in that form.
  static absl::StatusOr<Launcher> Create(int device, Form form);

  // The device memory that a launch may need; 0 unless the form is cooperative.
  size_t ScratchBytes() const;
  bool NeedsScratch(const Launchable& job) const;

  // A launch of several blocks a row that the device refuses is made again with one, and the
  // refusal is remembered for that device and form.
  absl::Status Launch(const Launchable& job, std::byte* scratch, cudaStream_t stream) const;

  // The form in use now.
  Form form() const;
  bool FellBack() const { return form() != form_; }
  static void ForgetRefusalsForTest();

 private:
  Launcher() = default;
  int TeamSize(const Launchable& job) const;

  int device_ = 0;
  Form form_ = Form::kOneBlock;
  bool early_start_ = false;  // programmatic dependent launch
  int resident_blocks_ = 0;
  int max_team_size_ = 1;
  std::array<int, kMaxTeamSize + 1> roomy_teams_{};  // by size, how many run at once in that kernel
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_LAUNCHER_H_
