// The device templates, on the emulator.
#include <cmath>
#include <numeric>

#include <fusewright/dsl/op.h>
#include <fusewright/dsl/reference/reference.h>
#include <fusewright/generators/check.h>
#include <fusewright/generators/checking/sample_inputs.h>

#include "gpu/template_cases.h"
#include "support.h"

namespace fusewright::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

CompileOptions emulated(const std::string& architecture, const Config& knobs = {}) {
  return {.gpu = parse_gpu("gpu-emulator:" + architecture), .knobs = knobs};
}

/// The schedules of all its groups.
std::string schedules_of(const Graph& graph, const CompileOptions& options) {
  std::string text;
  for (int group = explain(graph, options).kernels; group > 0; --group) {
    text += explain_group(graph, group, options).kernel.loop_nest;
  }
  return text;
}

void check_cases(const std::vector<TemplateCase>& cases,
                 const std::vector<std::string>& architectures) {
  for (const TemplateCase& each : cases) {
    INFO(each.name);
    const Graph graph = each.graph();
    std::vector<CompileOptions> settings;
    for (const std::string& architecture : architectures) {
      settings.emplace_back(emulated(architecture, each.knobs)).precision = each.precision;
    }
    CHECK_CONTAINS(schedules_of(graph, settings[0]), "template " + each.routine);
    check_against_reference(graph, {{}}, settings);
  }
}

/// x W^T with W scaled by rows, written by a user as one algorithm.
struct ScaledProduct {
  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& w, const Tensor& scales) const {
    const Shape shape{x.extent(0), w.extent(0)};
    const Tensor dots = sum("dots", joined(shape, {x.extent(1)}), {2}, [&](const Index& i) {
      return widen(x({i[0], i[2]})) * widen(cast(DType::f16, w({i[1], i[2]})));
    });
    return compute("y", shape, [&](const Index& i) { return dots(i) * scales({i[1]}); });
  }
};
const Op<ScaledProduct> scaled_product{{.name = "test_scaled_product"}};

Graph plain_product(DType dtype, const Dim& m, const Dim& n, const Dim& k) {
  Graph g;
  const Value a = g.input("a", {dtype, {m, k}});
  g.output("y", matmul(a, g.input("b", {dtype, {k, n}})));
  return g;
}

Graph causal_attention(const TensorType& type) {
  Graph g;
  const Value q = g.input("q", type);
  const Value k = g.input("k", type);
  g.output("y", attention(q, k, g.input("v", type), {}, {.causal = true}));
  return g;
}

TEST_SUITE("templates") {
  TEST_CASE("the GEMM templates") { check_cases(gemm_cases(), {"sm_90a", "sm_80", "gfx942"}); }
  TEST_CASE("the attention templates") {
    check_cases(attention_cases(), {"sm_90a", "sm_80", "gfx942"});
  }
  TEST_CASE("folds, scans and scatters") { check_cases(other_cases(), {"sm_80", "gfx942"}); }

  TEST_CASE("quantized operands") {
    check_cases(quantized_cases(), {"sm_90a", "gfx942"});
    check_cases({quantized_cases()[0], quantized_cases()[2]}, {"gfx90a", "gfx1100"});
  }

  TEST_CASE("WMMA") {
    check_cases({gemm_cases()[1], gemm_cases()[6], attention_cases()[0]}, {"gfx1100"});
  }

  TEST_CASE("one compilation serves every size, aligned or not") {
    check_against_reference(plain_product(DType::f16, "m", "n", "k"),
                            {{{"m", 1}, {"n", 64}, {"k", 1024}},
                             {{"m", 17}, {"n", 72}, {"k", 2048}},
                             {{"m", 1500}, {"n", 1536}, {"k", 8}},
                             {{"m", 70}, {"n", 8}, {"k", 0}},
                             {{"m", 70}, {"n", 33}, {"k", 8}},
                             {{"m", 5}, {"n", 8}, {"k", 3}}},
                            {emulated("sm_90a")});
    check_against_reference(
        causal_attention(f16({"b", 1, "n", 32})),
        {{{"b", 2}, {"n", 1}}, {{"b", 1}, {"n", 129}}, {{"b", 140}, {"n", 130}}},
        {emulated("sm_90a")});
  }

  TEST_CASE("each operand takes the fastest copy that it can") {
    const auto copies = [](const std::string& name) {
      const std::vector<TemplateCase> all = template_cases();
      const TemplateCase& found = *std::ranges::find(all, name, &TemplateCase::name);
      return schedules_of(found.graph(), emulated("sm_90a", found.knobs));
    };
    CHECK_CONTAINS(copies("gemm_transposed"), "FwOperand<0, fw_tma");
    CHECK_CONTAINS(copies("flash_sliding_window"), "FwOperand<2, fw_tma");
    CHECK_CONTAINS(copies("conv_f16"), "FwOperand<0, fw_async");
    CHECK_CONTAINS(copies("conv_f16"), "FwOperand<1, fw_tma");
    CHECK_CONTAINS(copies("gemm_masked_rows"), "FwOperand<0, fw_async");
    CHECK_CONTAINS(copies("gemm_ragged"), "FwOperand<0, fw_registers");
    CHECK_CONTAINS(copies("gemm_prologues"), "FwOperand<1, fw_registers");
  }

  TEST_CASE("a user's own contraction, with an operand to decode, runs on tensor cores") {
    Graph g;
    const Value x = g.input("x", f16({40, 96}));
    const Value w = g.input("w", i8({56, 96}));
    g.output("y", scaled_product(x, w, g.input("scales", f32({56}))));
    CHECK(explain(g, {.gpu = parse_gpu("cuda:sm_80")}).groups.at(0).instruction ==
          "mma.sync.m16n8k16.f16");
    check_against_reference(g, {{}}, {emulated("sm_80")});
  }

  TEST_CASE("3xTF32 is as accurate as f32, with no bias, and one TF32 product is not") {
    constexpr int depth = 4096;
    const Graph g = plain_product(DType::f32, 64, 32, depth);
    Feed feed = sample_inputs(g, {}, {});
    for (auto& [name, array] : feed) {
      for (int64_t i = 0; i < array.size(); ++i) array.set_number(i, std::abs(array.number(i)));
    }
    const auto worst_error = [&](CompileOptions options, Precision precision) {
      options.precision = precision;
      const Array got = run(g, feed, options)[0];
      double worst = 0;
      for (int64_t i = 0; i < got.size(); i += 7) {
        double exact = 0;
        for (int k = 0; k < depth; ++k) {
          exact += feed.at("a").number(i / 32 * depth + k) * feed.at("b").number(k * 32 + i % 32);
        }
        worst = std::max(worst, std::abs(got.number(i) / exact - 1));
      }
      return worst;
    };
    const double of_multiply_adds =
        worst_error(emulated("sm_80", {{"tensor_cores", 0}}), Precision::f32);
    for (const char* architecture : {"sm_80", "sm_90a"}) {
      CHECK(worst_error(emulated(architecture, tile(64, 32)), Precision::f32) <= of_multiply_adds);
    }
    CHECK(worst_error(emulated("sm_80", tile(64, 32)), Precision::tf32) > 2 * of_multiply_adds);
  }

  TEST_CASE("3xTF32 is right at infinities, NaN and the largest floats") {
    constexpr double largest = std::numeric_limits<float>::max();
    const Graph g = plain_product(DType::f32, 4, 4, 4);
    const Feed feed{{"a", Array(f32({4, 4}), Numbers{infinity, 1, 0, 0, 1, 2, 0, 0, not_a_number, 0,
                                                     0, 0, largest, 0, 0, 0})},
                    {"b", Array(f32({4, 4}), Numbers{1, -0.5, 0, 0.25, 1, 1, 1, -infinity, 0, 0, 0,
                                                     0, 0, 0, 0, 0})}};
    for (const CompileOptions& options :
         {emulated("sm_80"), emulated("sm_90a", tile(64, 32, 1, 2))}) {
      check_values(
          run(g, feed, options)[0],
          {infinity, -infinity, not_a_number, not_a_number, 3, 1.5, 2, -infinity, not_a_number,
           not_a_number, not_a_number, not_a_number, largest, -largest / 2, 0, not_a_number});
    }
  }

  TEST_CASE(
      "flash attention is right for huge scores, for infinities, and for rows that see nothing") {
    for (const DType dtype : {DType::f32, DType::f16}) {
      Graph g;
      const Value q = g.input("q", {dtype, {1, 1, 3, 8}});
      const Value k = g.input("k", {dtype, {1, 1, 2, 8}});
      const Value v = g.input("v", {dtype, {1, 1, 2, 8}});
      g.output("y", attention(q, k, v, g.input("mask", boolean({3, 2})), {.scale = 1}));
      const auto rows = [&](const Numbers& firsts) {
        Array array({dtype, {1, 1, firsts.size(), 8}});
        for (int64_t i = 0; i < std::ssize(firsts); ++i) array.set_number(8 * i, firsts[i]);
        return array;
      };
      Feed feed{{"q", rows({60000, 0, 1})},
                {"k", rows({60000, 30000})},
                {"v", rows({3, 5})},
                {"mask", Array(boolean({3, 2}), Numbers{1, 1, 1, 1, 0, 0})}};
      const CompileOptions options = emulated("sm_80");
      check_values(run(g, feed, options)[0], rows({3, 4, 0}).numbers());
      feed.insert_or_assign("q", rows({-1, -1, -1}));
      feed.insert_or_assign("k", rows({infinity, 1}));
      check_values(run(g, feed, options)[0], rows({5, 5, 0}).numbers());
    }
  }

  TEST_CASE("blocks of keys that a mask rules out are never read") {
    const std::vector<TemplateCase> all = attention_cases();
    const Graph causal = causal_attention(f16({1, 1, 256, 16}));
    Feed feed = sample_inputs(causal, {}, {});
    feed.at("v").set_number(255 * 16, not_a_number);
    const Array got = run(causal, feed, emulated("sm_80"))[0];
    CHECK(std::isfinite(got.number(191 * 16)));
    CHECK(std::isnan(got.number(255 * 16)));

    const Graph stored = std::ranges::find(all, "flash_block_mask", &TemplateCase::name)->graph();
    feed = sample_inputs(stored, {}, {});
    feed.at("x1").set_number(1099 * 16, not_a_number);
    CHECK(std::isfinite(run(stored, feed, emulated("sm_80"))[0].number(0)));
  }

  TEST_CASE("causal attention over 32,768 tokens is one kernel, and stores no scores and no mask") {
    const Graph g = causal_attention(f16({1, 32, 32768, 128}));
    for (const char* target : {"cuda:sm_80", "cuda:sm_90a", "rocm:gfx942"}) {
      const CompileOptions options{.gpu = parse_gpu(target)};
      CHECK(explain(g, options).kernels == 1);
      CHECK(explain_group(g, 1, options).kernel.launches == 1);
      CHECK(memory_needs(g, options).arena_bytes == 0);
    }
    CHECK(explain(causal_attention(f32({1, 4, 512, 64}))).kernels == 1);
  }

  TEST_CASE("a scatter adds in the order of its updates") {
    constexpr int count = 3000;
    Array ids(i64({count}));
    Array updates(f32({count}));
    std::vector<float> expected(700);
    for (int i = 0; i < count; ++i) {
      const float update =
          i % 5 == 0 ? 1e8F * static_cast<float>(i % 2 * 2 - 1) : static_cast<float>(i);
      ids.set_integer(i, i * i % 3 * 333);
      updates.set_number(i, update);
      expected[i * i % 3 * 333] += update;
    }
    const auto add = [](const std::vector<Value>& x) {
      return scatter_elements(x[0], x[1], x[2], 0, "add");
    };
    check_values(compute_with(add, {Array(f32({700})), ids, updates}, emulated("sm_80")),
                 {expected.begin(), expected.end()});
  }

  TEST_CASE("split-K gives the same bits each time, plainly and as a graph") {
    const Graph g = plain_product(DType::f32, 20, 24, 900);
    const Feed feed = sample_inputs(g, {}, {});
    Session session(compile(g, emulated("sm_80", tile(32, 32, 0, 8))));
    const Numbers first = session.run(feed)[0].numbers();
    for (int i = 0; i < 3; ++i) CHECK(session.run(feed)[0].numbers() == first);
  }

  TEST_CASE("fusion weighs the costs of its target") {
    const auto kernels = [](int side, const CompileOptions& options) {
      Graph g;
      const Value a = g.input("a", f16({side, side}));
      g.output("y", matmul(a, tanh(g.input("b", f16({side, side})))));
      return explain(g, options).kernels;
    };
    const CompileOptions on_gpu{.gpu = parse_gpu("cuda:sm_80")};
    CHECK(kernels(4096, {}) == 1);
    CHECK(kernels(4096, on_gpu) == 2);
    CHECK(kernels(128, on_gpu) == 1);
  }
}

}  // namespace
}  // namespace fusewright::test
