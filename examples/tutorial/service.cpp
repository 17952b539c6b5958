// Lesson 5: a program that has the compiled model linked in, and none of the compiler.
#include <array>
#include <cstdio>

#include "scorer.h"

int main() {
  scorer_model* model = nullptr;
  scorer_context* context = nullptr;
  const scorer_dims dims{.batch = 3};
  const std::array<float, 6> features{1, 0, 1, 0, 1, 0};
  const std::array<int64_t, 3> ids{0, 1, 2};
  std::array<float, 3> scores{};
  if (scorer_open(SCORER_WEIGHTS, &model) != 0 || scorer_create_context(model, &context) != 0 ||
      scorer_run(context, &dims, features.data(), ids.data(), scores.data()) != 0) {
    std::fprintf(stderr, "%s\n", scorer_error());
    return 1;
  }
  std::printf("%.3f %.3f %.3f\n", scores[0], scores[1], scores[2]);
  scorer_destroy_context(context);
  scorer_close(model);
}
