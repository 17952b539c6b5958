#include <fusewright/dsl/reference/reference.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include <fusewright/dsl/halide/bounds.h>
#include <fusewright/dsl/halide/faults.h>
#include <fusewright/dsl/halide/jit.h>
#include <fusewright/dsl/halide/legalize.h>
#include <fusewright/dsl/halide/target.h>
#include <fusewright/dsl/halide/trace.h>
#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/dsl/signature.h>
#include <fusewright/runtime/dims.h>

namespace fusewright {
namespace {

/// Traces `node` afresh, and computes the tensor that `choose` makes of its results.
std::optional<Array> realize(
    const Node& node, const std::vector<Array>& operands,
    const std::function<std::optional<Tensor>(Trace&, const std::vector<Tensor>&)>& choose) {
  Trace trace;
  trace.sums_in_f64 = true;
  Halide::Target target = reference_target();
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < operands.size(); ++i) {
    tensors.push_back(trace.argument(operands[i].type(), node.operands[i].label()));
    trace.buffers.back().set_buffer(Halide::Buffer<>(buffer_over(operands[i])));
    // Halide's bounds checks refuse an empty buffer even where nothing reads it.
    if (operands[i].size() == 0) target.set_feature(Halide::Target::NoAsserts);
  }
  const std::optional<Tensor> chosen = choose(trace, trace.run(node, tensors));
  if (!chosen) return std::nullopt;
  Array result(chosen->type());
  if (result.size() == 0) return result;

  Halide::Func output = compute("output", chosen->shape(), *chosen).func();
  Halide::Buffer<> buffer(buffer_over(result));
  legalize(output, Isa::baseline);
  output.output_buffer().parameter().set_buffer(buffer);
  specialize_to_bound_buffers(output);
  const std::scoped_lock lock(jit_mutex());
  try {
    output.realize(buffer, target);
  } catch (const Halide::RuntimeError&) {
    // Halide's message has its own names for the buffers, and counts their axes from the last.
    if (const auto read = find_read_out_of_bounds(trace, tensors))
      fail("{}: {}", node.describe(), *read);
    throw;
  }
  return result;
}

std::vector<Array> evaluate_op(Node node, const Dim::Bindings& sizes,
                               const std::vector<Array>& operands) try {
  node.attrs = substitute(node.attrs, sizes);
  std::vector<Check> checks;
  const auto faults = realize(node, operands, [&](Trace& trace, const auto& /*results*/) {
    checks = trace.checks;
    return checks.empty() ? std::nullopt : std::optional(find_faults(checks));
  });
  if (faults) throw_first_fault(checks, *faults);

  if (node.is_view()) return {operands[0].reshaped(substitute(node.types[0].shape, sizes))};
  std::vector<Array> results;
  results.reserve(node.types.size());
  for (size_t i = 0; i < node.types.size(); ++i) {
    results.push_back(
        realize(node, operands, [&](Trace&, const auto& all) { return all[i]; }).value());
  }
  return results;
} catch (const Halide::Error& error) {
  fail("{}: the algorithm failed: {}", node.describe(), cause_of(error));
}

using Arrays = std::vector<Array>;

bool is_narrow(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

Array converted(const Array& array, DType dtype) {
  return array.dtype() == dtype ? array : Array({dtype, array.shape()}, array.numbers());
}

/// Unless it `rounds`, each op is given f32 where the graph says 16 bits.
Arrays evaluate(const Graph& graph, const Dim::Bindings& given, const Arrays& inputs,
                bool rounds = true, const Arrays& substitutes = {});

Arrays call(const Region& region, const Dim::Bindings& outer, const Arrays& operands,
            Dim::Bindings sizes = {}) {
  for (const auto& [symbol, size] : region.sizes) sizes[symbol] = size.substitute(outer);
  Feed feed;
  for (const Value& input : region.body->inputs())
    feed.emplace(input.label(), operands[feed.size()]);
  return evaluate(*region.body, bind_symbols(signature_of(*region.body), feed, sizes), operands);
}

/// `type` is that of the whole. With no parts, an extent of it that is still unknown is 0.
Array stack(const Node& node, const Arrays& parts, TensorType type) {
  for (Dim& extent : type.shape) extent = extent.is_constant() ? extent : 0;
  if (!parts.empty()) type.shape = joined(Shape{parts.size()}, parts[0].shape());
  Array whole(type);
  for (size_t i = 0; i < parts.size(); ++i) {
    require(parts[i].shape() == parts[0].shape(),
            "{}: a collected value changes its shape in iteration {}", node.describe(), i);
    std::memcpy(static_cast<char*>(whole.data()) + i * parts[i].bytes(), parts[i].data(),
                parts[i].bytes());
  }
  return whole;
}

Arrays repeat(const Node& node, const Dim::Bindings& sizes, Arrays operands) {
  const Control& control = node.control.value();
  std::vector<Arrays> outputs(node.types.size());
  const int64_t trips = control.trips.substitute(sizes).value();
  for (int64_t i = 0; i < trips && operands[0].integer(0) != 0; ++i) {
    const Arrays next = call(control.regions[0], sizes, operands, {{control.iteration, i}});
    std::copy_n(next.begin(), control.carried, operands.begin());
    for (size_t k = control.carried; k < next.size(); ++k) outputs[k].push_back(next[k]);
  }
  Arrays results(operands.begin(), operands.begin() + control.carried);
  for (size_t k = control.carried; k < outputs.size(); ++k) {
    results.push_back(
        stack(node, outputs[k], {node.types[k].dtype, substitute(node.types[k].shape, sizes)}));
  }
  return results;
}

/// By the symbol of each `count_runs`. The reference is the first call of a context.
thread_local std::map<std::string, int64_t> earlier_runs;

/// Adds the symbols that the node defines to `sizes`.
Arrays evaluate_control(const Node& node, Dim::Bindings& sizes, const Arrays& operands) {
  const Control& control = node.control.value();
  require(control.kind != Control::exchange, "the part of one rank has no reference");
  if (control.kind == Control::count_runs) {
    sizes[control.defines[0]] = earlier_runs[control.defines[0]]++;
    return {};
  }
  if (control.kind == Control::measure) {
    const int64_t x = std::clamp(operands[0].integer(0), -runtime::max_extent, runtime::max_extent);
    sizes[control.defines[0]] = max(Dim(x), 0);
    sizes[control.defines[1]] = max(Dim(-x), 0);
    return {};
  }
  Arrays results =
      control.kind == Control::loop
          ? repeat(node, sizes, operands)
          : call(control.regions[operands[0].integer(0) != 0 ? 0 : 1], sizes, operands);
  for (size_t i = 0; i < results.size(); ++i) {
    for (int axis = 0; axis < node.types[i].rank(); ++axis) {
      if (const auto symbol = node.types[i].shape[axis].symbol()) {
        sizes.emplace(*symbol, results[i].shape()[axis]);
      }
    }
  }
  return results;
}

Arrays evaluate(const Graph& graph, const Dim::Bindings& given, const Arrays& inputs, bool rounds,
                const Arrays& substitutes) {
  const Graph fixed = lower(graph, given);
  Dim::Bindings sizes;  // those that depend on data
  std::vector<Arrays> values(fixed.nodes().size());
  const auto lookup = [&](const Value& value) { return values[value.node().id][value.index()]; };
  for (size_t i = 0; i < inputs.size(); ++i) values[fixed.inputs()[i].node().id] = {inputs[i]};
  std::map<Value, Array> replaced;
  for (size_t i = 0; i < substitutes.size(); ++i)
    replaced.emplace(fixed.outputs().at(i).value, substitutes[i]);
  for (const Node& node : fixed.nodes()) {
    Arrays operands;
    for (const Value& operand : node.operands) {
      const bool widens = !rounds && !node.control && is_narrow(operand.dtype());
      const Array array = replaced.contains(operand) ? replaced.at(operand) : lookup(operand);
      operands.push_back(converted(array, widens ? DType::f32 : operand.dtype()));
    }
    if (node.constant) {
      values[node.id] = {*node.constant};
    } else if (node.control) {
      values[node.id] = evaluate_control(node, sizes, operands);
      for (const auto& [nonnegative, message] : fixed.guards()) {
        const Dim slack = nonnegative.substitute(sizes);
        require(!slack.is_constant() || slack.value() >= 0, "{}", message);
      }
    } else if (node.op != nullptr) {
      values[node.id] = evaluate_op(node, sizes, operands);
    }
  }
  Arrays outputs;
  for (const GraphOutput& output : fixed.outputs())
    outputs.push_back(converted(lookup(output.value), output.value.dtype()));
  return outputs;
}

Arrays evaluate_feed(const Graph& graph, const Feed& feed, bool rounds,
                     const Arrays& substitutes = {}) {
  const Dim::Bindings sizes = bind_call(signature_of(graph), feed);
  earlier_runs.clear();
  Arrays inputs;
  for (const Value& input : graph.inputs()) inputs.push_back(feed.at(input.label()));
  return evaluate(graph, sizes, inputs, rounds, substitutes);
}

/// Calls `visit` for each op of a graph and of its regions.
void for_each_op(const Graph& graph, const std::function<void(const Node&)>& visit) {
  for (const Node& node : graph.nodes()) {
    if (node.control) {
      for (const Region& region : node.control->regions) for_each_op(*region.body, visit);
    } else if (node.op != nullptr) {
      visit(node);
    }
  }
}

/// Whether it rounds to bytes a float that kernels may compute in another way than the reference.
bool quantizes_inexactly(const Node& node) {
  if (!node.op->conversion || size_of(node.types[0].dtype) != 1 ||
      node.types[0].dtype == DType::boolean)
    return false;
  const Value source = node.operands[0];
  const auto is_computed = [](Value x) {
    return x.node().op != nullptr && !x.node().only_reindexes();
  };
  return is_float(source.dtype()) && std::ranges::any_of(source.node().operands, is_computed);
}

/// Whether at most one element in 200 is out of the tolerance, and the whole is within 2%.
bool is_mostly_within(const Array& got, const Array& expected, Tolerance tolerance) {
  int64_t departing = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const auto [x, y] = std::pair(got.number(i), expected.number(i));
    if (!std::isfinite(x + y) && x != y && !(std::isnan(x) && std::isnan(y))) return false;
    departing += std::abs(x - y) > tolerance.absolute + tolerance.relative * std::abs(y) ? 1 : 0;
  }
  return departing <= got.size() / 200 && deviation(got, expected).relative <= 0.02;
}

}  // namespace

std::vector<Array> evaluate_reference(const Graph& graph, const Feed& feed) {
  return evaluate_feed(graph, feed, true);
}

std::vector<Array> evaluate_reference(const Graph& graph, const Feed& feed,
                                      const std::vector<Array>& substitutes) {
  return evaluate_feed(graph, feed, true, substitutes);
}

Deviation deviation(const Array& got, const Array& expected) {
  double errors = 0;
  double values = 0;
  Deviation found;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double error = std::abs(got.number(i) - expected.number(i));
    if (!std::isfinite(error)) continue;
    errors += error * error;
    values += expected.number(i) * expected.number(i);
    found.largest = std::max(found.largest, error);
  }
  found.relative = errors == 0 ? 0 : std::sqrt(errors / values);
  return found;
}

Tolerance reference_tolerance(const Array& result, Precision precision) {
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
  // What the precision allows. TF32 has as many digits as f16.
  constexpr std::array of_operands{0.0, 2e-3, 2e-2, 6e-2};
  const double bound =
      std::max(relative.at(result.dtype()),
               result.dtype() == DType::f64 ? 0 : of_operands.at(static_cast<size_t>(precision)));
  return {bound, bound * total / std::max(count, 1.0)};
}

Reference::Reference(const Graph& graph, const Feed& feed, Precision precision)
    : Reference(graph, feed, evaluate_reference(graph, feed), precision) {}

Reference::Reference(const Graph& graph, Feed feed, std::vector<Array> outputs, Precision precision)
    : graph_(std::make_shared<Graph>(lower(graph, bind_call(signature_of(graph), feed)))),
      feed_(std::move(feed)),
      precision_(precision),
      outputs_(std::move(outputs)) {
  for_each_op(*graph_, [&](const Node& node) {
    precision_ = std::max(precision_, node.access.precision);
    quantizes_ |= quantizes_inexactly(node);
  });
}

const std::vector<Array>& Reference::unrounded() const {
  if (!unrounded_) {
    const bool rounds = std::ranges::any_of(graph_->nodes(), [](const Node& node) {
      return std::ranges::any_of(node.types, is_narrow, &TensorType::dtype);
    });
    unrounded_ = rounds ? evaluate_feed(*graph_, feed_, false) : outputs_;
  }
  return *unrounded_;
}

Tolerance Reference::tolerance(size_t output) const {
  return reference_tolerance(outputs_.at(output), precision_);
}

std::optional<std::string> Reference::departure(size_t output, const Array& got) const {
  const Array& expected = outputs_.at(output);
  std::optional<std::string> problem = difference(got, expected, tolerance(output));
  if (!problem || got.type() != expected.type()) return problem;
  if (quantizes_ && is_mostly_within(got, expected, tolerance(output))) return std::nullopt;
  if (!is_float(got.dtype())) return problem;
  const Array& other = unrounded()[output];
  if (other.type() != expected.type()) return problem;
  std::vector<double> nearest = expected.numbers();
  const int64_t row = got.shape().empty() ? 1 : got.shape().back().value();
  for (int64_t first = 0; first < got.size(); first += row) {
    double worst = 0;
    for (int64_t i = first; i < first + row; ++i) {
      const double error = std::abs(nearest[i] - other.number(i));
      if (std::isfinite(error)) worst = std::max(worst, error);
    }
    for (int64_t i = first; i < first + row; ++i) {
      if (!std::isfinite(nearest[i] + other.number(i) + got.number(i))) continue;
      nearest[i] = std::clamp(got.number(i), other.number(i) - worst, other.number(i) + worst);
    }
  }
  return difference(got, Array(expected.type(), nearest), tolerance(output));
}

}  // namespace fusewright
