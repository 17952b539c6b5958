// What the test suites share.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <string>
#include <vector>

#include <fusewright/generators/compile.h>
#include <fusewright/ops/ops.h>

namespace fusewright::test {

using Numbers = std::vector<double>;

/// The instruction sets that this CPU can run.
std::vector<Isa> runnable_isas();

/// One setting for each of those.
std::vector<CompileOptions> every_isa();
/// The defaults, then each other value of each knob that the graph's kernels declare.
std::vector<CompileOptions> every_knob(const Graph& graph);

/// Compiles, and calls `run_guarded`.
std::vector<Array> run(const Graph& graph, const Feed& feed, const CompileOptions& options = {});

/// Checks that one compilation for each of `settings` agrees with the reference at each of `sizes`.
void check_against_reference(const Graph& graph, const std::vector<Dim::Bindings>& sizes = {{}},
                             const std::vector<CompileOptions>& settings = {{}});

/// The first output of `build`, compiled, on inputs with these values.
Array compute_with(const std::function<Value(const std::vector<Value>&)>& build,
                   const std::vector<Array>& inputs, const CompileOptions& options = {});

/// Values in [-1, 1) that depend on `seed`.
Array random_array(const TensorType& type, uint64_t seed = 1);

/// The message of the Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

/// Equal element by element, where NaN equals NaN.
void check_values(const Array& got, const Numbers& expected, Tolerance tolerance = {});

/// Runs `action` on so many `threads`, and returns the number of tasks in each of its forks.
std::vector<int> forks_of(int threads, const std::function<void()>& action);

}  // namespace fusewright::test

#define CHECK_CONTAINS(text, part)                               \
  do {                                                           \
    const std::string whole = fmt::to_string(text);              \
    CHECK_MESSAGE(whole.find(part) != std::string::npos, whole); \
  } while (false)
