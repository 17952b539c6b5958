// Continues a prompt of token ids, greedily, with a decoder that was compiled at build time:
//
//   python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -e cpu
//       -p int4 -o smol
//   fusewright compile smol/model.onnx -o gen --name lm --state 'past_key_values.*=present.*'
//   c++ -std=c++20 generate.cpp -Igen gen/liblm.a -lpthread -o generate
//   ./generate gen/lm.weights 20 504 3575 282 4649 314
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "lm.h"

namespace {

void check(int status) {
  if (status == LM_OK) return;
  std::cerr << lm_error() << '\n';
  std::exit(1);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) {
    std::cerr << "usage: generate WEIGHTS COUNT TOKEN...\n";
    return 2;
  }
  const int64_t count = std::stoll(argv[2]);
  std::vector<int64_t> tokens;
  for (int i = 3; i < argc; ++i) tokens.push_back(std::stoll(argv[i]));
  const int64_t longest = std::ssize(tokens) + count;

  lm_model* model = nullptr;
  lm_context* context = nullptr;
  check(lm_open(argv[1], &model));
  check(lm_create_context(model, &context));
  check(lm_reserve_state(context, longest));

  const std::vector<int64_t> mask(longest, 1);
  std::vector<float> logits;
  for (int64_t step = 0; step < count; ++step) {
    const lm_dims dims{.batch_size = 1,
                       .sequence_length = std::ssize(tokens),
                       .total_sequence_length = lm_state_length(context) + std::ssize(tokens)};
    lm_sizes sizes;
    check(lm_get_sizes(&dims, &sizes));
    logits.resize(sizes.logits.bytes / sizeof(float));
    check(lm_run(context, &dims, tokens.data(), mask.data(), logits.data()));

    const auto last = logits.end() - sizes.logits.shape[2];
    tokens = {std::max_element(last, logits.end()) - last};
    std::cout << tokens[0] << std::endl;
  }
  lm_destroy_context(context);
  lm_close(model);
}
