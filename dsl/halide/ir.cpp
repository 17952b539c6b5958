#include <fusewright/dsl/halide/ir.h>

#include <algorithm>
#include <map>

#include <fusewright/dsl/math.h>

namespace fusewright::ir {
namespace {

using namespace Halide::Internal;

bool is_read(const Call* call) {
  return call->call_type == Call::Halide || call->call_type == Call::Image;
}

Read to_read(const Call* call) {
  return {call->name, halide_order(call->args), call->call_type == Call::Image, call->value_index};
}

/// Expands one definition, with its arguments bound. Reads of the same Func at the same index share
/// one expansion, or stacked diamonds would take exponential time.
class Expander : public IRGraphMutator {
 public:
  using Memo = std::map<std::pair<std::string, int>, std::vector<std::pair<Index, Expr>>>;

  Expander(const Resolver& resolver, Memo& memo) : resolver_(resolver), memo_(memo) {}

 private:
  using IRGraphMutator::visit;

  Expr visit(const Variable* variable) override {
    const auto bound = bindings_.find(variable->name);
    return bound == bindings_.end() ? variable : bound->second;
  }

  Expr visit(const Let* let) override {
    bindings_[let->name] = mutate(let->value);
    return mutate(let->body);
  }

  Expr visit(const Call* original) override {
    Expr mutated = IRGraphMutator::visit(original);
    const Call* call = mutated.as<Call>();
    if (call->call_type != Call::Halide) return mutated;
    auto& expansions = memo_[{call->name, call->value_index}];
    for (const auto& [index, value] : expansions) {
      if (same_index(index, call->args)) return value;
    }
    Expr value = resolver_ ? resolver_(to_read(call)) : Expr();
    const Function func(call->func);
    if (!value.defined() && func.is_pure() && !is_placed(Halide::Func(func))) {
      Expander body(resolver_, memo_);
      for (size_t i = 0; i < call->args.size(); ++i) body.bindings_[func.args()[i]] = call->args[i];
      value = body.mutate(func.values()[call->value_index]);
    }
    if (!value.defined()) value = mutated;
    expansions.emplace_back(call->args, value);
    return value;
  }

  const Resolver& resolver_;
  Memo& memo_;
  std::map<std::string, Expr> bindings_;
};

/// Calls `on_node` once for each distinct node, and descends where it returns true.
class Walker : public IRGraphVisitor {
 public:
  explicit Walker(std::function<bool(const Expr&)> on_node) : on_node_(std::move(on_node)) {}

  using IRGraphVisitor::include;
  void include(const Expr& node) override {
    if (seen_.insert(node.get()).second && on_node_(node)) node.accept(this);
  }

 private:
  std::function<bool(const Expr&)> on_node_;
  std::set<const IRNode*> seen_;
};

/// Collects the names of all that is read.
struct SourceFinder : IRGraphVisitor {
  using IRGraphVisitor::visit;

  void visit(const Call* call) override {
    if (is_read(call)) names.insert(call->name);
    IRGraphVisitor::visit(call);
  }

  std::set<std::string> names;
};

class BufferRenamer : public IRGraphMutator {
 public:
  explicit BufferRenamer(const std::map<std::string, std::string>& names) : names_(names) {}

 private:
  using IRGraphMutator::visit;

  Expr visit(const Call* original) override {
    Expr mutated = IRGraphMutator::visit(original);
    const Call* call = mutated.as<Call>();
    if (call->call_type != Call::Image) return mutated;
    return Call::make(call->type, names_.at(call->name), call->args, Call::Image, {}, 0, {},
                      call->param);
  }

  const std::map<std::string, std::string>& names_;
};

/// Counts the nodes that compute on what was read. The others compute on coordinates.
class OperationCounter : public IRGraphVisitor {
 public:
  int count(const Expr& value) {
    include(value);
    return count_;
  }

 private:
  using IRGraphVisitor::include;

  void include(const Expr& node) override {
    constexpr int library_call = 20;
    const auto [entry, is_new] = reads_.try_emplace(node.get(), as_read(node).has_value());
    if (is_new && !entry->second) {
      const bool outer = std::exchange(found_, false);
      node.accept(this);
      entry->second = std::exchange(found_, outer);
      const Call* call = node.as<Call>();
      const bool slow = call != nullptr && call->is_extern() && call->name != mul_add_marker;
      if (entry->second) count_ += slow ? library_call : 1;
    }
    found_ |= entry->second;
  }

  std::map<const IRNode*, bool> reads_;
  bool found_ = false;
  int count_ = 0;
};

Expr after_prefetch(const Expr& base, const Halide::Type& type, const Expr& offset,
                    const Expr& value) {
  // `vectorize_loops` would not mask a vector that has an impure call in it, but compute it lane by
  // lane.
  const Expr hint = Call::make(type, Call::prefetch, {base, offset, 1, 1}, Call::PureIntrinsic);
  return after(hint, value);
}

}  // namespace

Halide::Func func_named(const std::string& name) { return Halide::Func(Function(name)); }

Expr load(const Halide::Parameter& buffer, const Index& index) {
  return Call::make(buffer, halide_order(index));
}

Expr branch(const Expr& condition, const Expr& then, const Expr& otherwise) {
  return Call::make(then.type(), Call::if_then_else, {condition, then, otherwise},
                    Call::PureIntrinsic);
}

Expr with_prefetch(const Halide::Parameter& buffer, const Index& index, const Expr& value) {
  Expr offset = Expr(int64_t{0});
  int d = buffer.dimensions();
  for (const Expr& coordinate : index) {
    offset += Halide::cast<int64_t>(coordinate) * buffer.stride_constraint(--d);
  }
  return after_prefetch(Variable::make(Halide::Handle(), buffer.name(), buffer), buffer.type(),
                        offset, value);
}

Expr with_result_prefetch(int result, const TensorType& type, const Index& index,
                          const Expr& value) {
  Expr offset = Expr(int64_t{0});
  for (int axis = 0; axis < type.rank(); ++axis)
    offset = offset * Halide::cast<int64_t>(type.shape[axis]) + Halide::cast<int64_t>(index[axis]);
  return after_prefetch(result_address(result), halide_type(type.dtype), offset, value);
}

Expr result_address(int result) {
  return Call::make(Halide::Handle(), result_address_call, {result}, Call::PureExtern);
}

Expr after(const Expr& call, const Expr& value) {
  return Call::make(value.type(), Call::return_second, {call, value}, Call::PureIntrinsic);
}

Expr skip_loops_unless(const Expr& condition) {
  return Call::make(condition.type(), skip_loops_call, {condition}, Call::PureExtern);
}

Expr address_of(const Expr& read) {
  return Call::make(Halide::UInt(64), address_of_call, {read}, Call::Extern);
}

Expr after_storing(const Expr& read, const Expr& value, const Expr& zero) {
  return Call::make(read.type(), after_storing_call, {read, value, zero}, Call::Intrinsic);
}

Expr call_runtime(const std::string& name, const Index& arguments) {
  return Call::make(Halide::Int(32), name, arguments, Call::Extern);
}

Expr thread_count() { return call_pure("fusewright_thread_count", {}); }

Expr opaque(const Expr& size) { return call_pure(opaque_call, {size}); }

Expr call_pure(const std::string& name, const Index& arguments) {
  return Call::make(Halide::Int(32), name, arguments, Call::PureExtern);
}

Expr hidden_zero() {
  // The highest bit of an address is set only in the operating system.
  return opaque(Halide::cast<int32_t>(Halide::reinterpret<uint64_t>(result_address(0)) >> 63));
}

Expr shuffle_in_groups(const Expr& value, const Expr& source, int width) {
  const Expr bits = Halide::reinterpret(value.type().with_code(halide_type_uint), value);
  return Halide::reinterpret(
      value.type(), Call::make(bits.type(), shuffle_call, {bits, source, width}, Call::PureExtern));
}

Expr depending_on(const Expr& variable, const Expr& value) {
  return branch(variable == variable, value, make_zero(value.type()));
}

Expr promise_within(const Expr& position, const Expr& last) {
  return Call::make(position.type(), Call::promise_clamped, {position, 0, last},
                    Call::PureIntrinsic);
}

Expr substitute(const Expr& value, const Index& variables, const Index& replacements) {
  std::map<std::string, Expr> by_name;
  for (size_t i = 0; i < variables.size(); ++i)
    by_name[as_variable(variables[i])] = replacements[i];
  return Halide::Internal::substitute(by_name, common_subexpression_elimination(value));
}

Expr replace(const Expr& value, const Expr& part, const Expr& replacement) {
  struct Replacer : IRGraphMutator {
    using IRGraphMutator::mutate;
    Expr mutate(const Expr& each) override {
      return graph_equal(each, part) ? replacement : IRGraphMutator::mutate(each);
    }
    Expr part, replacement;
  } replacer;
  replacer.part = part;
  replacer.replacement = replacement;
  return replacer.mutate(value);
}

Expr condition_of(const Halide::RDom& domain) { return domain.domain().predicate(); }

Expr placeholder(DType dtype, const std::string& name) {
  return Variable::make(halide_type(dtype), name);
}

Expr placeholder(const Halide::Type& type, const std::string& name) {
  return Variable::make(type, name);
}

Expr literal_of(const Array& array) {
  const Halide::Type type = halide_type(array.dtype());
  return type.is_float() ? make_const(type, array.number(0)) : make_const(type, array.integer(0));
}

Expr expand(const Expr& value, const Resolver& resolver) {
  Expander::Memo memo;
  return Expander(resolver, memo).mutate(value);
}

std::vector<Expr> children_of(const Expr& value) {
  struct Collector : IRGraphVisitor {
    using IRGraphVisitor::include;
    void include(const Expr& child) override { found.push_back(child); }
    std::vector<Expr> found;
  } collector;
  value.accept(&collector);
  return collector.found;
}

std::vector<Read> reads_in(const Expr& value) {
  std::vector<Read> reads;
  Walker([&](const Expr& node) {
    const std::optional<Read> read = as_read(node);
    const auto same = [&](const Read& other) {
      return other.source == read->source && same_index(other.index, read->index);
    };
    if (read && std::ranges::none_of(reads, same)) reads.push_back(*read);
    return true;
  }).include(value);
  return reads;
}

std::optional<Read> as_read(const Expr& value) {
  const Call* call = value.as<Call>();
  return call != nullptr && is_read(call) ? std::optional(to_read(call)) : std::nullopt;
}

std::set<std::string> variables_in(const Expr& value) {
  std::set<std::string> names;
  Walker([&](const Expr& node) {
    if (std::string name = as_variable(node); !name.empty()) names.insert(std::move(name));
    return true;
  }).include(value);
  return names;
}

std::string as_variable(const Expr& value) {
  const auto* variable = value.as<Variable>();
  return variable != nullptr && !variable->param.defined() ? variable->name : "";
}

std::optional<int64_t> as_integer(const Expr& value) { return as_const_int(value); }

std::optional<std::pair<Expr, Expr>> as_product(const Expr& value) {
  const Mul* product = value.as<Mul>();
  return product == nullptr ? std::nullopt : std::optional(std::pair(product->a, product->b));
}

std::optional<Expr> as_conversion(const Expr& value, DType from) {
  const Cast* conversion = value.as<Cast>();
  const bool matches = conversion != nullptr && conversion->value.type() == halide_type(from);
  return matches ? std::optional(conversion->value) : std::nullopt;
}

int count_operations(const Expr& value) { return OperationCounter().count(value); }

bool same_index(const Index& a, const Index& b) {
  return std::ranges::equal(a, b, [](const Expr& x, const Expr& y) { return graph_equal(x, y); });
}

Expr simplified(const Expr& value) {
  return expand(simplify(common_subexpression_elimination(value)));
}

bool same_value(const Expr& a, const Expr& b, const std::map<std::string, std::string>& renamed) {
  return std::ranges::all_of(reads_in(a), &Read::from_buffer) &&
         graph_equal(BufferRenamer(renamed).mutate(a), b);
}

std::vector<Halide::Func> reachable(const Halide::Func& func) {
  std::vector<Halide::Func> all;
  for (const auto& [name, function] : build_environment({func.function()})) {
    all.emplace_back(function);
  }
  return all;
}

std::vector<Halide::Func> callees(const Halide::Func& func) {
  std::vector<Halide::Func> all;
  for (const auto& [name, function] : find_direct_calls(func.function())) {
    if (name != func.name()) all.emplace_back(function);
  }
  return all;
}

std::vector<std::string> buffers_read(const Halide::Func& func) {
  std::vector<std::string> names;
  for (const Halide::Argument& argument : func.infer_arguments()) {
    if (argument.is_buffer()) names.push_back(argument.name);
  }
  std::ranges::sort(names);
  return names;
}

std::set<std::string> buffers_read_in_place(const Halide::Func& func) {
  Function function = func.function();
  const Definition& update = function.update(func.num_update_definitions() - 1);
  Index at = halide_order(update.args());
  for (Expr& coordinate : at) coordinate = expand(coordinate);
  std::set<std::string> in_place;
  SourceFinder others;
  std::set<std::string>& elsewhere = others.names;
  for (const Read& read : reads_in(expand(update.values().at(0)))) {
    if (read.from_buffer) (same_index(read.index, at) ? in_place : elsewhere).insert(read.source);
  }
  for (const Expr& part : joined(update.args(), {update.predicate()})) part.accept(&others);
  for (const Halide::Func& other : reachable(func)) {
    if (other.name() != func.name()) other.function().accept(&others);
  }
  std::erase_if(in_place, [&](const std::string& name) { return elsewhere.contains(name); });
  return in_place;
}

void redirect(const Halide::Func& caller, const Halide::Func& original,
              const Halide::Func& replacement) {
  caller.function().substitute_calls(original.function(), replacement.function());
}

void expand_last_update(const Halide::Func& func, const Resolver& resolver) {
  for (Expr& value : func.function().update(func.num_update_definitions() - 1).values()) {
    value = common_subexpression_elimination(expand(value, resolver));
  }
}

void edit_first_value(const Halide::Func& func, const std::function<Expr(const Expr&)>& edit) {
  Function function = func.function();
  const int updates = func.num_update_definitions();
  Expr& value = (updates == 0 ? function.definition() : function.update(updates - 1)).values()[0];
  value = edit(value);
}

Loops loops_of(const Halide::Stage& stage) {
  Loops loops;
  for (const Halide::Internal::Dim& loop : stage.get_schedule().dims()) {
    if (loop.var == Halide::Var::outermost().name()) continue;
    (loop.is_pure() ? loops.independent : loops.ordered).emplace_back(loop.var, loop.is_rvar());
  }
  return loops;
}

bool is_placed(const Halide::Func& func) {
  // A level that is still to be set is a place too, and Halide lets only this much be asked of it.
  return func.function().schedule().compute_level().var_name() !=
         Halide::LoopLevel::inlined().var_name();
}

}  // namespace fusewright::ir
