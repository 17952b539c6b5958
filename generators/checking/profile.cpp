#include <fusewright/generators/checking/profile.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <numeric>

#include <fusewright/runtime/cpu/thread_pool.h>

namespace fusewright {
namespace {

using Clock = std::chrono::steady_clock;

class Stopwatch final : public runtime::Observer {
 public:
  explicit Stopwatch(size_t steps) : seconds(steps) {}

  void before(const Moment& /*moment*/) override { start_ = Clock::now(); }
  void after(const Moment& moment) override {
    const std::chrono::duration<double> took = Clock::now() - start_;
    seconds[moment.step] += took.count();
  }
  [[nodiscard]] bool accepts_tiles() const override { return true; }

  std::vector<double> seconds;

 private:
  Clock::time_point start_;
};

/// The least of a few times that all threads take to run `task` once each.
template <typename Task>
double best_seconds(Task task) {
  const auto each = [](void* closure, int thread, uint8_t* /*unused*/) {
    (*static_cast<Task*>(closure))(thread);
    return 0;
  };
  std::array<double, 9> times{};
  for (double& time : times) {
    const Clock::time_point start = Clock::now();
    runtime::parallel_for(&task, each, 0, runtime::thread_count(), nullptr);
    time = std::chrono::duration<double>(Clock::now() - start).count();
  }
  return std::ranges::min(times);
}

// Twelve chains hide the latency of a multiply-add on every CPU. They are written in assembly, so
// that the figure does not depend on how this file was optimized.
constexpr int chains = 12;
#define FUSEWRIGHT_SPIN(prologue, step, epilogue)                                              \
  asm volatile(".irp i,0,1,2,3,4,5,6,7,8,9,10,11,12\n" prologue                                \
               "\n.endr\n"                                                                     \
               "1:\n.irp i,0,1,2,3,4,5,6,7,8,9,10,11\n" step                                   \
               "\n.endr\n"                                                                     \
               "dec %0\njnz 1b\n" epilogue                                                     \
               : "+r"(rounds)                                                                  \
               :                                                                               \
               : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                 "xmm9", "xmm10", "xmm11", "xmm12", "xmm13")

void multiply_and_add(Isa isa, int64_t rounds) {
  if (isa >= Isa::avx512) {
    FUSEWRIGHT_SPIN("vxorps %%xmm\\i, %%xmm\\i, %%xmm\\i", "vfmadd231ps %%zmm12, %%zmm12, %%zmm\\i",
                    "vzeroupper");
  } else if (isa == Isa::avx2) {
    FUSEWRIGHT_SPIN("vxorps %%xmm\\i, %%xmm\\i, %%xmm\\i", "vfmadd231ps %%ymm12, %%ymm12, %%ymm\\i",
                    "vzeroupper");
  } else {
    FUSEWRIGHT_SPIN("xorps %%xmm\\i, %%xmm\\i",
                    "movaps %%xmm12, %%xmm13\nmulps %%xmm12, %%xmm13\naddps %%xmm13, %%xmm\\i", "");
  }
}

double measure_flops() {
  constexpr int64_t rounds = 1 << 22;
  const int lanes = vector_bytes(host_isa()) / size_of(DType::f32);
  const double seconds = best_seconds([](int) { multiply_and_add(host_isa(), rounds); });
  return 2.0 * lanes * chains * rounds * runtime::thread_count() / seconds;
}

double measure_bandwidth() {
  const size_t share = (size_t{1} << 28U) / runtime::thread_count();
  const size_t bytes = share * runtime::thread_count();
  const std::vector<char> from(bytes, 1);
  std::vector<char> to(bytes);
  const auto copy = [&](int thread) {
    std::memcpy(&to[thread * share], &from[thread * share], share);
  };
  return 2.0 * static_cast<double>(bytes) / best_seconds(copy);
}

/// 0 if it depends on data.
double amount_at(const Dim& amount, const Dim::Bindings& dims) {
  const Dim known = amount.substitute(dims);
  return known.is_constant() ? static_cast<double>(known.value()) : 0;
}

}  // namespace

MachineLimits measure_limits() { return {measure_flops(), measure_bandwidth()}; }

double StepProfile::share_of(const MachineLimits& limits) const {
  return std::max(flops / limits.flops, bytes / limits.bytes) / seconds;
}

std::vector<StepProfile> profile(const CompiledModel& model, Session& session, Session::Call& call,
                                 double seconds, size_t least_runs) {
  std::vector<std::vector<double>> runs;
  for (double spent = 0; spent < seconds || runs.size() < least_runs;) {
    Stopwatch stopwatch(model.work.size());
    session.run_prepared(call, &stopwatch);
    const std::vector<double>& run = runs.emplace_back(stopwatch.seconds);
    spent += std::max(std::reduce(run.begin(), run.end()), 1e-5);
  }
  const Dim::Bindings dims = session.last_dims();

  std::vector<StepProfile> steps;
  for (const auto& [about, flops, bytes, anchor] : model.work) {
    const auto own = [step = steps.size()](const std::vector<double>& run) { return run[step]; };
    const auto middle = runs.begin() + std::ssize(runs) / 2;
    std::ranges::nth_element(runs, middle, {}, own);
    steps.push_back({about, own(*middle), amount_at(flops, dims), amount_at(bytes, dims)});
  }
  return steps;
}

}  // namespace fusewright
