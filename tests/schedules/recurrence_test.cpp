// Recurrences and reducers of a user's own, and algorithms that need several loop nests.
#include <fusewright/dsl/reference/reference.h>

#include "support.h"
#include "user_ops.h"

namespace fusewright::test {
namespace {

/// It is not associative, and each field of its state needs the old value of the other.
struct Oscillator {
  bool reverse = false;
  void attributes(Attributes& a) { a.flag("reverse", reverse); }

  [[nodiscard]] Tensors algorithm(const Tensor& x) const {
    const auto step = [&](const Exprs& last, const Index& i) {
      return Exprs{last[1] * 0.5F + x(i), last[0] * 0.5F};
    };
    const Recurrence how{0, [](const Index&) { return Exprs{2.0F, 4.0F}; }, step, reverse};
    return {recurrence("all", x.shape(), how)[0], fold("last", x.shape(), how)[1]};
  }
};

struct Lawless {
  Reducer reducer;
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    return reduce("total", reducer, x.shape(), 1, [&](const Index& i) { return Exprs{x(i)}; })[0];
  }
};

/// Each element adds the one two places before it.
struct SkipsAStep {
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    Halide::Func total = stage("total");
    total(axis_var(0)) = x({axis_var(0)});
    const Halide::RDom r = domain({max(x.extent(0) - 2, 0)});
    total(r + 2) += total(r);
    return {total, x.type()};
  }
};

/// relu(x a) b, with a third factor in the first product.
struct TwoLayers {
  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& scales, const Tensor& a,
                                 const Tensor& b) const {
    const Tensor h = sum("h", {x.extent(0), a.extent(1), a.extent(0)}, {2}, [&](const Index& i) {
      return x({i[0], i[2]}) * a({i[2], i[1]}) * scales({i[2]});
    });
    return sum("y", {x.extent(0), b.extent(1), b.extent(0)}, {2},
               [&](const Index& i) { return Halide::max(h({i[0], i[2]}), 0) * b({i[2], i[1]}); });
  }
};

struct Distances {
  [[nodiscard]] Tensor algorithm(const Tensor& a, const Tensor& b) const {
    return sum("distance", {a.extent(0), b.extent(0), a.extent(1)}, {2},
               [&](const Index& i) { return Halide::abs(a({i[0], i[2]}) - b({i[1], i[2]})); });
  }
};

Exprs added(const Exprs& a, const Exprs& b) { return {a[0] + b[0]}; }
Exprs averaged(const Exprs& a, const Exprs& b) { return {(a[0] + b[0]) / 2}; }

const Op<Oscillator> oscillator{{.name = "test_oscillator"}};
const Op<Lawless> averages({.name = "test_averages"}, {{{0.0F}, averaged, Reducer::associative}});
const Op<Lawless> starts_at_one({.name = "test_starts_at_one"},
                                {{{1.0F}, added, Reducer::associative}});
const Op<Lawless> claims_nothing({.name = "test_claims_nothing"}, {{{0.0F}, averaged}});
const Op<FirstMaximum> any_maximum({.name = "test_any_maximum"}, {Reducer::commutative});
const Op<SkipsAStep> skips_a_step{{.name = "test_skips_a_step"}};
const Op<TwoLayers> two_layers{{.name = "test_two_layers"}};
const Op<Distances> distances{{.name = "test_distances"}};

std::vector<CompileOptions> both_processors() { return {{}, {.gpu = parse_gpu("gpu-emulator")}}; }

Graph graph_of(const char* op, const std::vector<Shape>& shapes) {
  Graph g;
  std::vector<Value> inputs;
  inputs.reserve(shapes.size());
  for (const Shape& shape : shapes)
    inputs.push_back(g.input(fmt::format("x{}", inputs.size()), f32(shape)));
  for (const Value& result : g.apply(find_op(op), inputs))
    g.output(fmt::format("y{}", result.index()), result);
  return g;
}

std::string notes_on(const Graph& graph) {
  std::string notes;
  for (const FusionReport::Entry& group : explain(graph).groups)
    notes += fmt::to_string(fmt::join(group.notes, "\n"));
  return notes;
}

TEST_SUITE("schedules") {
  TEST_CASE("a step counts even if the epilogue discards its result") {
    for (const bool is_scan : {false, true}) {
      for (const Shape& shape : {Shape{4, 1}, Shape{4, 19}}) {
        Graph g;
        const Value x = g.input("x", f32(shape));
        const Value totals = is_scan ? cumsum(x, 0) : oscillator.all({}, {x})[0];
        g.output("y", where(g.input("kept", boolean({4, 1})), totals, scalar_like(x, 0)));
        const Feed feed{{"x", random_array(x.type())}, {"kept", {boolean({4, 1}), {0, 1, 0, 1}}}};
        for (const CompileOptions& options : both_processors()) {
          CHECK(difference(run(g, feed, options)[0], evaluate_reference(g, feed)[0], {1e-6, 1e-6})
                    .value_or("") == "");
        }
      }
    }
  }

  TEST_CASE("a step sees all the old fields of its state, in either direction") {
    for (const bool reverse : {false, true}) {
      Graph g;
      const std::vector<Value> results = oscillator.all({reverse}, {g.input("x", f32({"t", "n"}))});
      g.output("all", results[0] + 1);
      g.output("last", results[1]);
      const Feed feed{{"x", Array(f32({3, 1}), {1, 2, 3})}};
      for (const std::vector<Array>& got : {run(g, feed), evaluate_reference(g, feed)}) {
        check_values(got[0], reverse ? Numbers{3.25, 3.5, 6} : Numbers{4, 3.5, 4.75});
        check_values(got[1], {1.25});
      }
      check_against_reference(g,
                              {{{"t", 0}, {"n", 3}}, {{"t", 1}, {"n", 32}}, {{"t", 9}, {"n", 77}}},
                              both_processors());
    }
  }

  TEST_CASE("reducers over tuples give the right values") {
    const Feed feed{{"x0", Array(f32({1, 4}), {1, 5, 5, 1})}};
    const auto results = [&](const char* op) { return run(graph_of(op, {{1, 4}}), feed); };
    check_values(results("test_moments")[0], {3});
    check_values(results("test_moments")[1], {4}, {.relative = 1e-6});
    check_values(results("test_first_maximum")[0], {1});
    check_values(results("test_decay")[0], {1, 5.5, 7.75, 4.875});
    check_values(results("test_claims_nothing")[0], {2.4375});
  }

  TEST_CASE("the parallel forms are right round every lane and chunk") {
    std::vector<Dim::Bindings> sizes;
    for (const int length : {1, 31, 33, 256, 1025, 17'000}) sizes.push_back({{"n", length}});
    for (const char* op :
         {"test_moments", "test_first_maximum", "test_online_softmax", "test_decay"}) {
      INFO(op);
      const Graph g = graph_of(op, {{2, "n"}});
      CHECK(explain(g).kernels > 1);
      CHECK(notes_on(g) == "");
      check_against_reference(g, sizes, both_processors());
    }
  }

  TEST_CASE("a law that does not hold is refused, with the terms that show it") {
    const auto error = [](const char* op) {
      return error_of([&] { compile(graph_of(op, {{2, 9}})); });
    };
    CHECK_CONTAINS(error("test_averages"), R"(stage "total" is not associative: the terms ()");
    CHECK_CONTAINS(error("test_starts_at_one"), "is not associative");
    CHECK_CONTAINS(error("test_any_maximum"), "is not commutative");
  }

  TEST_CASE("products inside one algorithm are contractions") {
    const Graph g = graph_of("test_two_layers", {{"m", 24}, {24}, {24, 70}, {70, 33}});
    const FusionReport report = explain(g);
    REQUIRE(report.kernels == 2);
    for (const FusionReport::Entry& group : report.groups) CHECK(group.flops != 0);
    check_against_reference(g, {{{"m", 1}}, {{"m", 50}}}, both_processors());
  }

  TEST_CASE("explain says why an op is slow") {
    CHECK_CONTAINS(notes_on(graph_of("test_claims_nothing", {{1, 999}})), "runs serially");
    CHECK_CONTAINS(notes_on(graph_of("test_distances", {{64, 64}, {64, 64}})),
                   "its term is no product");
    const Graph g = graph_of("test_skips_a_step", {{5}});
    CHECK_CONTAINS(notes_on(g), "reads other elements of it than the last step's");
    check_values(run(g, {{"x0", Array(f32({5}), {1, 2, 3, 4, 5})}})[0], {1, 2, 4, 6, 9});
  }
}

}  // namespace
}  // namespace fusewright::test
