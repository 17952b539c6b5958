#include <fusewright/dsl/analysis/analyze.h>
#include <fusewright/dsl/control.h>

#include <fusewright/dsl/reference/reference.h>
#include <fusewright/generators/session.h>

#include "support.h"

namespace fusewright::test {
namespace {

Array vector_of(const Numbers& values) { return {f32({values.size()}), values}; }
Array integer(int value) { return {i64({}), {static_cast<double>(value)}}; }

/// Checks one session, call after call, and the reference.
void check_calls(const Graph& graph,
                 const std::vector<std::pair<Feed, std::vector<Array>>>& calls) {
  Session session(compile(graph));
  for (const auto& [feed, expected] : calls) {
    for (const std::vector<Array>& got : {session.run(feed), evaluate_reference(graph, feed)}) {
      REQUIRE(got.size() == expected.size());
      for (size_t i = 0; i < got.size(); ++i) {
        CHECK(difference(got[i], expected[i], {}).value_or("") == "");
      }
    }
  }
}

Value is_positive(Value x) { return greater(x, scalar_like(x, 0)); }

TEST_SUITE("dsl") {
  TEST_CASE("a branch runs only its own side, which may have its own extent") {
    Graph g;
    const Value x = g.input("x", f32({"n"}));
    const Value id = g.input("id", i64({}));
    const Value y = branch(
        is_positive(sum(x)), [&] { return Values{concat({x, x * 2}, 0)}; },
        [&] { return Values{reshape(gather(x, id), {1})}; })[0];
    g.output("y", y + 1);
    check_calls(g, {{{{"x", vector_of({1, 2})}, {"id", integer(99)}}, {vector_of({2, 3, 3, 5})}},
                    {{{"x", vector_of({1, -5, 2})}, {"id", integer(1)}}, {vector_of({-4})}}});
    CHECK_CONTAINS(error_of([&] { run(g, {{"x", vector_of({-1})}, {"id", integer(99)}}); }),
                   R"(id 99 at position [] of "id" is out of range for table "x")");
  }

  TEST_CASE("a loop carries state, collects values, and may run no iteration") {
    Graph g;
    const Value x = g.input("x", f32({"n"}));
    const LoopValues results =
        loop(g, {measure(g.input("trips", i64({})))}, {x, x}, [&](const Dim& i, const Values& s) {
          return LoopValues{{s[1], s[0] + s[1]}, {s[1] * scalar(g, i, DType::f32)}};
        });
    g.output("last", results.state[0]);
    g.output("all", results.collected[0]);
    const Array start = vector_of({1, 10});
    check_calls(g, {{{{"x", start}, {"trips", integer(4)}},
                     {vector_of({5, 50}), {f32({4, 2}), {0, 0, 2, 20, 6, 60, 15, 150}}}},
                    {{{"x", start}, {"trips", integer(0)}}, {start, Array(f32({0, 2}))}},
                    {{{"x", start}, {"trips", integer(-3)}}, {start, Array(f32({0, 2}))}}});
  }

  TEST_CASE("a loop may collect its state: old, new, twice, or updated in place") {
    for (const bool may_end_early : {false, true}) {
      Graph g;
      const Value x = g.input("x", f32({"n", 5}));
      const auto body = [&](const Dim& i, const Values& s) {
        const Value next = s[0] * 0.5 + s[1];
        const Value row = slice(next, 1, 0, 1);
        const Value table = update_slice(s[1], row, 1, i);
        LoopValues values{{next, table}, {next, s[0], table, reshape(next, {-1}), row, next}};
        if (may_end_early) values.condition = less(scalar(g, i), scalar(g, 2));
        return values;
      };
      const LoopValues results = loop(g, {5}, {x, x + 1}, body);
      for (const Value& result : joined(results.state, results.collected))
        g.output(fmt::format("y{}", g.outputs().size()), result);
      check_against_reference(g, {{{"n", 3}}, {{"n", 0}}, {{"n", 700}}, {{"n", 1}}});
    }
  }

  TEST_CASE("state may grow until a condition ends the loop") {
    Graph g;
    const Value x = g.input("x", f32({"n"}));
    const auto is_small = [](Value all) { return less(sum(all), scalar_like(all, 20)); };
    const LoopValues results =
        loop(g, {.condition = is_small(x)}, {x}, [&](const Dim& /*i*/, const Values& s) {
          const Value longer = concat({s[0], sum(s[0], {0}, true)}, 0);
          return LoopValues{{longer}, {amax(longer)}, is_small(longer)};
        });
    g.output("grown", results.state[0]);
    g.output("peaks", -results.collected[0]);
    check_calls(
        g, {{{{"x", vector_of({1, 2})}}, {vector_of({1, 2, 3, 6, 12}), vector_of({-3, -6, -12})}},
            {{{"x", vector_of({30})}}, {vector_of({30}), vector_of({})}}});
  }

  TEST_CASE("regions nest, capture from every level, and fuse inside but not across") {
    Graph g;
    const Value x = g.input("x", f32({"n"}));
    const Value doubled = x * 2;
    const auto outer = [&](const Dim& i, const Values& total) {
      const Value element = slice(doubled, 0, i, 1);
      return loop(g, {i + 1}, total, [&](const Dim& /*j*/, const Values& s) {
        return LoopValues{branch(
            is_positive(element), [&] { return Values{(s[0] + element) + 1}; }, [&] { return s; })};
      });
    };
    g.output("y", loop(g, {"n"}, {g.constant(vector_of({0}))}, outer).state[0]);
    check_calls(g, {{{{"x", vector_of({1, -1, 3})}}, {vector_of({3 + 3 * 7})}},
                    {{{"x", vector_of({})}}, {vector_of({0})}}});
    const FusionReport report = explain(g);
    CHECK(report.kernels == 4);
    CHECK_CONTAINS(to_string(report), "nothing fuses across the border of loop");
    CHECK_CONTAINS(to_string(g), "\n      output");
    // A body that cannot run at these sizes is no error if it never does.
    check_values(run(g, {{"x", vector_of({})}}, {.dims = {{"n", 0}}})[0], {0});
  }

  TEST_CASE("a weight that both branches use is held once") {
    Graph g;
    const Value x = g.input("x", f32({"n", 64}));
    const Value w = g.constant(random_array(f32({64, 64})));
    g.output("y", branch(
                      is_positive(sum(x)), [&] { return Values{matmul(x, w)}; },
                      [&] { return Values{matmul(-x, w)}; })[0]);
    CHECK(compile(g).weights.bytes() < 2 * w.node().constant->bytes());
    check_against_reference(g, {{{"n", 1}}, {{"n", 9}}});
  }

  TEST_CASE("a measured extent is checked as soon as it is known") {
    Graph g;
    const Value x = g.input("x", f32({4}));
    g.output("y", slice(x, 0, 1, measure_extent(g.input("count", i64({})))));
    const auto feed = [](int count) {
      return Feed{{"x", vector_of({1, 2, 3, 4})}, {"count", integer(count)}};
    };
    check_calls(g, {{feed(3), {vector_of({2, 3, 4})}}, {feed(0), {vector_of({})}}});
    Session session(compile(g));
    CHECK_CONTAINS(error_of([&] { session.run(feed(4)); }), "do not fit axis 0");
    CHECK_CONTAINS(error_of([&] { session.run(feed(-1)); }), R"(the extent "count" is negative)");
    check_values(session.run(feed(1))[0], {2});
  }

  TEST_CASE("mistakes in control flow are named") {
    Graph g;
    const Value x = g.input("x", f32({3}));
    const Value c = g.input("c", boolean({}));
    const auto same = [&] { return Values{x}; };
    CHECK_CONTAINS(error_of([&] { branch(x, same, same); }), "must be one bool");
    CHECK_CONTAINS(error_of([&] { branch(c, same, [&] { return Values{sum(x)}; }); }),
                   "is f32[3] in one branch but f32[] in the other");
    CHECK_CONTAINS(error_of([&] { access_of(branch(c, same, same)[0]); }), "is control flow");
    const auto idle = [](const Dim& /*i*/, const Values& s) { return LoopValues{s}; };
    CHECK_CONTAINS(error_of([&] { loop(g, {}, {x}, idle); }), "never ends");

    Value inner = x;
    branch(c, same, [&] { return Values{inner = -x}; });
    CHECK_CONTAINS(error_of([&] { inner + x; }), "is used outside the branch or loop");

    g.output("y", loop(g, {3}, {}, [&](const Dim& i, const Values& /*s*/) {
                    return LoopValues{{}, {slice(x, 0, 0, i)}};
                  }).collected[0]);
    CHECK_CONTAINS(error_of([&] { run(g, {{"x", Array(x.type())}, {"c", Array(c.type())}}); }),
                   "changes its shape in iteration 1");
  }
}

}  // namespace
}  // namespace fusewright::test
