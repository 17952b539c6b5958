#include <fusewright/dsl/reference.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <ranges>

#include <fusewright/dsl/faults.h>
#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/seal.h>
#include <fusewright/dsl/signature.h>
#include <fusewright/dsl/trace.h>

namespace fusewright {
namespace {

Halide::Buffer<> buffer_over(const Array& array) {
  std::vector<halide_dimension_t> dims;
  int64_t stride = 1;
  for (const Dim& extent : std::views::reverse(array.shape())) {
    dims.emplace_back(0, static_cast<int32_t>(extent.value()), static_cast<int32_t>(stride));
    stride *= extent.value();
  }
  // Halide takes a null address for a query, and an empty view may have one.
  static char nothing = 0;
  void* data = array.size() == 0 ? &nothing : const_cast<void*>(array.data());
  return Halide::Buffer<>(halide_type(array.dtype()), data, static_cast<int>(dims.size()),
                          dims.data());
}

/// Traces `node` afresh, and computes the tensor that `choose` makes of its results.
std::optional<Array> realize(
    const Node& node, const std::vector<Array>& operands,
    const std::function<std::optional<Tensor>(Trace&, const std::vector<Tensor>&)>& choose) {
  Trace trace;
  Halide::Target target("x86-64-linux-large_buffers-strict_float");
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < operands.size(); ++i) {
    tensors.push_back(trace.argument(operands[i].type(), node.operands[i].label()));
    trace.buffers.back().set_buffer(buffer_over(operands[i]));
    // Halide's bounds checks refuse an empty buffer even where nothing reads it.
    if (operands[i].size() == 0) target.set_feature(Halide::Target::NoAsserts);
  }
  const std::optional<Tensor> chosen = choose(trace, trace.run(node, tensors));
  if (!chosen) return std::nullopt;
  Array result(chosen->type());
  if (result.size() == 0) return result;

  Halide::Func output = compute("output", chosen->shape(), *chosen).func();
  Halide::Buffer<> buffer = buffer_over(result);
  seal(output, Isa::baseline);
  // Halide's JIT shares one runtime, which is not safe to set up from two threads.
  static std::mutex jit;
  const std::scoped_lock lock(jit);
  output.realize(buffer, target);
  return result;
}

std::vector<Array> evaluate(const Node& node, const std::vector<Array>& operands) {
  std::vector<Check> checks;
  const auto faults = realize(node, operands, [&](Trace& trace, const auto& /*results*/) {
    checks = trace.checks;
    return checks.empty() ? std::nullopt : std::optional(find_faults(checks));
  });
  if (faults) throw_first_fault(checks, *faults);

  if (node.is_view()) return {operands[0].reshaped(node.types[0].shape)};
  std::vector<Array> results;
  results.reserve(node.types.size());
  for (size_t i = 0; i < node.types.size(); ++i) {
    results.push_back(
        realize(node, operands, [&](Trace&, const auto& all) { return all[i]; }).value());
  }
  return results;
}

}  // namespace

std::vector<Array> evaluate_reference(const Graph& graph, const Feed& feed) {
  const Graph fixed = lower(graph, bind_call(signature_of(graph), feed));
  std::map<Value, Array> values;
  for (const Node& node : fixed.nodes()) {
    if (node.op == nullptr) {
      values.emplace(Value(node, 0), node.constant ? *node.constant : feed.at(node.name));
      continue;
    }
    std::vector<Array> operands;
    operands.reserve(node.operands.size());
    for (const Value& operand : node.operands) operands.push_back(values.at(operand));
    try {
      const std::vector<Array> results = evaluate(node, operands);
      for (const Value& value : node.results()) values.emplace(value, results[value.index()]);
    } catch (const Halide::Error& error) {
      fail("{}: the algorithm failed: {}", node.describe(), cause_of(error));
    }
  }
  std::vector<Array> outputs;
  outputs.reserve(fixed.outputs().size());
  for (const GraphOutput& output : fixed.outputs()) outputs.push_back(values.at(output.value));
  return outputs;
}

Tolerance reference_tolerance(const Array& result) {
  static const std::map<DType, double> relative{
      {DType::f64, 1e-10}, {DType::f32, 1e-4}, {DType::f16, 2e-3}, {DType::bf16, 2e-2}};
  if (!is_float(result.dtype())) return {};
  double total = 0;
  double count = 0;
  for (int64_t i = 0; i < result.size(); ++i) {
    if (!std::isfinite(result.number(i))) continue;
    total += std::abs(result.number(i));
    count += 1;
  }
  const double bound = relative.at(result.dtype());
  return {bound, bound * total / std::max(count, 1.0)};
}

}  // namespace fusewright
