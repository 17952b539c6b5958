#include <algorithm>
#include <cstring>
#include <set>

#include <fusewright/generators/session.h>
#include <fusewright/ops/ops.h>
#include <fusewright/runtime/cpu/thread_pool.h>

#include "support.h"

namespace fusewright::test {
namespace {

/// The tasks of the longest parallel loop of a call.
int most_tasks(int threads, Session& session, const Feed& feed, std::vector<Array>& outputs) {
  const std::vector<int> forks = forks_of(threads, [&] { outputs = session.run(feed); });
  return forks.empty() ? 0 : std::ranges::max(forks);
}

TEST_SUITE("schedules") {
  TEST_CASE("a product that looks its rows up reads no id past the last") {
    Graph g;
    const Value rows =
        gather(g.constant(random_array(f32({1000, 40}))), g.input("ids", i64({"m"})));
    g.output("y", matmul(rows * 2, g.constant(random_array(f32({40, 24})))));
    check_against_reference(g, {{{"m", 8}}, {{"m", 24}}});
  }

  TEST_CASE("a product reads no column past the last, even if its prologue uses each twice") {
    Graph g;
    const Value b = g.input("b", f32({"k", "n"}));
    g.output("y", matmul(g.input("a", f32({"m", "k"})), b * b));
    check_against_reference(g, {{{"m", 7}, {"k", 3}, {"n", 15}}, {{"m", 7}, {"k", 700}, {"n", 33}}},
                            every_isa());
  }

  TEST_CASE("a tall product of two inputs has a task for each thread, however few its columns") {
    Graph g;
    g.output("y", matmul(g.input("a", f32({"m", "k"})), g.input("b", f32({"k", "n"}))));
    for (const CompileOptions& options : every_isa()) {
      Session session(compile(g, options));
      for (const int columns : {16, 64, 130}) {
        const Feed feed{{"a", random_array(f32({1500, 300}))},
                        {"b", random_array(f32({300, columns}))}};
        std::vector<Array> got;
        CHECK(most_tasks(2, session, feed, got) >= 2);
        runtime::set_thread_count(1);
        CHECK(std::memcmp(got[0].data(), session.run(feed)[0].data(), got[0].bytes()) == 0);
        runtime::set_thread_count(0);
      }
    }
  }

  TEST_CASE("a product of two inputs with one block of rows divides even a few columns") {
    for (const DType dtype : {DType::f32, DType::f16}) {
      Graph g;
      g.output("y", matmul(g.input("a", {dtype, {"m", "k"}}), g.input("b", {dtype, {"k", "n"}})));
      const Feed feed{{"a", random_array({dtype, {128, 128}})},
                      {"b", random_array({dtype, {128, 64}})}};
      for (const CompileOptions& options : every_isa()) {
        // With AVX-512, these columns are one tile.
        if (options.isas.back() >= Isa::avx512) continue;
        Session session(compile(g, options));
        std::vector<Array> got;
        CHECK(most_tasks(2, session, feed, got) >= 2);
      }
    }
  }

  TEST_CASE("a row of a product has the same bits in a tile of any height") {
    for (const int depth : {4, 16, 100}) {
      Graph g;
      const Value x = g.input("x", f32({1, depth})) + g.input("zeros", f32({"m", depth}));
      g.output("y", matmul(x, g.constant(random_array(f32({depth, 40})))));
      for (const CompileOptions& options : every_isa()) {
        Session session(compile(g, options));
        std::set<Numbers> distinct;
        for (int m = 5; m < 20; ++m) {
          const Feed feed{{"x", random_array(f32({1, depth}))}, {"zeros", Array(f32({m, depth}))}};
          const Numbers y = session.run(feed)[0].numbers();
          for (auto row = y.begin(); row != y.end(); row += 40) distinct.emplace(row, row + 40);
        }
        CHECK(distinct.size() == 1);
      }
    }
  }

  TEST_CASE("a product with packed weights has a task for each thread, and the same bits") {
    for (const int columns : {116, 700}) {
      Graph g;
      const Value weights = g.constant(random_array(f32({116, columns})));
      g.output("y", matmul(g.input("x", f32({"m", 116})), weights));
      check_against_reference(g, {{{"m", 0}}, {{"m", 13}}, {{"m", 1001}}});
      Session session(compile(g));
      for (const int rows : {196, 391}) {
        const Feed feed{{"x", random_array(f32({rows, 116}))}};
        const Array expected = session.run(feed)[0];
        for (const int threads : {2, 5, 8}) {
          std::vector<Array> got;
          CHECK(most_tasks(threads, session, feed, got) >= threads);
          CHECK(std::memcmp(got[0].data(), expected.data(), expected.bytes()) == 0);
        }
      }
    }
  }
}

}  // namespace
}  // namespace fusewright::test
