// The ways to launch that the GPU's tests go through. TOKENDRAW_SWEEP_SHAPE picks one, for slow
// tools such as compute-sanitizer.
#ifndef KERNELS_CUDA_LAUNCH_SHAPES_H_
#define KERNELS_CUDA_LAUNCH_SHAPES_H_

#include <cstdlib>
#include <span>

#include "kernels/cuda/launcher.h"

namespace tokendraw::cuda {

struct LaunchShape {
  Form form;
  int team_size;
};

inline constexpr LaunchShape kShapes[] = {
    {Form::kOneBlock, 1}, {Form::kAuto, 2},        {Form::kAuto, 4},        {Form::kAuto, 8},
    {Form::kAuto, 16},    {Form::kCooperative, 2}, {Form::kCooperative, 16}};

inline std::span<const LaunchShape> Shapes() {
  const char* only = std::getenv("TOKENDRAW_SWEEP_SHAPE");
  const std::span<const LaunchShape> all = kShapes;
  return only ? all.subspan(std::atoi(only) % all.size(), 1) : all;
}

}  // namespace tokendraw::cuda

#endif  // KERNELS_CUDA_LAUNCH_SHAPES_H_
