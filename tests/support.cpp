#include "support.h"

#include <sys/mman.h>

#include <cstring>

#include <fusewright/dsl/reference.h>
#include <fusewright/generators/sample_inputs.h>
#include <fusewright/generators/session.h>

namespace fusewright::test {
namespace {

Array against_guard_page(const TensorType& type) {
  constexpr size_t page = 4096;
  const auto bytes = static_cast<size_t>(bytes_of(type).value());
  const size_t usable = (bytes + page - 1) / page * page;
  auto* start = static_cast<char*>(
      mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + page, usable, PROT_READ | PROT_WRITE);
  std::memset(start + page, 0xfe, usable);
  return Array::view(
      type, {start + page + usable - bytes, [=](void*) { munmap(start, usable + 2 * page); }});
}

std::vector<Array> run_guarded(Session& session, const Feed& feed) {
  Session::Call call = session.prepare(feed);
  for (Array& input : call.inputs) {
    Array guarded = against_guard_page(input.type());
    std::memcpy(guarded.data(), input.data(), input.bytes());
    input = guarded;
  }
  for (Array& output : call.outputs) output = against_guard_page(output.type());
  session.run_prepared(call);
  return call.outputs;
}

}  // namespace

std::vector<Isa> runnable_isas() {
  return {all_isas.begin(), all_isas.begin() + static_cast<int>(host_isa()) + 1};
}

std::vector<Array> run(const Graph& graph, const Feed& feed, const CompileOptions& options) {
  Session session(compile(graph, options));
  return run_guarded(session, feed);
}

void check_against_reference(const Graph& graph, const std::vector<Dim::Bindings>& sizes,
                             const std::vector<CompileOptions>& settings) {
  std::vector<Session> sessions;
  sessions.reserve(settings.size());
  for (const CompileOptions& options : settings) sessions.emplace_back(compile(graph, options));
  for (const Dim::Bindings& dims : sizes) {
    const Feed feed = sample_inputs(graph, {}, dims);
    const std::vector<Array> expected = evaluate_reference(graph, feed);
    for (size_t s = 0; s < settings.size(); ++s) {
      INFO(fmt::format("sizes {}, {}, knobs {}", dims,
                       settings[s].gpu ? to_string(*settings[s].gpu) : name_of(settings[s].isas[0]),
                       settings[s].knobs));
      const std::vector<Array> got = run_guarded(sessions[s], feed);
      for (size_t i = 0; i < expected.size(); ++i) {
        CHECK(difference(got[i], expected[i], reference_tolerance(expected[i])).value_or("") == "");
      }
    }
  }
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

}  // namespace fusewright::test
