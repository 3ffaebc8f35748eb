// The one way to launch the kernel, for the server and the library alike.
#ifndef KERNELS_CUDA_LAUNCHER_H_
#define KERNELS_CUDA_LAUNCHER_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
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

  // The device memory that a launch needs: usually none, and at most kScratchBytes.
  size_t ScratchBytes(const Launchable& job) const;

  // A launch of several blocks a row that the device refuses is made again with one, and the
  // refusal is remembered for that device and form.
  absl::Status Launch(const Launchable& job, std::byte* scratch, cudaStream_t stream) const;

  // The form in use now.
  Form form() const { return UnlessRefused(form_); }
  bool FellBack() const { return form() != form_; }
  static void ForgetRefusalsForTest();

 private:
  // How a job is launched.
  struct Shape {
    Layout layout;
    Form form;
    int team_size;
    int64_t outputs_each;  // of a launch
    bool in_scratch;
  };

  Launcher() = default;
  Form UnlessRefused(Form form) const;
  int TeamSize(const Launchable& job, const Shape& shape) const;
  Shape ShapeOf(const Launchable& job) const;
  cudaError_t LaunchSampling(const Launchable& job, const Shape& shape, std::byte* scratch,
                             cudaStream_t stream) const;

  int device_ = 0;
  Form form_ = Form::kOneBlock;
  bool early_start_ = false;  // programmatic dependent launch
  bool has_cooperative_ = false;
  int processors_ = 0;
  int cooperative_blocks_ = 0;  // that run at once
  int largest_cluster_ = 1;
  int most_array_bytes_ = 0;    // in a block's shared memory
  int shared_array_bytes_ = 0;  // the same, if kBlocksPerProcessor are to fit
};

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_LAUNCHER_H_
