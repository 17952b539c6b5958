// The SparseFlow kernels beside OpenBLAS. The argument of each benchmark is the number of threads.
#include <benchmark/benchmark.h>
#include <cblas.h>
#include <sparseflow.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <span>
#include <thread>
#include <vector>

namespace {

constexpr int size = 1024;
constexpr size_t elements = size_t{size} * size;

/// A square matrix that starts on a cache line, as a framework's would.
class Matrix {
 public:
  explicit Matrix(unsigned seed) {
    std::mt19937 random(seed);
    std::ranges::generate(values(),
                          [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  }
  [[nodiscard]] float* data() const { return data_.get(); }
  [[nodiscard]] std::span<float> values() const { return {data(), elements}; }

 private:
  std::unique_ptr<float, void (*)(void*)> data_{
      static_cast<float*>(std::aligned_alloc(64, elements * sizeof(float))), std::free};
};

/// A is pruned, so the dense product and the masked one are the same matrix.
struct Problem {
  Problem() { sparseflow_prune_f32(a.data(), mask.data(), size, size, 2, 4); }

  void dense(float* out) const {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, size, size, size, 1, a.data(), size,
                b.data(), size, 0, out, size);
  }
  void masked(float* out) const {
    sparseflow_gpu_matmul_2_4_f32(a.data(), b.data(), out, mask.data(), size, size, size);
  }

  Matrix a{1}, b{2};
  std::vector<int32_t> mask = std::vector<int32_t>(size / 32);
};

void measure(benchmark::State& state, void (Problem::*multiply)(float*) const) {
  const int threads = static_cast<int>(state.range(0));
  sparseflow_set_threads(threads);
  openblas_set_num_threads(threads);
  state.SetLabel(openblas_get_corename());

  const Problem problem;
  const Matrix ours(3);
  const Matrix theirs(4);
  problem.masked(ours.data());
  problem.dense(theirs.data());
  const auto close = [](float x, float y) { return std::abs(x - y) < 1e-3F; };
  if (!std::ranges::equal(ours.values(), theirs.values(), close)) {
    state.SkipWithError("the results differ");
  }

  // OpenBLAS's threads spin for about a tenth of a second after a call.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  (problem.*multiply)(ours.data());
  for ([[maybe_unused]] auto iteration : state) (problem.*multiply)(ours.data());
}

void openblas_dense(benchmark::State& state) { measure(state, &Problem::dense); }
void masked_2_4(benchmark::State& state) { measure(state, &Problem::masked); }

/// The ids differ from call to call, so the rows come from memory.
void gather_concat(benchmark::State& state) {
  constexpr int tables = 26;
  constexpr int width = 64;
  constexpr int64_t rows = 1 << 16;
  constexpr int64_t batch = 2048;
  sparseflow_set_threads(static_cast<int>(state.range(0)));
  std::vector<float> table(tables * rows * width);
  std::iota(table.begin(), table.end(), 0.0F);
  std::vector<int64_t> ids(rows);
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::shuffle(ids, std::mt19937(std::random_device()()));
  std::vector<float> out(batch * tables * width);

  std::array<sparseflow_segment, tables> segments{};
  int64_t first = 0;
  for ([[maybe_unused]] auto iteration : state) {
    first = (first + batch) % rows;
    for (int t = 0; t < tables; ++t)
      segments[t] = {&table[t * rows * width], &ids[first], rows, width, 1};
    sparseflow_gpu_gather_concat_n_f32(segments.data(), tables, out.data(), batch, nullptr);
  }
  if (out[width] != table[(rows + ids[first]) * width]) state.SkipWithError("the result is wrong");
  state.SetBytesProcessed(state.iterations() * 2 * std::ssize(out) * int64_t{sizeof(float)});
}

// Many short repetitions, interleaved, follow a machine whose speed drifts better than a few long
// ones.
void configure(benchmark::internal::Benchmark* family) {
  family->Arg(1)
      ->Arg(2)
      ->Iterations(10)
      ->Repetitions(9)
      ->DisplayAggregatesOnly()
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

BENCHMARK(openblas_dense)->Apply(configure);
BENCHMARK(masked_2_4)->Apply(configure);
BENCHMARK(gather_concat)->Apply(configure);

}  // namespace

BENCHMARK_MAIN();
