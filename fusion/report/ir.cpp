#include <fusewright/fusion/report/ir.h>

#include <algorithm>
#include <array>
#include <map>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/legalize.h>
#include <fusewright/dsl/recognise.h>
#include <fusewright/fusion/merge.h>
#include <fusewright/fusion/schedule.h>
#include <fusewright/schedules/lowering/footprint.h>

namespace fusewright {
namespace {

constexpr int typical_threads = 8;

using Variable = FusionIr::Variable;

/// Returns its launches.
int add_footprint(FusedOperation& fused, const ir::Footprint& footprint) {
  FusionIr& ir = fused.ir;
  ir.memory.register_bytes = std::max(ir.memory.register_bytes, footprint.register_bytes);
  ir.memory.scratch_bytes = std::max(ir.memory.scratch_bytes, footprint.scratch_bytes);
  ir.compute.blocks = std::max(ir.compute.blocks, footprint.tasks);
  ir.compute.threads_per_block = std::max(ir.compute.threads_per_block, footprint.threads);
  ir.compute.shared_bytes = std::max(ir.compute.shared_bytes, footprint.shared_bytes);
  ir.memory.shared_bytes = ir.compute.shared_bytes;
  ir.compute.atomics |= footprint.atomics;
  return footprint.launches;
}

void add_kernel(FusedOperation& fused, const Group& group, const std::vector<Value>& outputs,
                const Dim::Bindings& sizes) {
  Trace trace(std::vector<bool>{});
  const auto bind = [&](const std::string& symbol) {
    trace.bind(symbol, sizes.contains(symbol) ? sizes.at(symbol) : typical_extent);
  };
  for (const Node* node : group.nodes) {
    std::ranges::for_each(node->symbols(), bind);
  }
  for (const Value& input : group.inputs) std::ranges::for_each(input.node().symbols(), bind);
  const GroupInputs inputs(group, fused.kernel.processor);
  std::vector<Value> values;
  for (const Node* node : group.nodes) values = joined(values, node->results());
  const std::vector<Tensor> tensors = merge(group, inputs.tensors, joined(values, outputs));
  Kernel kernel(trace, {{tensors.begin() + std::ssize(values), tensors.end()},
                        group.anchor,
                        fused.kernel.processor,
                        fused.kernel.config,
                        inputs.constant_buffers,
                        GpuStyle::plain,
                        typical_threads,
                        fused.kernel.precision});
  schedule(kernel, group);

  for (size_t i = 0; i < values.size(); ++i) {
    Variable& variable = fused.ir.variables[group.inputs.size() + i];
    if (variable.location != Variable::output && ir::is_placed(tensors[i].func())) {
      variable.location = Variable::temporary;
    }
  }
  if (!kernel.instruction().empty()) fused.kernel.instruction = kernel.instruction();
  fused.kernel.notes = joined(fused.kernel.notes, kernel.notes());
  int launches = 0;
  for (const auto& instance : kernel.templates()) {
    launches += add_footprint(fused, ir::footprint_of(*instance));
    fused.kernel.loop_nest += ir::loop_nest_of(*instance);
    if (!instance->instruction.empty()) fused.kernel.instruction = instance->instruction;
  }
  if (kernel.has_output()) {
    Halide::Func output = kernel.output();
    for (int axis = 0; axis < kernel.rank(); ++axis) {
      output.output_buffers()[0].dim(kernel.rank() - 1 - axis).set_bounds(0, kernel.shape()[axis]);
    }
    legalize(output, fused.kernel.processor);
    fused.kernel.loop_nest += ir::loop_nest_of(output);
    launches += add_footprint(fused, ir::footprint_of(output, fused.kernel.processor));
  }
  fused.kernel.launches += launches - 1;
  fused.kernel.knobs.insert(kernel.knobs().begin(), kernel.knobs().end());
}

void add_kernels(FusedOperation& fused, const Group& group, const Processor& processor,
                 const Config& config, const Dim::Bindings& sizes) {
  fused.kernel.processor = processor;
  fused.kernel.config = config;
  for (const std::vector<Value>& outputs : group.outputs_by_shape()) {
    if (product(outputs[0].shape()) != 0) add_kernel(fused, group, outputs, sizes);
  }
}

}  // namespace

std::vector<std::pair<int, int>> FusionIr::dataflow() const {
  std::map<int, int> makers;
  for (int i = 0; i < std::ssize(operations); ++i) {
    for (const int result : operations[i].results) makers[result] = i;
  }
  std::set<std::pair<int, int>> edges;
  for (int i = 0; i < std::ssize(operations); ++i) {
    for (const int operand : operations[i].operands) {
      if (makers.contains(operand)) edges.emplace(makers[operand], i);
    }
  }
  return {edges.begin(), edges.end()};
}

std::string name_of(const Group& group) {
  const Node& last = group.outputs.empty() ? *group.anchor : group.outputs.back().node();
  return fmt::format("{}_{}", group.pattern, last.id);
}

FusedOperation describe(const Group& group, const std::set<const Node*>& shared) {
  FusedOperation fused{name_of(group), group.pattern, group.score, names_of(group.nodes)};
  fused.kernel.launches = static_cast<int>(group.outputs_by_shape().size());
  std::map<Value, int> positions;
  const auto add = [&](Value value, Variable::Location location) {
    fused.ir.variables.push_back(
        {value.label(), value.type(), location, value.node().id, value.index()});
    return positions[value] = static_cast<int>(fused.ir.variables.size()) - 1;
  };
  for (const Value& input : group.inputs) add(input, Variable::input);
  for (const Node* node : group.nodes) {
    FusionIr::Operation operation{.op = node->op->name,
                                  .node = node->id,
                                  .attrs = node->attrs,
                                  .shared = shared.contains(node)};
    for (const Value& operand : node->operands) operation.operands.push_back(positions.at(operand));
    for (const Value& result : node->results()) {
      const bool stored = std::ranges::count(group.outputs, result) > 0;
      operation.results.push_back(add(result, stored ? Variable::output : Variable::in_register));
    }
    fused.ir.operations.push_back(std::move(operation));
  }
  return fused;
}

void add_schedule(FusedOperation& fused, const Group& group, const Processor& processor,
                  const Config& config, Precision precision) {
  fused.kernel.precision = precision;
  add_kernels(fused, group, processor, config, {});
}

std::string loop_nest_of(const Group& group, const Processor& processor, const Config& config,
                         const Dim::Bindings& sizes) {
  FusedOperation fused = describe(group);
  add_kernels(fused, group, processor, config, sizes);
  return fused.kernel.loop_nest;
}

std::set<const Node*> shared_nodes(const std::vector<Group>& groups) {
  std::set<const Node*> seen;
  std::set<const Node*> shared;
  for (const Group& group : groups) {
    for (const Node* node : group.nodes) {
      if (!seen.insert(node).second) shared.insert(node);
    }
  }
  return shared;
}

std::string to_string(const FusedOperation& fused) {
  constexpr std::array locations{"input", "output", "temporary", "register"};
  const FusionIr& ir = fused.ir;
  std::string text = fmt::format("{}, score {}: {}\n", fused.pattern, fused.score,
                                 fmt::join(fused.constituents, ", "));
  for (size_t i = 0; i < ir.variables.size(); ++i) {
    const Variable& variable = ir.variables[i];
    text += fmt::format("  v{} {} {} {:?}\n", i, locations.at(variable.location), variable.type,
                        variable.name);
  }
  for (const FusionIr::Operation& operation : ir.operations) {
    std::vector<std::string> arguments;
    arguments.reserve(operation.operands.size() + operation.attrs.size());
    for (const int operand : operation.operands) arguments.push_back(fmt::format("v{}", operand));
    for (const auto& [name, attr] : operation.attrs) {
      arguments.push_back(name + "=" + to_string(attr));
    }
    text += fmt::format("  v{} = {}({})\n", fmt::join(operation.results, ", v"), operation.op,
                        fmt::join(arguments, ", "));
  }
  text +=
      fmt::format("schedule for {}, with every symbol at {}: ", to_string(fused.kernel.processor),
                  typical_extent);
  if (fused.kernel.processor.gpu) {
    text += fmt::format("{} blocks of {} threads, {} bytes in registers, {} shared\n",
                        ir.compute.blocks, ir.compute.threads_per_block, ir.memory.register_bytes,
                        ir.compute.shared_bytes);
  } else {
    text += fmt::format("{} tasks, {} bytes in registers, {} of scratch\n", ir.compute.blocks,
                        ir.memory.register_bytes, ir.memory.scratch_bytes);
  }
  for (const auto& [name, values] : fused.kernel.knobs) {
    text += fmt::format(
        "  {} = {} of {}\n", name,
        fused.kernel.config.contains(name) ? fused.kernel.config.at(name) : values[0], values);
  }
  return text + "loop nest\n" + fused.kernel.loop_nest;
}

}  // namespace fusewright
