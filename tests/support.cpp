#include "support.h"

#include <fusewright/generators/check.h>
#include <fusewright/generators/checking/sample_inputs.h>
#include <fusewright/runtime/cpu/thread_pool.h>

namespace fusewright::test {

std::vector<Isa> runnable_isas() {
  return {all_isas.begin(), all_isas.begin() + static_cast<int>(host_isa()) + 1};
}

std::vector<CompileOptions> every_isa() {
  std::vector<CompileOptions> settings;
  for (const Isa isa : runnable_isas()) settings.push_back({.isas = {isa}});
  return settings;
}

std::vector<CompileOptions> every_knob(const Graph& graph) {
  std::vector<CompileOptions> settings{{}};
  for (const auto& [name, values] : compile(graph).knobs) {
    for (size_t i = 1; i < values.size(); ++i) settings.push_back({.knobs = {{name, values[i]}}});
  }
  REQUIRE(settings.size() > 1);
  return settings;
}

std::vector<Array> run(const Graph& graph, const Feed& feed, const CompileOptions& options) {
  Session session(compile(graph, options));
  return run_guarded(session, feed);
}

void check_against_reference(const Graph& graph, const std::vector<Dim::Bindings>& sizes,
                             const std::vector<CompileOptions>& settings) {
  CHECK_NOTHROW(check_graph(graph, sizes, settings));
}

Array compute_with(const std::function<Value(const std::vector<Value>&)>& build,
                   const std::vector<Array>& inputs, const CompileOptions& options) {
  Graph graph;
  Feed feed;
  for (const Array& input : inputs) {
    feed.emplace(graph.input(fmt::format("x{}", feed.size()), input.type()).label(), input);
  }
  graph.output("y", build(graph.inputs()));
  return run(graph, feed, options)[0];
}

Array random_array(const TensorType& type, uint64_t seed) {
  Graph graph;
  graph.input("x", type);
  return sample_inputs(graph, {}, {}, seed).at("x");
}

std::string error_of(const std::function<void()>& action) try {
  action();
  return "no error";
} catch (const Error& error) {
  return error.what();
}

void check_values(const Array& got, const Numbers& expected, Tolerance tolerance) {
  CHECK(difference(got, Array(got.type(), expected), tolerance).value_or("") == "");
}

std::vector<int> forks_of(int threads, const std::function<void()>& action) {
  std::vector<int> forks;
  const auto count = [](void* pool, int tasks, void (*task)(void*, int), void* closure) {
    static_cast<std::vector<int>*>(pool)->push_back(tasks);
    for (int i = 0; i < tasks; ++i) task(closure, i);
  };
  const runtime::CallersPool before = runtime::use_pool({count, &forks});
  runtime::set_thread_count(threads);
  action();
  runtime::set_thread_count(0);
  runtime::use_pool(before);
  return forks;
}

}  // namespace fusewright::test
