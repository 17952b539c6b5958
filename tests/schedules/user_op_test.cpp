// Ops defined outside ops/, with structures that the built-in ones do not have.
#include <fusewright/dsl/op.h>
#include <fusewright/dsl/reference/reference.h>
#include <fusewright/generators/checking/first_departure.h>
#include <fusewright/schedules/families.h>

#include "support.h"

namespace fusewright::test {
namespace {

/// A convolution without padding: x is [length, in] and w is [taps, in, out].
struct Convolve {
  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& w) const {
    const Shape terms{x.extent(0) - w.extent(0) + 1, w.extent(2), w.extent(0), w.extent(1)};
    return sum("y", terms, {2, 3},
               [&](const Index& i) { return x({i[0] + i[2], i[3]}) * w({i[2], i[3], i[1]}); });
  }
};

struct RunningSum {
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    Halide::Func total = stage("total");
    total(axis_var(0)) = x({axis_var(0)});
    const Halide::RDom r = domain({max(x.extent(0) - 1, 0)});
    total(r + 1) += total(r);
    return {total, x.type()};
  }
};

/// The position of the first and of the last positive element of each row.
struct PositiveSpan {
  [[nodiscard]] std::vector<Tensor> algorithm(const Tensor& x) const {
    const auto position = [&](const char* name, Combiner combiner, int otherwise) {
      return reduce(name, combiner, x.shape(), {1},
                    [&](const Index& i) { return Halide::select(x(i) > 0, i[1], otherwise); });
    };
    return {position("first", Combiner::min, INT32_MAX), position("last", Combiner::max, -1),
            reduce("least", Combiner::min, x.shape(), {1}, [](const Index& i) { return i[1]; })};
  }
};

/// Its results differ in shape.
struct SumsBothWays {
  [[nodiscard]] std::vector<Tensor> algorithm(const Tensor& x) const {
    return {sum("columns", x.shape(), {0}, x), sum("rows", x.shape(), {1}, x)};
  }
};

struct ReadsPastTheEnd {
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    return compute("y", x.shape(), [&](const Index& i) { return x({i[0] + 1}); });
  }
};

struct Misscheduled {
  [[nodiscard]] Tensor algorithm(const Tensor& x) const { return sum("total", x.shape(), {1}, x); }
  void schedule(Kernel& k) const { k.func("totl").compute_root(); }
};

/// Its schedule computes something else than its algorithm.
struct Miscompiled {
  [[nodiscard]] Tensor algorithm(const Tensor& x) const { return sum("total", x.shape(), {1}, x); }
  void schedule(Kernel& k) const {
    const Stage& total = *k.stages_in_use().front();
    k.replace(total, compute("zero", total.type.shape, [](const Index&) { return Expr(0.0F); }));
  }
};

/// Each number is another mistake.
struct Mistaken {
  int64_t mistake = 0;
  void attributes(Attributes& a) { a.integer("mistake", mistake); }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const Tensor scaled = compute("scaled", x.shape(), [&](const Index& i) {
      if (mistake == 0) return x({i[0], i[2]});
      if (mistake == 1) return x({i[0], x(i)});
      return mistake == 2 ? Halide::select(x(i), 1.0F, 2.0F) : x(i) * 2;
    });
    return compute("y", x.shape(), [&](const Index& i) { return scaled(i) + 1; });
  }

  void schedule(Kernel& k) const {
    if (mistake == 3) k.func("scaled").vectorize(Halide::Var("nowhere"), 4);
    if (mistake == 4) k.func("scaled").compute_at(k.output(), Halide::Var("nowhere"));
  }
};

const Op<Mistaken> mistaken{{.name = "test_mistaken"}};

TEST_CASE("a mistake names the op and the stage, in one line" * doctest::test_suite("schedules")) {
  for (int64_t mistake = 0; mistake < 5; ++mistake) {
    const std::string error = error_of([&] {
      Graph graph;
      graph.output("y", mistaken({mistake}, graph.input("x", f32({4, 8}))));
      compile(graph);
    });
    CHECK_CONTAINS(error, "test_mistaken");
    CHECK_CONTAINS(error, "scaled");
    CHECK_MESSAGE((error.size() < 600 && error.find('\n') == std::string::npos), error);
  }
}

const Op<Miscompiled> miscompiled{{.name = "test_miscompiled"}};
const Op<Convolve> convolve{{.name = "test_convolve"}};
const Op<RunningSum> running_sum{{.name = "test_running_sum"}};
const Op<PositiveSpan> positive_span{{.name = "test_positive_span"}};
const Op<SumsBothWays> sums_both_ways{{.name = "test_sums_both_ways"}};
const Op<ReadsPastTheEnd> reads_past_the_end{{.name = "test_reads_past_the_end"}};
const Op<Misscheduled> misscheduled{{.name = "test_misscheduled"}};

TEST_SUITE("schedules") {
  TEST_CASE("a user's sum of products is a contraction, and takes an epilogue") {
    Graph g;
    const Value y =
        convolve(g.input("x", f32({"length", 5})), g.constant(random_array(f32({3, 5, 20}))));
    g.output("y", relu(y));
    CHECK(to_string(y.node().access) == "contraction: #0[window(i0, sum), sum] #1[sum, sum, i1]");
    CHECK(explain(g).kernels == 1);
    check_against_reference(g, {{{"length", 2}}, {{"length", 3}}, {{"length", 40}}});
    CHECK_CONTAINS(error_of([&] { run(g, {{"x", Array(f32({1, 5}))}}); }),
                   "negative extent (length = 1)");
  }

  TEST_CASE("an algorithm with updates of its own that make a recurrence is known for one") {
    const auto build = [](const std::vector<Value>& v) {
      const Value total = running_sum(v[0] * 2);
      CHECK(total.node().access.family == Family::recurrence);
      return total + 1;
    };
    check_values(compute_with(build, {Array(f32({3}), {1, 2, 3})}), {3, 7, 13});
  }

  TEST_CASE("results of different shapes are a kernel each") {
    Graph g;
    const std::vector<Value> sums = sums_both_ways.all({}, {g.input("x", f32({"m", "n"}))});
    g.output("columns", -sums[0]);
    g.output("rows", sums[1]);
    CHECK(explain(g).kernels == 2);
    check_against_reference(g, {{{"m", 3}, {"n", 37}}});
  }

  TEST_CASE("a reduction may compare its running value with the position") {
    Graph g;
    const std::vector<Value> span = positive_span.all({}, {g.input("x", f32({1, "n"}))});
    for (const Value& each : span) g.output(fmt::format("y{}", g.outputs().size()), each);
    const std::vector<Array> got =
        run(g, {{"x", Array(f32({1, 7}), Numbers{0, 1, 0, 1, 1, 0, 0})}});
    check_values(got[0], {1});
    check_values(got[1], {4});
    check_values(got[2], {0});
  }

  TEST_CASE("the first group that departs from the reference is named") {
    Graph g;
    const Value x = softmax(g.input("x", f32({4, 4})), 0);
    g.output("right", x);
    const Feed feed{{"x", random_array(f32({4, 4}))}};
    CHECK(!first_departure(g, feed));
    g.output("wrong", softmax(miscompiled(x), 0));
    const std::string message = first_departure(g, feed).value_or("");
    CHECK(message.find("test_miscompiled") != std::string::npos);
    CHECK(message.find("softmax") == std::string::npos);
  }

  TEST_CASE("a mistake in an algorithm or a schedule names the op") {
    Graph g;
    g.output("y", reads_past_the_end(g.input("x", f32({4}))));
    CHECK_CONTAINS(error_of([&] { evaluate_reference(g, {{"x", Array(f32({4}))}}); }),
                   "test_reads_past_the_end");
    CHECK_CONTAINS(error_of([&] { evaluate_reference(g, {{"x", Array(f32({4}))}}); }),
                   R"(stage "y" reads operand 0 ("x"), which is f32[4], from 1 to 4 along axis 0)");

    Graph h;
    h.output("y", misscheduled(h.input("x", f32({4, 4}))));
    CHECK_CONTAINS(error_of([&] { compile(h); }),
                   R"(test_misscheduled "test_misscheduled_1": there is no stage "totl")");
  }
}

}  // namespace
}  // namespace fusewright::test
