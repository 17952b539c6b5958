#include <fusewright/generators/plan.h>

#include <algorithm>
#include <map>
#include <set>

#include <fusewright/runtime/dims.h>

namespace fusewright {
namespace {

using runtime::Step;
using runtime::Storage;

class Planner {
 public:
  explicit Planner(const Graph& graph) : graph_(graph) {
    plan_.guards = graph.guards();
    for (int port = 0; port < std::ssize(graph.inputs()); ++port) {
      const Value input = graph.inputs()[port];
      buffers_[input] = add({Storage::input, input.type(), port});
    }
    for (int port = 0; port < std::ssize(graph.outputs()); ++port) {
      const Value value = graph.outputs()[port].value;
      const int buffer = outputs_.emplace_back(add({Storage::output, value.type(), port}));
      if (storage_of(value).node().op != nullptr) buffers_.emplace(storage_of(value), buffer);
    }
  }

  void add_group(const Group& group, const std::vector<Isa>& isas, const Config& config) {
    for (const Node* node : group.nodes) {
      for (const Value& value : joined(node->operands, node->results())) require_indexable(value);
    }
    if (const std::optional<GeneratedCheck> check = generate_check(group, isas)) {
      const TensorType faults = i64({check->complaints.size(), 2});
      const int target = add({Storage::arena, faults});
      plan_.steps.push_back({.kind = Step::check,
                             .bytes = bytes_of(faults),
                             .variants = calls(check->variants, {target}),
                             .complaints = check->complaints,
                             .target = target});
    }
    for (const std::vector<Value>& outputs : group.outputs_by_shape()) {
      const Dim bytes = bytes_of(outputs[0].type());
      if (bytes == 0) continue;
      std::vector<int> targets;
      targets.reserve(outputs.size());
      for (const Value& output : outputs) targets.push_back(buffer_of(output));
      plan_.steps.push_back(
          {Step::launch, bytes, calls(generate_kernel(group, outputs, isas, config), targets)});
    }
  }

  /// An output that is an input, a constant or another output is copied.
  Plan finish() {
    for (size_t port = 0; port < outputs_.size(); ++port) {
      const Value value = graph_.outputs()[port].value;
      const int source = buffer_of(value);
      if (source == outputs_[port]) continue;
      plan_.steps.push_back({.kind = Step::copy,
                             .bytes = bytes_of(value.type()),
                             .source = source,
                             .target = outputs_[port]});
    }
    return std::move(plan_);
  }

 private:
  int add(Plan::Buffer buffer) {
    plan_.buffers.push_back(std::move(buffer));
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  int buffer_of(Value value) {
    value = storage_of(value);
    if (!buffers_.contains(value)) {
      const std::optional<Array>& constant = value.node().constant;
      buffers_[value] = add({.place = constant ? Storage::weights : Storage::arena,
                             .type = value.type(),
                             .constant = constant});
    }
    return buffers_[value];
  }

  /// Variants of a kernel mostly want the same constant, and share it.
  int buffer_of(const Recipe& recipe) {
    const Plan::Call made = call(*recipe.kernel, {});
    const auto [entry, is_new] = recipes_.try_emplace({made.source.name, made.buffers});
    if (is_new) {
      entry->second = add({.place = Storage::weights, .type = recipe.type, .recipe = made});
    }
    return entry->second;
  }

  Plan::Call call(const GeneratedKernel& kernel, const std::vector<int>& outputs) {
    std::vector<int> inputs;
    inputs.reserve(kernel.inputs.size());
    for (const auto& input : kernel.inputs) {
      inputs.push_back(std::visit([&](const auto& source) { return buffer_of(source); }, input));
    }
    plan_.knobs.insert(kernel.knobs.begin(), kernel.knobs.end());
    return {kernel.source, kernel.symbols, kernel.nonnegative, joined(inputs, outputs)};
  }

  std::vector<Plan::Call> calls(const std::vector<GeneratedKernel>& variants,
                                const std::vector<int>& outputs) {
    std::vector<Plan::Call> all;
    all.reserve(variants.size());
    for (const GeneratedKernel& variant : variants) all.push_back(call(variant, outputs));
    return all;
  }

  /// Kernels address with 64 bits, but count each axis, each stride and the rows with 32.
  void require_indexable(const Value& value) {
    if (value.rank() == 0) return;
    const Shape& shape = value.shape();
    for (const Dim& count : joined(
             shape, {product(without(shape, {0})), product(without(shape, {value.rank() - 1}))})) {
      if (count.symbol() || (runtime::max_extent - count).is_nonnegative()) continue;
      const std::string message = fmt::format(
          "{:?} is {}, but an extent, a stride and the number of rows can each be at most {}",
          value.label(), value.type(), runtime::max_extent);
      require(!count.is_constant(), "{}", message);
      if (limited_.insert(to_string(count)).second) {
        plan_.guards.push_back({runtime::max_extent - count, message});
      }
    }
  }

  const Graph& graph_;
  Plan plan_;
  std::map<Value, int> buffers_;
  std::map<std::pair<std::string, std::vector<int>>, int> recipes_;
  std::vector<int> outputs_;
  std::set<std::string> limited_;
};

}  // namespace

std::vector<int> Plan::Step::buffers() const {
  std::vector<int> all{source, target};
  std::erase(all, -1);
  for (const Call& call : variants) all = joined(all, call.buffers);
  return all;
}

std::vector<const KernelSource*> Plan::sources(bool recipes) const {
  std::vector<const KernelSource*> all;
  for (const Step& step : steps) {
    for (const Call& call : step.variants) all.push_back(&call.source);
  }
  for (const Buffer& buffer : buffers) {
    if (recipes && buffer.recipe) all.push_back(&buffer.recipe->source);
  }
  return all;
}

Plan make_plan(const Graph& graph, const Grouping& grouping, const std::vector<Isa>& isas,
               const Config& config) {
  Planner planner(graph);
  for (const Group& group : grouping.groups) planner.add_group(group, isas, config);
  return planner.finish();
}

}  // namespace fusewright
