// cpu_bench FILE VOCAB [PARAMETER VALUE]...: the median microseconds that one core takes for a row
// of FILE, which holds raw fp32 rows.

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <vector>

#include "absl/strings/numbers.h"
#include "kernels/cpu/cpu_sampler.h"

int main(int argc, char** argv) {
  int32_t token = 0;
  tokendraw::Task task{.results = {.tokens = {&token, 1}}};
  bool understood = argc >= 3 && argc % 2 == 1 && absl::SimpleAtoi(argv[2], &task.row.vocab) &&
                    task.row.vocab > 0;
  for (int i = 3; understood && i < argc; i += 2) {
    const auto index =
        static_cast<int>(std::ranges::find(tokendraw::kParamNames, std::string_view(argv[i])) -
                         tokendraw::kParamNames);
    double value = 0;
    understood = index < tokendraw::kNumParams && absl::SimpleAtod(argv[i + 1], &value);
    if (!understood) break;
    const uint64_t bits = tokendraw::IsRealParam(index) ? std::bit_cast<uint64_t>(value)
                                                        : static_cast<int64_t>(value);
    SetParam(task.params, index, {bits, GetParam(task.params, index).dtype});
  }
  if (!understood) {
    std::cerr << "usage: cpu_bench FILE VOCAB [PARAMETER VALUE]...\n";
    return 2;
  }
  std::vector<float> logits(std::filesystem::file_size(argv[1]) / sizeof(float));
  std::ifstream(argv[1], std::ios::binary)
      .read(reinterpret_cast<char*>(logits.data()),
            static_cast<std::streamsize>(logits.size() * sizeof(float)));
  const size_t rows = logits.size() / task.row.vocab;
  if (rows == 0) {
    std::cerr << argv[1] << " holds no whole row\n";
    return 2;
  }

  tokendraw::CpuSampler sampler;
  std::vector<double> microseconds(512);
  for (double& elapsed : microseconds) {
    task.row.data = &logits[++task.params.offset % rows * task.row.vocab];
    const auto began = std::chrono::steady_clock::now();
    sampler.Sample(task);
    elapsed =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count();
  }
  std::ranges::sort(microseconds);
  std::cout << microseconds[microseconds.size() / 2] << "\n";
}
