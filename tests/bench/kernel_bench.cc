// Times the kernel alone, in microseconds a launch, for what the other benchmarks leave out.
//
//   kernel_bench teams     each team size with the race, to fill in kernels/cuda/tuning.h
//   kernel_bench cliffs    awkward rows and large k, beside the peaked row
//   kernel_bench scaling   large batches and vocabularies
//   kernel_bench filters   each of the rarer filters, alone and after top-k
//   kernel_bench profile   one race in each mode at batch 8 and 256, for Nsight Compute
//
// Each figure is the median of 9 replays of a graph of launches on distinct rows, after the L2
// cache has been evicted.

#include <algorithm>
#include <cstdio>
#include <map>
#include <string_view>

#include "kernels/batch/staging.h"
#include "kernels/cuda/launcher.h"
#include "kernels/testing/gpu.h"
#include "kernels/testing/rows.h"

namespace tokendraw::testing {
namespace {

constexpr int kVocab = 128256;
constexpr int kDistinctRows = 64;
constexpr int64_t kPoolBytes = int64_t{2} << 30;

struct Mode {
  const char* name;
  Params params;
};

constexpr Params kTopKThenTopP{.top_p = 0.9, .top_k = 50};
constexpr Mode kModes[] = {
    {"greedy", {.temperature = 0}},
    {"temperature", {.temperature = 0.8}},
    {"min_p", {.min_p = 0.05}},
    {"top_k", {.top_k = 50}},
    {"top_p", {.top_p = 0.9}},
    {"top_k_first", kTopKThenTopP},
    {"joint", {.top_p = 0.9, .top_k = 50, .filter_order = FilterOrder::kJoint}}};

template <typename T>
Column OnDevice(const DeviceArray<T>& array, Dtype dtype, int32_t width = 1) {
  return Column::Dense(array.get(), dtype, Place::kDevice, width);
}

class Timer {
 public:
  void Fill(RowKind kind, Dtype dtype, int vocab) {
    row_ = {pool_.get(), vocab, dtype};
    std::vector<std::byte> rows(kDistinctRows * RowBytes());
    Random random(1);
    for (int i = 0; i < kDistinctRows; ++i)
      Store(MakeRow(kind, vocab, random), dtype, &rows[i * RowBytes()]);
    pool_.Write(rows);
    for (int64_t filled = std::ssize(rows); filled < kPoolBytes; filled *= 2) {
      Check(cudaMemcpy(pool_.get() + filled, pool_.get(), std::min(filled, kPoolBytes - filled),
                       cudaMemcpyDefault));
    }
  }

  void LaunchOnce(const Params& params, int64_t batch) {
    Launch(Describe(params, batch));
    Check(cudaDeviceSynchronize());
  }

  double Time(const Params& params, int64_t batch, int team_size = 0) {
    Batch work = Describe(params, batch);
    const int64_t launches =
        std::min<int64_t>(kPoolBytes / (batch * RowBytes()), batch > 64 ? 8 : 32);
    Check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeGlobal));
    for (int64_t i = 0; i < launches; ++i) {
      work.logits.data = pool_.get() + i * batch * RowBytes();
      Launch(work, team_size);
    }
    return 1e3 * MedianReplayMs() / static_cast<double>(launches);
  }

 private:
  int64_t RowBytes() const { return int64_t{row_.vocab} * ElementBytes(row_.dtype); }

  void Launch(const Batch& batch, int team_size = 0) {
    CHECK_OK(
        launcher_.Launch({{&batch, 1}, nullptr, team_size, true}, scratch_.get(), stream_.get()));
  }

  // The parameters are read from device memory, as an engine's are. A greedy call has none.
  Batch Describe(const Params& params, int64_t rows) {
    Batch batch;
    params_.Write({&params, 1});
    for (int i = 0; i < kNumParams; ++i) {
      if (params.temperature == 0 || GetParam(params, i).bits == GetParam({}, i).bits) continue;
      batch.params[i] = {reinterpret_cast<uint64_t*>(params_.get()) + i, 0, 1,
                         GetParam(params, i).dtype, Place::kDevice};
    }
    if (params.temperature == 0) batch.common.temperature = 0;
    batch.logits = Column::Dense(row_.data, row_.dtype, Place::kDevice, row_.vocab);
    batch.results.tokens = OnDevice(tokens_, Dtype::kI32);
    batch.rows = rows;
    return Staging({.gpu = true}).Stage(batch, 0, rows);
  }

  // By reading: a write would leave dirty lines for the timed launches to flush.
  void Evict() {
    constexpr int64_t kRows = kEvictorBytes / (4 * kMaxVocab);
    Launch({.logits = OnDevice(evictor_, Dtype::kF32, kMaxVocab),
            .rows = kRows,
            .common = {.temperature = 0},
            .outputs = kRows,
            .results = {.tokens = OnDevice(tokens_, Dtype::kI32)}});
  }

  float MedianReplayMs() {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    Check(cudaStreamEndCapture(stream_.get(), &graph));
    Check(cudaGraphInstantiate(&replay, graph));
    std::array<float, 9> times{};
    for (float& time : times) {
      Evict();
      Check(cudaEventRecord(began_.get(), stream_.get()));
      Check(cudaGraphLaunch(replay, stream_.get()));
      Check(cudaEventRecord(ended_.get(), stream_.get()));
      Check(cudaEventSynchronize(ended_.get()));
      Check(cudaEventElapsedTime(&time, began_.get(), ended_.get()));
    }
    Check(cudaGraphExecDestroy(replay));
    Check(cudaGraphDestroy(graph));
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  static constexpr size_t kEvictorBytes = 256 << 20;

  const cuda::Launcher launcher_ = cuda::Launcher::Create(0, cuda::Form::kCluster).value();
  const cuda::Stream stream_ = cuda::CreateStream().value();
  const cuda::Event began_ = cuda::CreateEvent().value();
  const cuda::Event ended_ = cuda::CreateEvent().value();
  DeviceArray<std::byte> pool_{kPoolBytes};
  DeviceArray<std::byte> evictor_{kEvictorBytes};
  DeviceArray<std::byte> scratch_{cuda::kScratchBytes};
  DeviceArray<Params> params_{1};
  DeviceArray<int32_t> tokens_{4096};
  Row row_;
};

constexpr struct {
  RowKind kind;
  Dtype dtype;
  int vocab;
} kPools[] = {{RowKind::kPeaked, Dtype::kBf16, 32000}, {RowKind::kPeaked, Dtype::kBf16, kVocab},
              {RowKind::kFlat, Dtype::kBf16, kVocab},  {RowKind::kPeaked, Dtype::kBf16, 262144},
              {RowKind::kPeaked, Dtype::kF32, kVocab}, {RowKind::kFlat, Dtype::kF32, kVocab},
              {RowKind::kCrowded, Dtype::kBf16, 50257}};

void Teams(Timer& timer) {
  std::puts("rows bytes vocab batch team: greedy temperature min_p top_k top_p top_k_first joint");
  for (const auto& [kind, dtype, vocab] : kPools) {
    timer.Fill(kind, dtype, vocab);
    for (const int batch : {1, 8, 64, 256}) {
      for (int team = 1; team <= (batch <= 8 ? 16 : 4); team *= 2) {
        std::printf("%s %d %d %d %d:", kRowKindNames[static_cast<int>(kind)], ElementBytes(dtype),
                    vocab, batch, team);
        for (const Mode& mode : kModes) std::printf(" %.1f", timer.Time(mode.params, batch, team));
        std::puts("");
      }
    }
  }
}

void CliffsOf(Timer& timer, Draw draw) {
  std::puts(draw == Draw::kRace ? "the race" : "the cumulative draw");
  std::puts("rows k batch: greedy temperature min_p top_k top_p top_k_first joint");
  const auto line = [&](RowKind kind, int k, double temperature = 0) {
    for (const int batch : {1, 8, 64, 256}) {
      std::printf("%s%s %d %d:", kRowKindNames[static_cast<int>(kind)],
                  temperature > 0 ? ",cold" : "", k, batch);
      for (const Mode& mode : kModes) {
        Params params = mode.params;
        if (params.top_k > 0) params.top_k = k;
        if (params.temperature > 0 && temperature > 0) params.temperature = temperature;
        params.draw = draw;
        std::printf(" %.1f", timer.Time(params, batch));
      }
      std::puts("");
    }
  };
  for (const RowKind kind :
       {RowKind::kPeaked, RowKind::kCrowded, RowKind::kFlat, RowKind::kAllEqual,
        RowKind::kAllNegative, RowKind::kAscending, RowKind::kDescending}) {
    timer.Fill(kind, Dtype::kBf16, kVocab);
    line(kind, 50);
    if (kind == RowKind::kAllEqual) line(kind, 50, 1e-8);
    if (kind != RowKind::kPeaked) continue;
    for (const int k : {1000, kVocab / 2, kVocab - 1}) line(kind, k);
  }
}

void Cliffs(Timer& timer) {
  for (const Draw draw : {Draw::kCumulative, Draw::kRace}) CliffsOf(timer, draw);
}

void Scaling(Timer& timer) {
  const auto line = [&](int vocab, int batch) {
    std::printf("%d %d:", vocab, batch);
    for (const Mode& mode : kModes) std::printf(" %.1f", timer.Time(mode.params, batch));
    std::puts("");
  };
  std::puts("vocab batch: greedy temperature min_p top_k top_p top_k_first joint");
  timer.Fill(RowKind::kPeaked, Dtype::kBf16, kVocab);
  for (const int batch : {1, 64, 256, 1024, 2560}) line(kVocab, batch);
  timer.Fill(RowKind::kPeaked, Dtype::kBf16, kMaxVocab);
  for (const int batch : {1, 64, 256}) line(kMaxVocab, batch);
}

void Profile(Timer& timer) {
  for (const RowKind kind : {RowKind::kPeaked, RowKind::kFlat}) {
    timer.Fill(kind, Dtype::kBf16, kVocab);
    for (const int batch : {8, 256}) {
      for (const Mode& mode : kModes) timer.LaunchOnce(mode.params, batch);
    }
  }
}

void RarerFilters(Timer& timer) {
  constexpr Params kFilters[] = {{.top_n_sigma = 1},
                                 {.typical_p = 0.9},
                                 {.epsilon_cutoff = 3e-4},
                                 {.eta_cutoff = 2e-3},
                                 {.xtc_threshold = 0.1, .xtc_probability = 1}};
  std::puts("rows batch base us: us for n-sigma typical epsilon eta xtc");
  for (const RowKind kind : {RowKind::kPeaked, RowKind::kFlat}) {
    timer.Fill(kind, Dtype::kBf16, kVocab);
    for (const int top_k : {0, 50}) {
      for (const int batch : {1, 8, 64, 256}) {
        const double base = timer.Time({.top_p = top_k > 0 ? 1 : 0.9, .top_k = top_k}, batch);
        std::printf("%s %d %s %.1f:", kRowKindNames[static_cast<int>(kind)], batch,
                    top_k > 0 ? "top_k" : "top_p", base);
        for (Params params : kFilters) {
          params.top_k = top_k;
          std::printf(" %.1f", timer.Time(params, batch));
        }
        std::puts("");
      }
    }
  }
}

}  // namespace
}  // namespace tokendraw::testing

int main(int argc, char** argv) {
  namespace bench = tokendraw::testing;
  const std::map<std::string_view, void (*)(bench::Timer&)> parts = {
      {"teams", bench::Teams},
      {"cliffs", bench::Cliffs},
      {"scaling", bench::Scaling},
      {"filters", bench::RarerFilters},
      {"profile", bench::Profile}};
  if (argc < 2 ||
      !std::all_of(argv + 1, argv + argc, [&](char* name) { return parts.contains(name); })) {
    std::fputs("usage: kernel_bench teams|cliffs|scaling|filters|profile...\n", stderr);
    return 2;
  }
  bench::Timer timer;
  for (int i = 1; i < argc; ++i) parts.at(argv[i])(timer);
}
