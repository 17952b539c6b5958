// Two compiled models and the kernel library in one process, on threads of its own.
#include <sparseflow.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "norm.h"
#include "ranker.h"

namespace {

void check(int status) {
  if (status == 0) return;
  std::fprintf(stderr, "%s\n", ranker_error());
  std::exit(1);
}

/// Stands in for the service's pool.
void on_two_threads(void* loops, int count, void (*task)(void*, int), void* closure) {
  ++*static_cast<int*>(loops);
  const auto share = [&](int first) {
    for (int i = first; i < count; i += 2) task(closure, i);
  };
  std::thread helper(share, 1);
  share(0);
  helper.join();
}

void rank(const char* weights) {
  ranker_model* model = nullptr;
  ranker_context* context = nullptr;
  int loops = 0;
  check(ranker_open(weights, &model));
  check(ranker_create_context(model, &context));
  ranker_set_pool(context, on_two_threads, &loops);

  const ranker_dims dims{2048};
  const std::vector<float> dense(dims.batch * 13, 1);
  const std::vector<int64_t> ids(26 * dims.batch, 0);
  std::vector<float> scores(dims.batch);
  check(ranker_run(context, &dims, dense.data(), ids.data(), scores.data()));
  std::printf("score %.6f\nloops %d\n", scores.back(), loops);
  ranker_destroy_context(context);
  ranker_close(model);
}

void normalize() {
  norm_model* model = nullptr;
  norm_context* context = nullptr;
  check(norm_open(NORM_WEIGHTS, &model));
  check(norm_create_context(model, &context));
  const norm_dims dims{1};
  const std::array<float, 4> x{1, 1, 1, 1};
  const std::array<float, 2> cos{1, 0};
  const std::array<float, 2> sin{0, 1};
  std::array<float, 4> y{};
  check(norm_run(context, &dims, x.data(), cos.data(), sin.data(), y.data()));
  std::printf("norm %.3f %.3f %.3f %.3f\n", y[0], y[1], y[2], y[3]);
  norm_destroy_context(context);
  norm_close(model);
}

void multiply() {
  const std::array<float, 4> a{1, 2, 3, 4};
  const float b = 10;
  const int32_t mask = 0b0101;
  std::array<float, 4> c{};
  sparseflow_gpu_matmul_2_4_f32(a.data(), &b, c.data(), &mask, 4, 1, 1);
  std::printf("product %g %g %g %g\n", c[0], c[1], c[2], c[3]);
}

}  // namespace

int main(int argc, char** argv) {
  rank(argc > 1 ? argv[1] : RANKER_WEIGHTS);
  normalize();
  multiply();
}
