// The node for a piece runs the whole algorithm again, makes it read its own operands where it read
// other pieces, and drops the stages that it then no longer needs. Its attributes are the op's own,
// and under the prefix "piece." all that it needs for that.
#include <fusewright/dsl/stages/split.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <ranges>

#include <fusewright/dsl/halide/harden.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/dsl/stages/laws.h>
#include <fusewright/dsl/stages/pieces.h>
#include <fusewright/dsl/stages/restate.h>

namespace fusewright {
namespace {

constexpr std::string_view prefix = "piece.";

std::string key(std::string_view name) { return fmt::format("{}{}", prefix, name); }

Attrs own_attrs(Attrs attrs) {
  std::erase_if(attrs, [](const auto& attr) { return attr.first.starts_with(prefix); });
  return attrs;
}

std::vector<int64_t> integers(const Attrs& attrs, std::string_view name) {
  std::vector<int64_t> values;
  for (const Dim& each : std::get<Shape>(attrs.at(key(name)))) values.push_back(each.value());
  return values;
}

std::vector<std::string> lines(const Attrs& attrs, std::string_view name) {
  std::vector<std::string> all;
  for (const auto line : std::views::split(std::get<std::string>(attrs.at(key(name))), '\n'))
    all.emplace_back(line.begin(), line.end());
  return all;
}

std::vector<TensorType> operand_types(const Attrs& attrs) {
  std::vector<TensorType> types;
  for (const int64_t dtype : integers(attrs, "dtypes")) {
    types.push_back({static_cast<DType>(dtype),
                     std::get<Shape>(attrs.at(key(fmt::format("shape{}", types.size()))))});
  }
  return types;
}

/// One run of the whole algorithm in the current trace. Each tensor that can pass between pieces
/// has a name, which does not depend on the sizes.
struct Draft {
  /// `given` has some of the operands by name. The others are read by no stage that stays.
  Draft(const OpDef& op, const Attrs& attrs, const std::map<std::string, Tensor>& given) {
    Trace& trace = Trace::current();
    start = trace.stages.size();
    for (const TensorType& type : operand_types(attrs)) {
      const auto found = given.find(operand_name(operands.size()));
      operands.push_back(found != given.end() ? found->second : absent(type));
    }
    first = trace.stages.size();
    restated.results = op.algorithm(own_attrs(attrs), operands);
    // A result that is an operand, or comes twice, needs a stage of its own.
    std::set<std::string> seen;
    for (Tensor& result : restated.results) {
      const Stage* stage = trace.find_stage(result.func().name());
      if (stage == nullptr || stage->position < first || stage->is_bare() ||
          !seen.insert(result.func().name()).second) {
        result = compute("result", result.shape(), result);
      }
    }
    harden(trace, first, restated.results);
  }

  static std::string operand_name(size_t position) { return std::to_string(position); }

  /// It is a load, so that an index that comes from it counts as data.
  static Tensor absent(const TensorType& type) {
    const Halide::Parameter buffer(halide_type(type.dtype), true, type.rank(),
                                   Trace::current().fresh_name("absent"));
    const Body load = [&](const Index& i) { return ir::load(buffer, i); };
    return Trace::current()
        .arguments.emplace(buffer.name(), compute("absent", type.shape, load))
        .first->second;
  }

  void restate(const Attrs& attrs) {
    split_into_chunks(first, integers(attrs, "levels"),
                      std::get<int64_t>(attrs.at(key("for_gpu"))) != 0, restated);
    // Every piece must restate alike, so what is known of its own node is put aside.
    auto stages = Trace::current().stages | std::views::drop(first);
    const Node* owner = stages.back().owner;
    for (Stage& stage : stages) stage.owner = nullptr;
    restate_products(first, restated);
    for (Stage& stage : Trace::current().stages | std::views::drop(first)) stage.owner = owner;
    std::map<std::string, int> counts;
    for (const Stage& stage : Trace::current().stages | std::views::drop(first))
      names[stage.func.name()] = fmt::format("{:?}{}", stage.name, counts[stage.name]++);
    for (size_t i = operands.size(); i-- > 0;) names[operands[i].func().name()] = operand_name(i);
  }

  [[nodiscard]] Tensor stage_named(const std::string& name) const {
    const auto found =
        std::ranges::find(names, name, [](const auto& entry) { return entry.second; });
    ensure(found != names.end(), "the algorithm no longer has the stage {}", name);
    return Trace::current().find_stage(found->first)->tensor();
  }

  size_t start = 0;  // of all its stages
  size_t first = 0;  // of those that are no operand
  std::vector<Tensor> operands;
  Restated restated;
  std::map<std::string, std::string> names;  // by Func
};

std::vector<Tensor> run_piece(const OpDef& op, const Attrs& attrs, std::span<const Tensor> inputs) {
  Trace& trace = Trace::current();
  const size_t old_checks = trace.checks.size();
  const size_t old_guards = trace.guards.size();
  std::map<std::string, Tensor> given;
  for (const std::string& name : lines(attrs, "inputs")) given.emplace(name, inputs[given.size()]);
  Draft draft(op, attrs, given);
  draft.restate(attrs);
  for (const auto& [name, input] : given) {
    if (name.starts_with('"')) trace.redirect(draft.first, draft.stage_named(name).func(), input);
  }
  std::vector<Tensor> results;
  for (const std::string& name : lines(attrs, "results"))
    results.push_back(draft.stage_named(name));

  // The graph has the op's guards already.
  trace.guards.resize(old_guards);
  std::vector<Tensor> roots = results;
  std::vector<Check> checks(trace.checks.begin(), trace.checks.begin() + old_checks);
  for (const int64_t number : integers(attrs, "checks")) {
    const Check& check = checks.emplace_back(trace.checks.at(old_checks + number));
    roots = joined(roots, {check.values, check.valid, check.positions});
  }
  trace.checks = std::move(checks);
  trace.keep_only(draft.start, roots);
  return results;
}

/// The op for the pieces of `op`. It has the same name, for messages.
const OpDef& piece_op(const OpDef& op) {
  static std::mutex mutex;
  static auto* const known = new std::map<const OpDef*, OpDef>;  // never destroyed, like the ops
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = known->try_emplace(&op);
  OpDef& piece = entry->second;
  if (!is_new) return piece;
  piece.name = op.name;
  piece.unstable = op.unstable;
  piece.complete = std::identity();
  piece.attributes = [] { return std::vector<Attribute>{}; };
  piece.algorithm = std::bind_front(run_piece, std::cref(op));
  if (!op.draw) return piece;
  piece.draw = [&op](const Attrs& attrs, int operand, auto /*types*/, Random& random) {
    const std::string name = lines(attrs, "inputs").at(operand);
    return name.starts_with('"')
               ? std::nullopt
               : op.draw(own_attrs(attrs), std::stoi(name), operand_types(attrs), random);
  };
  return piece;
}

class Splitter {
 public:
  Splitter(const Node& node, bool for_gpu) : node_(node), attrs_(node.attrs) {
    Shape dtypes;
    for (const Value& operand : node.operands) {
      attrs_[key(fmt::format("shape{}", dtypes.size()))] = operand.shape();
      dtypes.emplace_back(static_cast<int64_t>(operand.dtype()));
    }
    attrs_[key("dtypes")] = dtypes;
    attrs_[key("for_gpu")] = int64_t{for_gpu};
    std::map<std::string, Tensor> given;
    for (const Value& operand : node.operands)
      given.emplace(Draft::operand_name(given.size()), trace_.argument(operand.type()));
    // It runs as an algorithm, like the pieces, so that it has the same checks as they do.
    std::optional<Draft> made;
    whole_op_.algorithm = [&](const Attrs&, std::span<const Tensor>) {
      made.emplace(*node.op, attrs_, given);
      const std::vector<int64_t> levels = choose_chunk_levels(made->first, for_gpu);
      attrs_[key("levels")] = Shape(levels.begin(), levels.end());
      has_reducers = !levels.empty();
      made->restate(attrs_);
      return made->restated.results;
    };
    trace_.run(whole_, {});

    const Draft& draft = made.value();
    const Restated& restated = draft.restated;
    if (!restated.changed && !needs_several_nests(trace_, restated.results)) return;
    pieces_ = cut_into_pieces(trace_, draft.first, restated.results, restated.stored);
    if (!restated.changed && pieces_.size() == 1) pieces_.clear();
    results_ = restated.results;
    names_ = draft.names;
  }

  /// None if the node is best left whole.
  std::vector<Value> add_pieces(Graph& target, const std::vector<Value>& operands) {
    if (pieces_.empty()) return {};
    for (size_t i = 0; i < operands.size(); ++i) {
      values_.emplace(Draft::operand_name(i), operands[i]);
      borders_.insert(Draft::operand_name(i));
    }
    for (const Tensor& root : pieces_ | std::views::join) borders_.insert(name_of(root.func()));
    for (const Piece& piece : pieces_) add_piece(target, piece);
    ensure(checked_.size() == trace_.checks.size(), "a check of {} is in no piece",
           node_.describe());
    std::vector<Value> results;
    results.reserve(results_.size());
    for (const Tensor& result : results_) results.push_back(values_.at(name_of(result.func())));
    return results;
  }

  bool has_reducers = false;

 private:
  [[nodiscard]] std::string name_of(const Halide::Func& func) const {
    return names_.contains(func.name()) ? names_.at(func.name()) : "";
  }

  /// Appends the operands and the other pieces' results that `func` reads, in the order of the
  /// reads.
  void find_inputs(const Halide::Func& func, std::set<std::string>& seen,
                   std::vector<std::string>& inputs, bool is_root = false) const {
    if (!seen.insert(func.name()).second) return;
    if (!is_root && borders_.contains(name_of(func))) return inputs.push_back(name_of(func));
    std::vector<Halide::Func> callees = ir::callees(func);
    // The lhs of a product comes first, as it does for `matmul`.
    if (const auto product = func.outputs() == 1 ? ir::as_product(func.value()) : std::nullopt) {
      const std::vector<ir::Read> reads = ir::reads_in(product->first);
      std::ranges::stable_partition(callees, [&](const Halide::Func& callee) {
        return std::ranges::count(reads, callee.name(), &ir::Read::source) > 0;
      });
    }
    for (const Halide::Func& callee : callees) find_inputs(callee, seen, inputs);
  }

  void add_piece(Graph& target, const Piece& piece) {
    std::set<std::string> seen;
    std::vector<std::string> inputs;
    std::vector<std::string> results;
    for (const Tensor& root : piece) {
      find_inputs(root.func(), seen, inputs, true);
      results.push_back(name_of(root.func()));
    }
    // Each check goes to the first piece that can have all it reads.
    Shape checks;
    for (size_t i = 0; i < trace_.checks.size(); ++i) {
      const Check& check = trace_.checks[i];
      std::set<std::string> visited;
      std::vector<std::string> needed;
      for (const Tensor& each : {check.values, check.valid})
        find_inputs(each.func(), visited, needed);
      const auto is_ready = [&](const std::string& name) { return values_.contains(name); };
      const bool is_last = &piece == &pieces_.back();
      if (!(is_last || std::ranges::all_of(needed, is_ready)) || !checked_.insert(i).second)
        continue;
      checks.emplace_back(i);
      for (const std::string& name : needed) {
        if (is_ready(name) && std::ranges::count(inputs, name) == 0) inputs.push_back(name);
      }
    }

    Attrs attrs = attrs_;
    attrs[key("inputs")] = fmt::to_string(fmt::join(inputs, "\n"));
    attrs[key("results")] = fmt::to_string(fmt::join(results, "\n"));
    attrs[key("checks")] = checks;
    std::vector<Value> operands;
    operands.reserve(inputs.size());
    for (const std::string& name : inputs) operands.push_back(values_.at(name));
    for (const Value& value : target.apply(piece_op(*node_.op), operands, attrs)) {
      const Stage* stage = trace_.find_stage(piece[value.index()].func().name());
      target.set_label(value, fmt::format("{}/{}", node_.name, stage->name));
      values_.emplace(results[value.index()], value);
    }
  }

  const Node& node_;
  Attrs attrs_;
  OpDef whole_op_;
  const Node whole_{.op = &whole_op_};
  Trace trace_;
  std::vector<Piece> pieces_;
  std::vector<Tensor> results_;
  std::map<std::string, std::string> names_;  // as in the draft
  std::set<std::string> borders_;
  std::map<std::string, Value> values_;
  std::set<size_t> checked_;
};

bool may_be_split(const Node& node) {
  const Family family = node.access.family;
  return node.is_operation() && !node.pin && !node.op->has_own_schedule() &&
         !node.attrs.contains(key("results")) &&
         (family == Family::reduction || family == Family::recurrence || family == Family::opaque);
}

}  // namespace

Graph split_stages(const Graph& graph, bool for_gpu) {
  std::set<std::string> lawful;
  const auto rule = [&](Graph& target, const Node& node, const std::vector<Value>& operands) {
    if (!may_be_split(node)) return std::vector<Value>{};
    Splitter splitter(node, for_gpu);
    std::string use = node.op->name;
    for (const auto& [name, attr] : node.attrs) use += " " + to_string(attr);
    for (const Value& operand : operands) use += " " + to_string(operand.type());
    if (splitter.has_reducers && lawful.insert(use).second) check_reducers(node);
    return splitter.add_pieces(target, operands);
  };
  const auto regions = [&](const Graph& body) { return split_stages(body, for_gpu); };
  return rewrite(graph, {.level = Graph::Level::mid, .rule = rule, .regions = regions});
}

}  // namespace fusewright
