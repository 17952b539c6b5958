#include <cstring>
#include <latch>
#include <thread>

#include <fusewright/dsl/control.h>
#include <fusewright/generators/session.h>
#include <fusewright/ops/nn.h>
#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/run_apart.h>

#include "project.h"
#include "support.h"

namespace fusewright::test {
namespace {

constexpr int width = 24;

/// The last state of a recurrent layer, and all its states.
LoopValues recur(Value start, int columns = width) {
  return loop(start.graph(), {"steps"}, {start}, [&](const Dim&, const Values& state) {
    const Value next = tanh(state[0] + project(project(state[0], columns), width) / columns);
    return LoopValues{{next}, {next}};
  });
}

/// For each loop, how many of those after it may run at the same time.
std::vector<int> loops_beside(const CompiledModel& model) {
  const runtime::Program& program = model.program();
  std::vector<int> counts;
  for (const runtime::Step& step : program[program.steps]) {
    if (step.kind == runtime::Step::loop) counts.push_back(program[step.control][0].beside);
  }
  return counts;
}

struct Layers {
  Graph g;
  Value x = g.input("x", f32({"n", width}));
  Value times = g.input("times", f32({"steps"}));
};

TEST_SUITE("generators") {
  TEST_CASE_FIXTURE(Layers, "independent loops run side by side, and give the same bits") {
    const Value start = tanh(x);
    const std::vector<LoopValues> loops{recur(start), recur(start), recur(start)};
    g.output("last", loops[0].state[0] + loops[1].state[0] + loops[2].state[0]);
    g.output("all", loops[0].collected[0] * loops[1].collected[0] - loops[2].collected[0]);
    check_against_reference(g, {{{"n", 5}, {"steps", 3}}, {{"n", 2}, {"steps", 0}}});
    const CompiledModel model = compile(g, {.fusion = {.enable_batch_tiling = false}});
    CHECK(loops_beside(model) == std::vector{2, 0, 0});

    Session session(model);
    for (const int batch : {1, 4, 9}) {
      const Feed feed{{"x", random_array(f32({batch, width}))}, {"times", random_array(f32({50}))}};
      std::vector<Array> expected;
      forks_of(1, [&] { expected = session.run(feed); });
      for (const int threads : {2, 3, 4}) {
        std::vector<Array> got;
        CHECK(std::ranges::count(forks_of(threads, [&] { got = session.run(feed); }), 3) > 0);
        for (size_t i = 0; i < got.size(); ++i)
          CHECK(std::memcmp(got[i].data(), expected[i].data(), got[i].bytes()) == 0);
      }
    }
  }

  TEST_CASE("the caller learns why a task failed on another thread") {
    runtime::set_thread_count(2);
    const std::thread::id caller = std::this_thread::get_id();
    std::latch both(2);
    const runtime::Status status = runtime::run_apart(2, [&](int /*index*/) {
      both.arrive_and_wait();
      return std::this_thread::get_id() == caller
                 ? runtime::Status::ok
                 : runtime::fail(runtime::Status::bad_dims, "100%% too long");
    });
    runtime::set_thread_count(0);
    CHECK(status == runtime::Status::bad_dims);
    CHECK(std::string(runtime::last_error()) == "100% too long");
  }

  TEST_CASE_FIXTURE(Layers, "a loop waits for the one whose result it reads through a view") {
    const Value first = recur(x).state[0];
    g.output("y", recur(reshape(reshape(first, {Dim("n") * width}), x.shape())).state[0]);
    CHECK(loops_beside(compile(g)) == std::vector{0, 0});
    check_against_reference(g, {{{"n", 3}, {"steps", 4}}});
  }

  TEST_CASE_FIXTURE(Layers, "loops of unequal work run in turn") {
    const Value first = recur(x).state[0];
    g.output("y", first + recur(x, 8 * width).state[0]);
    CHECK(loops_beside(compile(g)) == std::vector{0, 0});
  }
}

}  // namespace
}  // namespace fusewright::test
