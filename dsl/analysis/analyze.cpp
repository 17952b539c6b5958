#include <fusewright/dsl/analysis/analyze.h>

#include <algorithm>
#include <map>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/analysis/batchwise.h>
#include <fusewright/dsl/analysis/sweep.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/trace.h>
#include <fusewright/dsl/math.h>

namespace fusewright {
namespace {

// It stands for the steps of a recurrence, in an index.
constexpr const char* any_step = "any_step";

/// An expanded value that reads what the results of a sweep read in any one step.
Expr expand_step(const Trace& trace, const Sweep& sweep, const Expr& value) {
  return ir::expand(value, [&](const ir::Read& read) {
    if (read.source != sweep.stage->func.name()) return Expr();
    const Update& update = sweep.update;
    Index step(update.extents().size(), ir::placeholder(DType::i32, any_step));
    if (sweep.time) step[0] += axis_var(*sweep.time);
    const Index at = update.time() ? with(read.index, *update.time(), step[0]) : read.index;
    Expr all = literal(DType::boolean, 1);
    for (const Expr& field : update.next(update.first(at), at, step))
      all = all && cast(DType::boolean, field);
    return expand_reductions(trace, Halide::cast(sweep.stage->func.types()[read.field], all));
  });
}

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
    Expr value = expand_reductions(trace_, result(axis_vars(result.rank())));
    const std::variant<Sweep, std::string> found = find_sweep(trace_, {result});
    if (const Sweep* sweep = std::get_if<Sweep>(&found)) value = expand_step(trace_, *sweep, value);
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
    } else if (variables.contains(any_step)) {
      access.kind = AxisAccess::opaque;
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
  if (std::ranges::any_of(trace.stages_under(0, results), &Stage::is_bare))
    return Family::recurrence;
  const std::vector<const Stage*> anchors = find_anchors(trace, results);
  if (anchors.size() == 1 && anchors[0]->join) return Family::join;
  if (are_sibling_products(anchors)) return Family::contraction;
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

void note_products(const Trace& trace, const std::vector<Tensor>& results, AccessMap& map) {
  const std::vector<const Stage*> products = find_anchors(trace, results);
  const Contraction form = common_form(products).value();
  const int rank = results[0].rank();
  map.terms = map.terms * products.size();
  map.multiplies_matrices = products.size() == 1 && !form.windowed &&
                            products[0]->reduction.value().axes.size() == 1 &&
                            std::ranges::count(form.rows, rank - 2) > 0;
}

/// Why a sum that reuses the elements of two operands, as a matmul does, is no contraction.
std::string why_no_contraction(const Trace& trace) {
  for (const Stage& stage : trace.stages) {
    if (!stage.reduction || stage.reduction->combiner != Combiner::sum || as_contraction(stage) ||
        stage.type.rank() < 2) {
      continue;
    }
    const Expr term = ir::expand(stage.reduction->term(axis_vars(stage.type.rank())));
    const auto is_reused = [&](const ir::Read& read) {
      return read.from_buffer && read.index.size() > 1 &&
             typical_value(product(stage.reduction->terms.shape())) >=
                 8 * typical_value(product(trace.arguments.at(read.source).shape()));
    };
    if (std::ranges::count_if(ir::reads_in(term), is_reused) < 2) continue;
    return fmt::format(
        "stage {:?} runs as a reduction, with no register tiles or tensor cores, because {}",
        stage.name,
        ir::as_product(term) ? "no factor is the same for all rows while the other is the same "
                               "for all columns, which are its last axis"
                             : "its term is no product");
  }
  return "";
}

void note_sweeps(const Trace& trace, const std::vector<Tensor>& results, AccessMap& map) {
  for (const Tensor& result : results) {
    const std::variant<Sweep, std::string> found = find_sweep(trace, {result});
    const Sweep* sweep = std::get_if<Sweep>(&found);
    if (sweep == nullptr) {
      if (map.note.empty()) map.note = std::get<std::string>(found);
    } else if (product(sweep->time ? without(result.shape(), {*sweep->time}) : result.shape()) ==
               1) {
      map.note = fmt::format(
          "stage {:?} runs serially, because it has one row; an associative reducer would split it",
          sweep->stage->name);
    }
  }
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
  if (map.family == Family::contraction) note_products(trace, results, map);
  if (map.family == Family::reduction) map.note = why_no_contraction(trace);
  if (std::ranges::none_of(trace.stages, [](const Stage& stage) { return stage.scan.has_value(); }))
    note_sweeps(trace, results, map);
  return map;
}

}  // namespace

Analysis analyze(const Node& node) {
  Trace trace;
  trace.is_for_analysis = true;
  std::vector<Tensor> operands;
  operands.reserve(node.operands.size());
  for (const Value& value : node.operands) {
    operands.push_back(trace.argument(value.type(), value.label()));
  }
  const std::vector<Tensor> results = trace.run(node, operands);
  Analysis analysis{.guards = trace.guards, .access = read_accesses(trace, results)};
  analysis.access.batchwise = batchwise_axes(trace, results);
  std::ranges::transform(results, std::back_inserter(analysis.types), &Tensor::type);
  return analysis;
}

Analysis AnalysisCache::analyze(const Node& node) {
  std::pair key{node.op, std::string()};
  for (const auto& [name, attr] : node.attrs)
    key.second += fmt::format("{} {} {:?};", name, attr.index(), to_string(attr));
  for (const Value& operand : node.operands)
    key.second += fmt::format("{:?}", to_string(operand.type()));
  if (const std::scoped_lock lock(mutex_); known_.contains(key)) return known_.at(key);
  Analysis analysis = fusewright::analyze(node);
  // A guard's message names the node, and the key says nothing of a body.
  if (const std::scoped_lock lock(mutex_); analysis.guards.empty() && !node.body)
    known_.emplace(std::move(key), analysis);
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
