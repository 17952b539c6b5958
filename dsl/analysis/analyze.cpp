#include <fusewright/dsl/analysis/analyze.h>

#include <algorithm>
#include <map>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/trace.h>

namespace fusewright {
namespace {

class AccessReader {
 public:
  explicit AccessReader(const Trace& trace) : trace_(trace) {
    for (const Stage& stage : trace.stages) {
      if (!stage.reduction) continue;
      for (const Expr& variable : stage.reduction->variables()) {
        combiners_[ir::as_variable(variable)] = stage.reduction->combiner;
      }
    }
  }

  /// False if the result depends on a stage that cannot be seen through.
  bool read(int position, const Tensor& result, AccessMap& map) const {
    const Expr value = expand_reductions(trace_, result(axis_vars(result.rank())));
    map.cost += ir::count_operations(value);
    for (const ir::Read& read : ir::reads_in(value)) {
      if (!read.from_buffer) return false;
      const auto buffer = std::ranges::find(trace_.buffers, read.source, &Halide::Parameter::name);
      require(buffer != trace_.buffers.end(), "the algorithm reads {:?}, which is no operand",
              read.source);
      Access access{position, static_cast<int>(buffer - trace_.buffers.begin())};
      const Shape& operand_shape = trace_.arguments.at(read.source).shape();
      std::set<int> used;
      for (const Expr& coordinate : read.index) {
        const AxisAccess& axis = access.axes.emplace_back(classify(coordinate, result.rank()));
        used.insert(axis.axes.begin(), axis.axes.end());
        // Axes of the result share one of the operand, and not because it was split.
        const bool overlaps = axis.kind == AxisAccess::reindexed && axis.axes.size() > 1 &&
                              product(result.shape()) != product(operand_shape);
        access.repeats |= overlaps || axis.kind == AxisAccess::window;
      }
      for (int axis = 0; axis < result.rank(); ++axis) {
        access.repeats |= !used.contains(axis) && result.extent(axis) != 1;
      }
      access.one_to_one =
          operand_shape == result.shape() && is_identity(read.index, result.shape());
      map.accesses.push_back(std::move(access));
    }
    return true;
  }

 private:
  [[nodiscard]] AxisAccess classify(const Expr& coordinate, int rank) const {
    const std::set<std::string> variables = ir::variables_in(coordinate);
    AxisAccess access{.axes = axes_in(coordinate, rank)};
    bool reduced = false;
    for (const std::string& name : variables) {
      if (const auto found = combiners_.find(name); found != combiners_.end()) {
        reduced = true;
        access.combiner = found->second;
      }
    }
    if (!ir::reads_in(coordinate).empty()) {
      access.kind = AxisAccess::data;
    } else if (variables.empty()) {
      access.kind = AxisAccess::constant;
    } else if (!ir::as_variable(coordinate).empty()) {
      access.kind = reduced ? AxisAccess::reduced : AxisAccess::output;
    } else {
      access.kind = reduced && !access.axes.empty() ? AxisAccess::window : AxisAccess::reindexed;
    }
    return access;
  }

  const Trace& trace_;
  std::map<std::string, Combiner> combiners_;
};

AccessMap opaque_map(const Trace& trace, int results) {
  AccessMap map;
  for (int result = 0; result < results; ++result) {
    for (int operand = 0; operand < std::ssize(trace.buffers); ++operand) {
      map.accesses.push_back({.result = result,
                              .operand = operand,
                              .axes = std::vector<AxisAccess>(trace.buffers[operand].dimensions()),
                              .repeats = true});
    }
  }
  return map;
}

Family family_of(const Trace& trace, const std::vector<Tensor>& results, const AccessMap& map) {
  if (const std::vector<const Stage*> anchors = find_anchors(trace, results); anchors.size() == 1) {
    if (anchors[0]->join) return Family::join;
    if (as_contraction(*anchors[0])) return Family::contraction;
  }
  if (std::ranges::any_of(trace.stages, [](const Stage& s) { return s.reduction.has_value(); })) {
    return Family::reduction;
  }
  if (map.has(AxisAccess::data)) return Family::gather;
  const auto has_first_shape = [&](const Tensor& t) { return t.shape() == results[0].shape(); };
  return !map.accesses.empty() && std::ranges::all_of(map.accesses, &Access::one_to_one) &&
                 std::ranges::all_of(results, has_first_shape)
             ? Family::elementwise
             : Family::reindex;
}

void note_reductions(const Trace& trace, AccessMap& map) {
  std::vector<Rows> all;
  for (const Stage& stage : trace.stages) {
    if (!stage.reduction) continue;
    map.precision = std::max(map.precision, stage.precision);
    const Rows& rows = all.emplace_back(stage.reduction->terms.shape(), stage.reduction->axes);
    if (all.size() == 1 || typical_value(product(rows.shape)) > typical_value(map.terms)) {
      map.terms = product(rows.shape);
    }
  }
  if (!all.empty() && std::ranges::count(all, all[0]) == std::ssize(all)) map.rows = all[0];
}

AccessMap read_accesses(const Trace& trace, const std::vector<Tensor>& results) {
  const AccessReader reader(trace);
  AccessMap map;
  bool transparent = true;
  for (int i = 0; i < std::ssize(results) && transparent; ++i) {
    transparent = reader.read(i, results[i], map);
  }
  if (transparent) {
    map.family = family_of(trace, results, map);
  } else {
    map = opaque_map(trace, static_cast<int>(results.size()));
  }
  map.terms = product(results[0].shape());
  note_reductions(trace, map);
  return map;
}

}  // namespace

Analysis analyze(const Node& node) {
  Trace trace;
  std::vector<Tensor> operands;
  operands.reserve(node.operands.size());
  for (const Value& value : node.operands) {
    operands.push_back(trace.argument(value.type(), value.label()));
  }
  const std::vector<Tensor> results = trace.run(node, operands);
  Analysis analysis{.guards = trace.guards, .access = read_accesses(trace, results)};
  std::ranges::transform(results, std::back_inserter(analysis.types), &Tensor::type);
  return analysis;
}

AccessMap access_of(Value value) {
  const std::vector<Value>& inputs = value.graph().inputs();
  Trace trace;
  std::map<Value, Tensor> arguments;
  for (const Value& input : inputs) arguments.emplace(input, trace.argument(input.type()));
  const Tensor result = trace_value(trace, value, [&](Value source) {
    return arguments.contains(source) ? arguments.at(source) : trace.argument(source.type());
  });
  AccessMap map = read_accesses(trace, {result});
  std::erase_if(map.accesses, [&](const Access& a) { return a.operand >= std::ssize(inputs); });
  return map;
}

}  // namespace fusewright
