#include <fusewright/dsl/halide/harden.h>

#include <algorithm>
#include <set>

#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>

namespace fusewright {
namespace {

using namespace Halide::Internal;

/// A mutator of expressions whose lets have been substituted in.
class DataAwareMutator : public IRGraphMutator {
 protected:
  bool reads_data(const Expr& value) {
    if (const auto known = reads_.find(value); known != reads_.end()) return known->second;
    const Call* call = value.as<Call>();
    return reads_[value] =
               (call != nullptr && call->call_type == Call::Halide) ||
               std::ranges::any_of(ir::children_of(value), [&](auto& e) { return reads_data(e); });
  }

 private:
  std::map<Expr, bool, Halide::ExprCompare> reads_;
};

/// The x of Halide's `erf(x)`, which it has already expanded to a sign times polynomials.
std::optional<Expr> as_halide_erf(const Mul* product) {
  const auto* sign = product->a.as<Select>();
  const LT* test = sign != nullptr ? sign->condition.as<LT>() : nullptr;
  if (test == nullptr || test->a.type() != Halide::Float(32) || !is_const(sign->true_value, -1))
    return std::nullopt;
  const Expr pattern = substitute_in_all_lets(Halide::erf(ir::placeholder(DType::f32, "x")));
  return graph_equal(graph_substitute("x", test->a, pattern), Expr(product))
             ? std::optional(test->a)
             : std::nullopt;
}

class ExactValues : public DataAwareMutator {
  using IRGraphMutator::visit;

  Expr visit(const Call* original) override {
    if (original->call_type == Call::Halide) return original;
    Expr value = IRGraphMutator::visit(original);
    const Call* call = value.as<Call>();
    if (!call->is_extern() || !call->type.is_float() || call->type.bits() > 32) return value;
    const auto is = [&](const std::string& name) {
      return call->name == name + "_f32" || call->name == name + "_f16";
    };
    const auto x = [&](int i) { return widen(call->args[i]); };
    const Expr exact = is("exp")   ? math::exp(x(0))
                       : is("log") ? math::log(x(0))
                       : is("pow") ? math::library("pow", {x(0), x(1)})
                                   : value;
    return Halide::cast(value.type(), exact);
  }

  template <typename Node>
  Expr extreme(const Node* node, Combiner combiner) {
    if (!node->type.is_float() || !reads_data(node)) return IRGraphMutator::visit(node);
    return combine(combiner, mutate(node->a), mutate(node->b));
  }

  template <typename Node>
  Expr wrapping(const Node* node) {
    const Halide::Type type = node->type;
    if (!type.is_int() || type.bits() < 32 || !reads_data(node)) return IRGraphMutator::visit(node);
    const Halide::Type bits = type.with_code(halide_type_uint);
    return Halide::cast(
        type, Node::make(Halide::cast(bits, mutate(node->a)), Halide::cast(bits, mutate(node->b))));
  }

  Expr visit(const Min* node) override { return extreme(node, Combiner::min); }
  Expr visit(const Max* node) override { return extreme(node, Combiner::max); }
  Expr visit(const Add* node) override { return wrapping(node); }
  Expr visit(const Sub* node) override { return wrapping(node); }
  Expr visit(const Mul* node) override {
    const std::optional<Expr> x = as_halide_erf(node);
    return x ? math::erf(mutate(*x)) : wrapping(node);
  }
};

class ClampIndices : public DataAwareMutator {
 public:
  struct Clamped {
    Expr read, index;
    Tensor source;
    int axis;
    bool from_operands;  ///< The index needs no reduction or update of the op's own.
  };

  ClampIndices(const Trace& trace, size_t first, const Stage* stage, const Definition& definition)
      : trace_(trace), first_(first), stage_(stage), definition_(definition) {}

  std::vector<Clamped> clamped;

 private:
  using IRGraphMutator::visit;

  Expr visit(const Call* original) override {
    Expr read = IRGraphMutator::visit(original);
    const auto source = trace_.indexed.find(original->name);
    if (original->call_type != Call::Halide || source == trace_.indexed.end()) return read;
    Index index = halide_order(read.as<Call>()->args);
    const size_t first_new = clamped.size();
    for (int axis = 0; axis < std::ssize(index); ++axis) {
      if (!reads_data(index[axis])) continue;
      const Expr value = down_to_operands(index[axis]);
      const std::vector<ir::Read> reads = ir::reads_in(value);
      const Expr last = max(source->second.extent(axis) - 1, 0);
      if (reads.empty() || lies_within(value, last)) continue;
      clamped.push_back(
          {{}, index[axis], source->second, axis, std::ranges::all_of(reads, [&](auto& each) {
             return is_operand(each);
           })});
      index[axis] = Halide::clamp(index[axis], 0, last);
    }
    if (clamped.size() > first_new) read = source->second.func()(halide_order(index));
    for (size_t i = first_new; i < clamped.size(); ++i) clamped[i].read = read;
    return read;
  }

  [[nodiscard]] bool is_operand(const ir::Read& read) const {
    const Stage* source = trace_.find_stage(read.source);
    return source != nullptr && source->position < first_;
  }

  [[nodiscard]] Expr down_to_operands(const Expr& value) const {
    return ir::expand(value, [&](const ir::Read& read) {
      return is_operand(read) ? trace_.find_stage(read.source)->func(halide_order(read.index))
                              : Expr();
    });
  }

  [[nodiscard]] bool lies_within(const Expr& index, const Expr& last) const {
    Scope<Interval> ranges;
    for (int axis = 0; stage_ != nullptr && axis < stage_->type.rank(); ++axis)
      ranges.push(axis_var(axis).name(), {0, Expr(stage_->type.shape[axis] - 1)});
    for (const ReductionVariable& each : definition_.schedule().rvars())
      ranges.push(each.var, {each.min, each.min + each.extent - 1});
    const Interval range = bounds_of_expr_in_scope(common_subexpression_elimination(index), ranges);
    return range.is_bounded() && can_prove(range.min >= 0 && range.max <= Halide::max(last, 0));
  }

  const Trace& trace_;
  size_t first_;
  const Stage* stage_;
  const Definition& definition_;
};

void add_check(const Stage& stage, const Expr& value, const ClampIndices::Clamped& clamped) {
  // A conversion to 32 bits could make a huge index look valid.
  const Cast* narrowed = clamped.index.as<Cast>();
  const bool is_narrowed = narrowed != nullptr && narrowed->value.type().is_int_or_uint() &&
                           !narrowed->value.type().is_bool();
  const Expr index = is_narrowed ? narrowed->value : clamped.index;
  const Dim extent = clamped.source.extent(clamped.axis);
  const Expr wide = cast(DType::i64, index);
  const Expr valid =
      !ir::when_needed(clamped.read, value) || (wide >= 0 && wide < dim_as(DType::i64, extent));

  Shape shape = stage.type.shape;
  const std::set<std::string> used = ir::variables_in(valid);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!used.contains(axis_var(axis).name())) shape[axis] = min(shape[axis], 1);
  }
  const auto always = [](const Expr& e) {
    return [shared = common_subexpression_elimination(e)](const Index&) { return shared; };
  };
  const std::string& label = clamped.source.label();
  require_each(compute("index", shape, always(index)), always(valid),
               {"index ", " at position ",
                fmt::format(" is out of range for axis {} of {}, whose extent is {}", clamped.axis,
                            label.empty() ? "a stage" : fmt::format("{:?}", label), extent)});
}

class Hardener {
 public:
  Hardener(Trace& trace, size_t first) : trace_(trace), first_(first) {}

  /// Producers come first, so that an index is judged as it will be computed.
  void harden(Function function) {
    const Stage* stage = trace_.find_stage(function.name());
    if ((stage != nullptr && stage->position < first_) || !function.has_pure_definition() ||
        !done_.insert(function.name()).second) {
      return;
    }
    for (const auto& [name, callee] : find_direct_calls(function)) harden(callee);
    const bool has_shape = stage != nullptr && stage->type.rank() == function.dimensions();
    harden(function.definition(), has_shape ? stage : nullptr, function.name());
    for (size_t i = 0; i < function.updates().size(); ++i)
      harden(function.update(static_cast<int>(i)), nullptr, function.name());
  }

  static void harden(Expr& value) {
    if (!value.defined()) return;
    value = common_subexpression_elimination(ExactValues().mutate(substitute_in_all_lets(value)));
  }

 private:
  void harden(Definition& definition, const Stage* stage, const std::string& name) {
    for (std::vector<Expr>* list : {&definition.args(), &definition.values()}) {
      for (Expr& original : *list) {
        if (original.as<Variable>() != nullptr) continue;
        const Expr whole = substitute_in_all_lets(original);
        ClampIndices indices(trace_, first_, stage, definition);
        const Expr value = indices.mutate(list == &definition.args() ? whole : exact(whole, name));
        for (const ClampIndices::Clamped& each : indices.clamped) {
          require(stage != nullptr && each.from_operands,
                  "in stage {:?}, an index along axis {} comes from data and may be out of range; "
                  "clamp it, and check the data with require_each",
                  name.substr(0, name.rfind('_')), each.axis);
          add_check(*stage, value, each);
        }
        if (!value.same_as(whole)) original = common_subexpression_elimination(value);
      }
    }
  }

  /// The term of a contraction must stay a product. Its schedules multiply with wrapping.
  [[nodiscard]] Expr exact(const Expr& value, const std::string& name) const {
    ExactValues values;
    const Mul* product = value.as<Mul>();
    const auto is_summed = [&](const Stage& stage) {
      return stage.reduction && stage.reduction->combiner == Combiner::sum &&
             stage.reduction->terms.func().name() == name;
    };
    if (product == nullptr || !value.type().is_int() ||
        std::none_of(trace_.stages.begin() + first_, trace_.stages.end(), is_summed)) {
      return values.mutate(value);
    }
    return Mul::make(values.mutate(product->a), values.mutate(product->b));
  }

  Trace& trace_;
  size_t first_;
  std::set<std::string> done_;
};

}  // namespace

void harden(Trace& trace, size_t first, const std::vector<Tensor>& results) {
  Hardener hardener(trace, first);
  for (size_t i = first, end = trace.stages.size(); i < end; ++i) {
    Stage& stage = trace.stages[i];
    hardener.harden(stage.func.function());
    if (stage.scan) Hardener::harden(stage.scan->combined);
    if (stage.scatter) Hardener::harden(stage.scatter->merged);
  }
  for (const Tensor& result : results) hardener.harden(result.func().function());
}

}  // namespace fusewright
