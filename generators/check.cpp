#include <fusewright/generators/check.h>

#include <algorithm>

#include <fusewright/dsl/reference/reference.h>
#include <fusewright/generators/checking/sample_inputs.h>
#include <fusewright/generators/gpu/toolchain.h>

namespace fusewright {
namespace {

Graph graph_of(const OpDef& op, const Example& example) {
  Graph graph;
  for (const TensorType& type : example.operands) {
    graph.input(fmt::format("x{}", graph.inputs().size()), type);
  }
  graph.name_next(op.name);
  for (const Value& result : graph.apply(op, graph.inputs(), example.attrs)) {
    graph.output(fmt::format("y{}", graph.outputs().size()), result);
  }
  return graph;
}

/// Nothing, one, and sizes on either side of the vectors and tiles; then each symbol empty alone.
std::vector<Dim::Bindings> awkward_sizes(const std::vector<std::string>& symbols) {
  if (symbols.empty()) return {{}};
  const std::vector<int> extents{1, 67, 15, 33};
  std::vector<Dim::Bindings> sizes(extents.size() + symbols.size());
  for (size_t s = 0; s < symbols.size(); ++s) {
    for (size_t i = 0; i < extents.size(); ++i) {
      sizes[i][symbols[s]] = extents[(i + s) % extents.size()];
    }
    for (size_t i = 0; i < symbols.size(); ++i) {
      sizes[extents.size() + i][symbols[s]] = i == s ? 0 : 7;
    }
  }
  return sizes;
}

bool accepts(const Graph& graph, const Dim::Bindings& dims) {
  return std::ranges::none_of(graph.guards(), [&](const Guard& guard) {
    return (-guard.nonnegative.substitute(dims) - 1).is_nonnegative();
  });
}

std::string target_of(const CompileOptions& options) {
  return options.gpu ? to_string(*options.gpu) : name_of(options.isas.at(0));
}

bool has_compiler(const Gpu& gpu) try {
  gpu::find_compiler(gpu);
  gpu::driver_for(gpu);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

void check_graph(const Graph& graph, const std::vector<Dim::Bindings>& sizes,
                 const std::vector<CompileOptions>& targets) {
  std::vector<Session> sessions;
  sessions.reserve(targets.size());
  for (const CompileOptions& options : targets) sessions.emplace_back(compile(graph, options));
  for (const Dim::Bindings& dims : sizes) {
    const Feed feed = sample_inputs(graph, {}, dims);
    std::map<Precision, Reference> references;
    for (size_t t = 0; t < targets.size(); ++t) {
      const std::vector<Array> got = run_guarded(sessions[t], feed);
      const Precision precision = targets[t].precision;
      const Reference& reference =
          references.try_emplace(precision, graph, feed, precision).first->second;
      for (size_t i = 0; i < got.size(); ++i) {
        const auto problem = reference.departure(i, got[i]);
        require(!problem, "{} departs from its reference on {}, with sizes {} and knobs {}: {}",
                graph.outputs()[i].value.node().describe(), target_of(targets[t]), dims,
                targets[t].knobs, problem.value_or(""));
      }
    }
  }
}

void check_op(const OpDef& op, const std::vector<CompileOptions>& targets) {
  require(!op.examples.empty(), "{} has no `examples` to check it on", op.name);
  for (const Example& example : op.examples) {
    const Graph graph = graph_of(op, example);
    std::vector<Dim::Bindings> sizes = awkward_sizes(graph.symbols());
    std::erase_if(sizes, [&](const Dim::Bindings& dims) { return !accepts(graph, dims); });
    require(!sizes.empty(), "{} refuses its example {} at every size that is tried", op.name,
            example.operands);
    check_graph(graph, sizes, targets);
  }
}

std::vector<std::string> check_op(std::string_view name) {
  const OpDef& op = find_op(name);
  std::vector<CompileOptions> targets;
  for (const Isa isa : all_isas) {
    if (isa <= host_isa()) targets.push_back({.isas = {isa}});
  }
  for (const char* emulated : {"gpu-emulator", "gpu-emulator:gfx942"}) {
    if (has_compiler(parse_gpu(emulated))) targets.push_back({.gpu = parse_gpu(emulated)});
  }
  check_op(op, targets);
  std::vector<std::string> checked;
  std::ranges::transform(targets, std::back_inserter(checked), target_of);
  for (const std::string device : {"cuda:sm_90", "rocm:gfx942"}) {
    if (!has_compiler(parse_gpu(device))) continue;
    for (const Example& example : op.examples)
      compile(graph_of(op, example), {.gpu = parse_gpu(device)});
    checked.push_back(device + " (compiled only)");
  }
  return checked;
}

}  // namespace fusewright
