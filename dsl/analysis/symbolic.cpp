#include <fusewright/dsl/analysis/symbolic.h>

#include <algorithm>
#include <cmath>
#include <map>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/trace.h>
#include <fusewright/dsl/math.h>

namespace fusewright {
namespace {

using namespace Halide::Internal;

constexpr int64_t max_elements = 64;

/// Ends an evaluation that cannot be done.
struct Unknown : std::exception {};

/// Interprets expanded values over Dims. Booleans are 0 and 1.
class Interpreter {
 public:
  Interpreter(const Trace& trace, const Node& node, const std::vector<Elements>& operands)
      : trace_(trace), node_(node), operands_(operands) {}

  Elements all(const Tensor& tensor) {
    const Dim count = product(tensor.shape());
    if (!count.is_constant() || count.value() > max_elements) throw Unknown();
    Elements elements;
    for (int64_t i = 0; i < count.value(); ++i) {
      elements.push_back((*this)(ir::expand(tensor(index_of(tensor.shape(), i)))));
    }
    return elements;
  }

 private:
  static Index index_of(const Shape& shape, int64_t flat) {
    Index index;
    for (const int64_t coordinate : position_in(shape, flat)) index.emplace_back(Dim(coordinate));
    return index;
  }

  /// Whether it is made of the symbols alone, and of no operand.
  static bool is_extent(const Expr& e) { return !is_const(e) && ir::reads_in(e).empty(); }

  /// 1 where `dim` is negative, and otherwise 0.
  static Dim below_zero(const Dim& dim) { return min(max(-dim, 0), 1); }
  static Dim nonzero(const Dim& dim) { return min(max(dim, -dim), 1); }

  static bool is_negative(const Dim& dim) {
    const Dim answer = below_zero(dim);
    return answer.is_constant() ? answer == 1 : throw Unknown();
  }

  static Dim whole(double value) {
    const std::optional<int64_t> integer = as_exact_integer(value);
    return integer ? *integer : throw Unknown();
  }

  /// A constant wraps as its type does; a symbolic value is taken to fit 32 bits, or a float's 24.
  /// Operands are signed, so an unsigned value is only a signed one on its way through wrapping
  /// arithmetic.
  static Dim wrap(const Dim& dim, const Halide::Type& type) {
    if (type.is_bool()) return dim;
    if (type.bits() < 32 && (type.is_float() || !dim.is_constant())) throw Unknown();
    if (!dim.is_constant()) return dim;
    if (type.is_float()) return whole(static_cast<double>(dim.value()));
    const unsigned spare = 64 - type.bits();
    return static_cast<int64_t>(static_cast<uint64_t>(dim.value()) << spare) >> spare;
  }

  Dim operator()(const Expr& e) {
    if (const auto known = memo_.find(e); known != memo_.end()) return known->second;
    return memo_[e] = wrap(evaluate_as_dim(e), e.type());
  }

  template <typename T>
  std::pair<Dim, Dim> sides(const Expr& e) {
    return {(*this)(e.as<T>()->a), (*this)(e.as<T>()->b)};
  }

  template <typename T>
  Dim apply(const Expr& e, const auto& function) {
    return std::apply(function, sides<T>(e));
  }

  Dim evaluate_as_dim(const Expr& e) {
    using D = const Dim&;
    auto& value = *this;
    switch (e.node_type()) {
      case IRNodeType::IntImm: return e.as<IntImm>()->value;
      case IRNodeType::UIntImm: return e.as<UIntImm>()->value;
      case IRNodeType::FloatImm: return whole(e.as<FloatImm>()->value);
      case IRNodeType::Cast: return convert(*e.as<Cast>());
      case IRNodeType::Reinterpret: {
        const Expr& bits = e.as<Reinterpret>()->value;
        return e.type().is_float() || bits.type().is_float() ? throw Unknown() : value(bits);
      }
      case IRNodeType::Add: return apply<Add>(e, std::plus());
      case IRNodeType::Sub: return apply<Sub>(e, std::minus());
      case IRNodeType::Mul: return apply<Mul>(e, std::multiplies());
      case IRNodeType::Div:
        if (e.type().is_float()) return apply<Div>(e, exact_quotient);
        return apply<Div>(e, quotient);
      case IRNodeType::Mod:
        return apply<Mod>(e, [](D a, D b) { return b == 0 ? 0 : a % (is_negative(b) ? -b : b); });
      case IRNodeType::Min: return apply<Min>(e, [](D a, D b) { return min(a, b); });
      case IRNodeType::Max: return apply<Max>(e, [](D a, D b) { return max(a, b); });
      case IRNodeType::EQ: return 1 - nonzero(apply<EQ>(e, std::minus()));
      case IRNodeType::NE: return nonzero(apply<NE>(e, std::minus()));
      case IRNodeType::LT: return below_zero(apply<LT>(e, std::minus()));
      case IRNodeType::LE: return below_zero(apply<LE>(e, std::minus()) - 1);
      case IRNodeType::GT: return below_zero(-apply<GT>(e, std::minus()));
      case IRNodeType::GE: return 1 - below_zero(apply<GE>(e, std::minus()));
      case IRNodeType::And: return apply<And>(e, std::multiplies());
      case IRNodeType::Or: return apply<Or>(e, [](D a, D b) { return max(a, b); });
      case IRNodeType::Not: return 1 - value(e.as<Not>()->a);
      case IRNodeType::Select: return choose(*e.as<Select>());
      case IRNodeType::Variable: return symbol(e.as<Variable>()->name);
      case IRNodeType::Call: return call(e);
      default: throw Unknown();
    }
  }

  static Dim quotient(const Dim& a, const Dim& b) { return is_negative(b) ? -(a / -b) : a / b; }

  static Dim exact_quotient(const Dim& a, const Dim& b) {
    return b.is_constant() && b != 0 && quotient(a, b) * b == a ? quotient(a, b) : throw Unknown();
  }

  /// A float out of an integer's range has no defined result.
  Dim convert(const Cast& cast) {
    const bool fits = !cast.value.type().is_float() || cast.type.bits() >= 32;
    return fits ? (*this)(cast.value) : throw Unknown();
  }

  Dim choose(const Select& select) {
    auto& value = *this;
    // This is how a Dim spells the broadcast of two extents.
    const EQ* test = select.condition.as<EQ>();
    if (test != nullptr && is_const_one(test->b) && graph_equal(test->a, select.false_value) &&
        is_extent(test->a)) {
      return broadcast(value(test->a), value(select.true_value));
    }
    const Dim condition = value(select.condition);
    if (condition.is_constant()) {
      return value(condition == 1 ? select.true_value : select.false_value);
    }
    return condition * value(select.true_value) + (1 - condition) * value(select.false_value);
  }

  [[nodiscard]] Dim symbol(const std::string& argument) const {
    for (size_t i = 0; i < trace_.symbols.size(); ++i) {
      if (symbol_argument(i) == argument) return trace_.symbols[i];
    }
    throw Unknown();
  }

  int64_t position(const Expr& e, const Dim& extent) {
    const Dim at = (*this)(e);
    if (!at.is_constant() || is_negative(at) || !is_negative(at - extent)) throw Unknown();
    return at.value();
  }

  Dim call(const Expr& e) {
    const Call* call = e.as<Call>();
    if (call->is_intrinsic(Call::mux)) {
      return (*this)(call->args[1 + position(call->args[0], call->args.size() - 1)]);
    }
    if (call->name.starts_with("floor_f") || call->name.starts_with("ceil_f")) {
      return (*this)(call->args[0]);
    }
    if (call->is_intrinsic(Call::abs)) {
      const Dim x = (*this)(call->args[0]);
      return max(x, -x);
    }
    const std::optional<ir::Read> read = ir::as_read(e);
    if (!read) throw Unknown();
    return read->from_buffer ? load(*read) : reduce(*read);
  }

  Dim load(const ir::Read& read) {
    const auto operand = std::ranges::find(trace_.buffers, read.source, &Halide::Parameter::name) -
                         trace_.buffers.begin();
    const Shape& shape = node_.operands[operand].shape();
    int64_t flat = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      flat = flat * shape[axis].value() + position(read.index[axis], shape[axis]);
    }
    return operands_[operand][flat];
  }

  Dim reduce(const ir::Read& read) {
    const Stage* stage = trace_.find_stage(read.source);
    if (stage == nullptr || !stage->reduction) throw Unknown();
    const Reduction& reduction = *stage->reduction;
    const Dim count = product(reduction.extents());
    if (!count.is_constant() || count.value() > max_elements) throw Unknown();
    Expr total = identity_of(reduction.combiner, stage->type.dtype);
    for (int64_t i = 0; i < count.value(); ++i) {
      const Expr term = reduction.term(read.index, index_of(reduction.extents(), i));
      total = i == 0 ? term : combine(reduction.combiner, total, term);
    }
    return (*this)(ir::expand(total));
  }

  const Trace& trace_;
  const Node& node_;
  const std::vector<Elements>& operands_;
  std::map<Expr, Dim, Halide::ExprCompare> memo_;
};

std::vector<Elements> evaluate_as_dim(const Node& node, const std::vector<Elements>& operands);

std::vector<Elements> evaluate_composite(const Node& node, const std::vector<Elements>& operands) {
  Graph lowered(Graph::Level::mid);
  std::map<Value, Elements> known;
  for (size_t i = 0; i < operands.size(); ++i) {
    known[lowered.input(std::to_string(i), node.operands[i].type())] = operands[i];
  }
  const auto lookup = [&](const std::vector<Value>& values) {
    std::vector<Elements> found;
    found.reserve(values.size());
    for (const Value& value : values) {
      found.push_back(known.contains(value) ? known[value] : throw Unknown());
    }
    return found;
  };
  const std::vector<Value> results = lowered.apply(*node.op, lowered.inputs(), node.attrs);
  for (const Node& part : lowered.nodes()) {
    if (part.constant && part.constant->size() == 1) {
      if (const auto x = as_exact_integer(part.constant->number(0))) known[{part, 0}] = {*x};
    }
    if (part.op == nullptr) continue;
    const std::vector<Elements> values = evaluate_as_dim(part, lookup(part.operands));
    for (const Value& result : part.results()) known[result] = values[result.index()];
  }
  return lookup(results);
}

std::vector<Elements> evaluate_as_dim(const Node& node, const std::vector<Elements>& operands) {
  std::vector<TensorType> types = node.types;
  std::ranges::transform(node.operands, std::back_inserter(types), &Value::type);
  for (const TensorType& type : types) {
    if (kind_of(type.dtype) == DTypeKind::unsigned_integer) throw Unknown();
  }
  if (node.control) throw Unknown();
  if (!node.op->algorithm) return evaluate_composite(node, operands);
  Trace trace;
  std::vector<Tensor> tensors;
  tensors.reserve(node.operands.size());
  for (const Value& operand : node.operands) tensors.push_back(trace.argument(operand.type()));
  const std::vector<Tensor> results = trace.run(node, tensors);

  Interpreter interpreter(trace, node, operands);
  for (const Check& check : trace.checks) {
    const Elements valid = interpreter.all(check.valid);
    if (std::ranges::count(valid, 1) != std::ssize(valid)) throw Unknown();
  }
  std::vector<Elements> values;
  values.reserve(results.size());
  for (const Tensor& result : results) values.push_back(interpreter.all(result));
  return values;
}

}  // namespace

std::optional<int64_t> as_exact_integer(double value) {
  const bool exact = std::abs(value) <= 0x1p24 && value == std::floor(value);
  return exact ? std::optional(static_cast<int64_t>(value)) : std::nullopt;
}

std::optional<std::vector<Elements>> evaluate_symbolically(
    const Node& node, const std::vector<Elements>& operands) try {
  return evaluate_as_dim(node, operands);
} catch (const Unknown&) {
  return std::nullopt;
} catch (const Error&) {
  return std::nullopt;  // an overflow, which a kernel would wrap round
}

}  // namespace fusewright
