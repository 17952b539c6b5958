#include <fusewright/dsl/reference/compiled_reference.h>

#include <algorithm>
#include <limits>

#include <fusewright/dsl/halide/faults.h>
#include <fusewright/dsl/halide/jit.h>
#include <fusewright/dsl/halide/legalize.h>
#include <fusewright/dsl/halide/target.h>
#include <fusewright/dsl/halide/trace.h>
#include <fusewright/dsl/math.h>

namespace fusewright {
namespace {

/// This stands in for Halide's own checks, which double the time to compile and refuse an empty
/// buffer even where nothing reads it. Of such a buffer it reads the first element.
Tensor safe_to_read(const Tensor& x) {
  Dim any = 1;
  for (const Dim& extent : x.shape()) any = min(any, extent);
  const Tensor safe = compute("safe", x.shape(), [&](const Index& i) {
    Index nearest;
    Expr inside = Halide::cast<bool>(1);
    for (int axis = 0; axis < x.rank(); ++axis) {
      nearest.push_back(Halide::clamp(i[axis], 0, Expr(x.extent(axis) - 1) * Expr(any)));
      inside = inside && i[axis] >= 0 && i[axis] < x.extent(axis);
    }
    if (!is_float(x.dtype())) return x(nearest);
    return Halide::select(inside, x(nearest),
                          literal(x.dtype(), std::numeric_limits<double>::quiet_NaN()));
  });
  return {safe.func(), x.type(), x.label()};
}

}  // namespace

struct CompiledReference::State {
  /// A buffer argument: an input of the graph, or a constant.
  struct Source {
    size_t input;
    std::optional<Array> constant;
  };
  std::vector<Source> sources;
  std::vector<std::string> symbols;
  size_t checks = 0;
  Halide::Callable compute, check;
};

CompiledReference::CompiledReference(Value result) try : state_(std::make_unique<State>()) {
  const Graph& graph = result.graph();
  Trace trace;
  const Tensor value = trace_value(trace, result, [&](Value source) {
    const size_t input = std::ranges::find(graph.inputs(), source) - graph.inputs().begin();
    state_->sources.push_back({input, source.node().constant});
    return safe_to_read(trace.argument(source.type(), source.label()));
  });
  const Tensor output = compute("output", result.shape(), value);
  const std::optional<Tensor> faults =
      trace.checks.empty() ? std::nullopt : std::optional(find_faults(trace.checks));
  state_->symbols = trace.symbols;
  state_->checks = trace.checks.size();

  std::vector<Halide::Argument> arguments;
  arguments.reserve(trace.buffers.size() + trace.symbols.size());
  for (const Halide::Parameter& buffer : trace.buffers) {
    arguments.emplace_back(buffer.name(), Halide::Argument::InputBuffer, buffer.type(),
                           buffer.dimensions(), Halide::ArgumentEstimates{});
  }
  for (size_t i = 0; i < trace.symbols.size(); ++i) {
    arguments.emplace_back(Halide::Param<int32_t>(symbol_argument(i)));
  }
  const Halide::Target target = reference_target().with_feature(Halide::Target::NoAsserts);
  const auto jit = [&](const Tensor& tensor) {
    legalize(tensor.func(), Isa::baseline);
    const std::scoped_lock lock(jit_mutex());
    return tensor.func().compile_to_callable(arguments, target);
  };
  state_->compute = jit(output);
  if (faults) state_->check = jit(*faults);
} catch (const Halide::Error& error) {
  fail("{}: the algorithm failed: {}", result.node().describe(), cause_of(error));
}

CompiledReference::CompiledReference(CompiledReference&&) noexcept = default;
CompiledReference& CompiledReference::operator=(CompiledReference&&) noexcept = default;
CompiledReference::~CompiledReference() = default;

std::vector<int32_t> CompiledReference::arguments(const Dim::Bindings& sizes) const {
  std::vector<int32_t> values;
  values.reserve(state_->symbols.size());
  for (const std::string& symbol : state_->symbols) {
    values.push_back(static_cast<int32_t>(sizes.at(symbol).value()));
  }
  return values;
}

bool CompiledReference::run(std::span<const int32_t> sizes, std::span<const Array> inputs,
                            Array& result) const {
  Halide::JITUserContext context;
  const Halide::JITUserContext* context_address = &context;
  std::vector<const void*> arguments{static_cast<const void*>(&context_address)};
  std::vector<Halide::Runtime::Buffer<>> buffers;
  buffers.reserve(state_->sources.size() + 2);  // so that they stay where they are
  for (const auto& [input, constant] : state_->sources) {
    const Array& array = constant ? *constant : inputs[input];
    arguments.push_back(buffers.emplace_back(buffer_over(array)).raw_buffer());
  }
  for (const int32_t& size : sizes) arguments.push_back(&size);
  arguments.emplace_back();
  const auto call = [&](const Halide::Callable& pipeline, const Array& output) {
    arguments.back() = buffers.emplace_back(buffer_over(output)).raw_buffer();
    return pipeline.call_argv_fast(arguments.size(), arguments.data()) == 0;
  };

  if (state_->checks > 0) {
    const Array faults(i64({state_->checks, 2}));
    if (!call(state_->check, faults)) return false;
    for (int64_t i = 0; i < faults.size(); i += 2) {
      if (faults.integer(i) >= 0) return false;
    }
  }
  return result.size() == 0 || call(state_->compute, result);
}

}  // namespace fusewright
