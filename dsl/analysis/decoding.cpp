#include <fusewright/dsl/analysis/decoding.h>

#include <algorithm>
#include <bit>
#include <ranges>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/trace.h>
#include <fusewright/dsl/math.h>

namespace fusewright {
namespace {

using namespace Halide::Internal;
using Part = Decoding::Part;

Range whole_range(const Halide::Type& type) {
  const int64_t count = int64_t{1} << type.bits();
  return type.is_int() ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

bool lies_in(const Range& range, const Range& outer) {
  return range.low >= outer.low && range.high <= outer.high;
}

/// Algorithms wrap round by computing in an unsigned type. So a value is followed modulo 2^bits,
/// and only an operation that needs the number itself asks whether it lies in its type.
class Ranges {
 public:
  Range exact(const Expr& value) {
    const Range range = modular(value);
    return lies_in(range, whole_range(value.type())) ? range : whole_range(value.type());
  }

  static bool is_followed(const Expr& value) {
    return !value.type().is_float() && value.type().bits() <= 32;
  }

 private:
  Range modular(const Expr& value) {
    if (const auto known = memo_.find(value.get()); known != memo_.end()) return known->second;
    const Range range = derive(value).value_or(whole_range(value.type()));
    return memo_[value.get()] =
               range.high - range.low > UINT32_MAX ? whole_range(value.type()) : range;
  }

  std::optional<Range> derive(const Expr& value) {
    if (const auto number = as_const_int(value)) return Range{*number, *number};
    if (const auto number = as_const_uint(value))
      return Range{static_cast<int64_t>(*number), static_cast<int64_t>(*number)};
    if (const auto* cast = value.as<Cast>(); cast != nullptr && is_followed(cast->value)) {
      return cast->type.bits() <= cast->value.type().bits() ? modular(cast->value)
                                                            : exact(cast->value);
    }
    if (const auto* sum = value.as<Add>()) {
      const auto [a, b] = std::pair(modular(sum->a), modular(sum->b));
      return Range{a.low + b.low, a.high + b.high};
    }
    if (const auto* difference = value.as<Sub>()) {
      const auto [a, b] = std::pair(modular(difference->a), modular(difference->b));
      return Range{a.low - b.high, a.high - b.low};
    }
    if (const auto* choice = value.as<Select>()) {
      const auto [a, b] = std::pair(exact(choice->true_value), exact(choice->false_value));
      return Range{std::min(a.low, b.low), std::max(a.high, b.high)};
    }
    if (const auto* rest = value.as<Mod>(); rest != nullptr && exact(rest->b).low > 0)
      return Range{0, exact(rest->b).high - 1};
    if (const auto* quotient = value.as<Div>(); quotient != nullptr && exact(quotient->b).low > 0)
      return divided(exact(quotient->a), exact(quotient->b).low);
    const auto* call = value.as<Call>();
    return call != nullptr && call->args.size() == 2 && call->is_intrinsic() ? bitwise(call)
                                                                             : std::nullopt;
  }

  std::optional<Range> bitwise(const Call* call) {
    if (!std::ranges::all_of(call->args, is_followed)) return std::nullopt;
    const auto [a, b] = std::pair(exact(call->args[0]), exact(call->args[1]));
    if (call->is_intrinsic(Call::shift_right) && b.low >= 0 && b.low < 32)
      return divided(a, int64_t{1} << b.low);
    if (call->is_intrinsic(Call::bitwise_and) && std::max(a.low, b.low) >= 0)
      return Range{0, std::min(a.low >= 0 ? a.high : b.high, b.low >= 0 ? b.high : a.high)};
    if (call->is_intrinsic({Call::bitwise_or, Call::bitwise_xor}) && std::min(a.low, b.low) >= 0)
      return Range{0, (int64_t{1} << std::bit_width<uint64_t>(std::max(a.high, b.high))) - 1};
    return std::nullopt;
  }

  /// By `least` or more, rounding down.
  static Range divided(const Range& range, int64_t least) {
    return {std::min<int64_t>(div_imp(range.low, least), 0),
            std::max<int64_t>(div_imp(range.high, least), 0)};
  }

  std::map<const IRNode*, Range> memo_;
};

Expr placeholder_for(size_t part, const Halide::Type& type) {
  return Variable::make(type, fmt::format("part{}", part));
}

Expr placeholder_for(size_t position, const Part& part) {
  return placeholder_for(position, part.low ? Halide::Int(32) : part.value.type());
}

/// A schedule's promises of bounds would make equal operands look different.
class WithoutPromises : public IRGraphMutator {
  using IRGraphMutator::visit;

  Expr visit(const Call* call) override {
    return call->is_intrinsic(Call::promise_clamped) ? mutate(call->args[0])
                                                     : IRGraphMutator::visit(call);
  }
};

/// Takes the largest subexpressions that need no more bits than what they read.
class OperandSplitter : public IRGraphMutator {
 public:
  OperandSplitter(Expr whole, const Shape& shape) : whole_(std::move(whole)), shape_(shape) {}

  using IRGraphMutator::mutate;

  Expr mutate(const Expr& node) override {
    if (const auto done = replaced_.find(node); done != replaced_.end()) return done->second;
    const std::vector<ir::Read> reads = column_reads(node);
    if (reads.empty()) return node;
    const Part part = describe(node);
    if (!is_worth_storing(part, reads) || !stands_for(node, reads)) {
      return IRGraphMutator::mutate(node);
    }
    parts.push_back(part);
    return replaced_[node] = Halide::cast(node.type(), placeholder_for(parts.size() - 1, part));
  }

  std::vector<Part> parts;

 private:
  using IRGraphMutator::visit;

  /// Levels go straight from 32 bits to the type that they are used in.
  Expr visit(const Cast* cast) override {
    const Expr value = mutate(cast->value);
    const auto* inner = value.as<Cast>();
    const bool is_level = inner != nullptr && replaced_.contains(cast->value);
    return Halide::cast(cast->type, is_level ? inner->value : value);
  }

  [[nodiscard]] int rank() const { return static_cast<int>(shape_.size()); }
  [[nodiscard]] Dim depth() const { return product(without(shape_, {0, rank() - 1})); }

  /// What is the same for all columns is small, and is read where it lies.
  [[nodiscard]] std::vector<ir::Read> column_reads(const Expr& value) const {
    std::vector<ir::Read> reads = ir::reads_in(value);
    std::erase_if(reads, [&](const ir::Read& read) {
      return std::ranges::none_of(read.index, [&](const Expr& coordinate) {
        return std::ranges::count(axes_in(coordinate, rank()), rank() - 1) > 0;
      });
    });
    return reads;
  }

  /// The longest run that can be proved, among the divisors in the value's indices.
  [[nodiscard]] Dim run_of(const Expr& value) const {
    const int last = rank() - 2;
    const Axes axes = axes_in(value, rank());
    if (std::ranges::none_of(axes, [&](int axis) { return axis > 0 && axis <= last; }))
      return depth();
    if (std::ranges::count(axes, last) == 0) return shape_[last];

    struct Divisors : IRGraphVisitor {
      using IRGraphVisitor::visit;
      void visit(const Div* quotient) override {
        if (const auto divisor = as_const_int(quotient->b)) found.insert(*divisor);
        IRGraphVisitor::visit(quotient);
      }
      std::set<int64_t> found;
    } divisors;
    const Expr simple = simplify(common_subexpression_elimination(value));
    simple.accept(&divisors);
    for (const int64_t run : std::views::reverse(divisors.found)) {
      if (run < 2 || (last > 1 && shape_[last] % run != 0)) continue;
      Scope<Interval> bounds;
      bounds.push("within", {0, static_cast<int>(run) - 1});
      const Expr k = axis_var(last) * static_cast<int>(run) + ir::placeholder(DType::i32, "within");
      const Expr shifted = substitute(axis_var(last).name(), k, simple);
      if (!expr_uses_var(simplify(shifted, true, bounds), "within")) return min(run, depth());
    }
    return 1;
  }

  [[nodiscard]] Part describe(const Expr& value) const {
    Part part{value, run_of(value), std::nullopt, 8 * value.type().bytes()};
    if (const std::optional<Range> range = range_of(value);
        range && range->high - range->low < 256) {
      part.low = range->low;
      part.bits = range->high - range->low < 16 ? 4 : 8;
    }
    return part;
  }

  [[nodiscard]] bool is_worth_storing(const Part& part, const std::vector<ir::Read>& reads) const {
    if (part.run == depth() && depth() != 1) return true;
    const auto elements = static_cast<double>(product(shape_).value());
    double read_bits = 0;
    for (const ir::Read& read : reads) {
      const Tensor& source = Trace::current().arguments.at(read.source);
      const double own = 1.0 / static_cast<double>(run_of(ir::expand(source(read.index))).value());
      read_bits += 8 * size_of(source.dtype()) *
                   std::min(own, static_cast<double>(product(source.shape()).value()) / elements);
    }
    // A last run that is short, or padding in the source, must not decide it.
    constexpr double slack = 1.001;
    return part.bits / static_cast<double>(part.run.value()) <= read_bits * slack;
  }

  /// Whether nothing outside `node` needs what it reads, which would then be stored twice.
  [[nodiscard]] bool stands_for(const Expr& node, const std::vector<ir::Read>& reads) const {
    const Expr rest = graph_substitute(node, Variable::make(node.type(), "hidden"), whole_);
    return std::ranges::none_of(column_reads(rest), [&](const ir::Read& other) {
      return std::ranges::any_of(reads, [&](const ir::Read& read) {
        return read.source == other.source && ir::same_index(read.index, other.index);
      });
    });
  }

  Expr whole_;
  const Shape& shape_;
  std::map<Expr, Expr, Halide::ExprCompare> replaced_;
};

/// scale * (level - zero) + offset, in f32. What is undefined is 1 for the scale, and else 0.
struct Linear {
  Expr scale, zero, offset;
};

/// `value` in that form, if it is linear in `level` and no integer in it can wrap round.
std::optional<Linear> as_linear(const Expr& value, const Expr& level) {
  const std::string name = ir::as_variable(level);
  if (ir::as_variable(value) == name) return Linear{};
  const auto varies = [&](const Expr& e) { return expr_uses_var(e, name); };
  const auto real = [](const Expr& e) {
    return Halide::cast<float>(e.type() == Halide::UInt(32) ? Halide::cast<int32_t>(e) : e);
  };
  if (!value.type().is_float() && value.type().bits() < 32) return std::nullopt;
  if (const auto* cast = value.as<Cast>()) {
    const bool keeps =
        cast->type.is_float() ? !cast->value.type().is_uint() : !cast->value.type().is_float();
    return keeps ? as_linear(cast->value, level) : std::nullopt;
  }

  const auto shifted = [&](const Expr& x, const Expr& by) -> std::optional<Linear> {
    std::optional<Linear> form = as_linear(x, level);
    if (!form || varies(by)) return std::nullopt;
    Expr& term = form->scale.defined() ? form->offset : form->zero;
    const Expr amount = form->scale.defined() ? by : -by;
    term = term.defined() ? term + amount : amount;
    return form;
  };
  const auto scaled = [&](const Expr& x, const Expr& by) -> std::optional<Linear> {
    std::optional<Linear> form = as_linear(x, level);
    if (!form || varies(by) || !x.type().is_float()) return std::nullopt;
    form->scale = form->scale.defined() ? form->scale * by : by;
    if (form->offset.defined()) form->offset *= by;
    return form;
  };
  if (const auto* e = value.as<Add>())
    return varies(e->a) ? shifted(e->a, real(e->b)) : shifted(e->b, real(e->a));
  if (const auto* e = value.as<Sub>(); e != nullptr && varies(e->a))
    return shifted(e->a, -real(e->b));
  if (const auto* e = value.as<Mul>())
    return varies(e->a) ? scaled(e->a, real(e->b)) : scaled(e->b, real(e->a));
  if (const auto* e = value.as<Div>(); e != nullptr && varies(e->a))
    return scaled(e->a, 1 / real(e->b));
  return std::nullopt;
}

}  // namespace

bool Range::fits(DType dtype) const { return lies_in(*this, whole_range(halide_type(dtype))); }

std::optional<Range> range_of(const Expr& value) {
  return Ranges::is_followed(value) ? std::optional(Ranges().exact(value)) : std::nullopt;
}

Decoding::Decoding(const Expr& value, Shape shape) : shape_(std::move(shape)) {
  const std::vector<ir::Read> reads = ir::reads_in(value);
  const auto is_narrower = [&](const ir::Read& read) {
    return size_of(Trace::current().arguments.at(read.source).dtype()) < value.type().bytes();
  };
  if (product(shape_) != 0 && std::ranges::all_of(reads, &ir::Read::from_buffer) &&
      std::ranges::any_of(reads, is_narrower)) {
    // This makes equal subexpressions one node.
    const Expr whole =
        substitute_in_all_lets(common_subexpression_elimination(WithoutPromises().mutate(value)));
    OperandSplitter splitter(whole, shape_);
    formula_ = splitter.mutate(whole);
    parts_ = std::move(splitter.parts);
    is_narrow_ = std::ranges::any_of(
        parts_, [&](const Part& part) { return part.bits < value.type().bits(); });
  }
  if (is_narrow_) return;
  parts_ = {{value, 1, std::nullopt, value.type().bits()}};
  formula_ = placeholder_for(0, value.type());
}

Index Decoding::index(const Expr& matrix, const Expr& k, const Expr& column) const {
  const Shape depth(shape_.begin() + 1, shape_.end() - 1);
  return joined(joined(Index{matrix}, unravel(k, depth)), {column});
}

Expr Decoding::encode(int part, const Expr& matrix, const Expr& k, const Expr& column) const {
  const Part& own = parts_.at(part);
  const Index at = index(matrix, k, column);
  const Expr value = ir::substitute(own.value, axis_vars(static_cast<int>(at.size())), at);
  return own.low ? cast(DType::u32, value) - Expr(static_cast<uint32_t>(*own.low)) : value;
}

Expr Decoding::decode(const Expr& matrix, const Expr& k, const Expr& column, const Load& load,
                      const Expr& formula) const {
  const Expr& chosen = formula.defined() ? formula : formula_;
  Index values = index(matrix, k, column);
  Index variables = axis_vars(static_cast<int>(values.size()));
  for (size_t i = 0; i < parts_.size(); ++i) {
    variables.push_back(placeholder_for(i, parts_[i]));
    const Expr stored = load(static_cast<int>(i));
    const std::optional<int64_t>& low = parts_[i].low;
    values.push_back(low ? cast(DType::i32, stored) + static_cast<int32_t>(*low) : stored);
  }
  return ir::substitute(chosen, variables, values);
}

std::optional<Decoding::Affine> Decoding::as_affine(int block) const {
  const int rank = static_cast<int>(shape_.size());
  const Dim depth = product(without(shape_, {0, rank - 1}));
  const auto changes = [&](const Part& part) { return part.run % block != 0 && part.run != depth; };
  const auto found = std::ranges::find_if(parts_, changes);
  const auto is_depth = [&](int axis) { return axis > 0 && axis < rank - 1; };
  if (std::ranges::count_if(parts_, changes) != 1 || !found->low || found->run != 1 ||
      std::ranges::any_of(axes_in(formula_, rank), is_depth)) {
    return std::nullopt;
  }
  const auto level = static_cast<int>(found - parts_.begin());
  const std::optional<Linear> form = as_linear(formula_, placeholder_for(level, *found));
  if (!form) return std::nullopt;

  Affine affine{level, form->scale.defined() ? form->scale : 1.0F, form->offset};
  const Expr middle = static_cast<float>(found->low.value() + (1 << (found->bits - 1)));
  const Expr shift = form->zero.defined() ? middle - form->zero : middle;
  if (!is_const_zero(simplify(shift))) {
    affine.offset =
        affine.offset.defined() ? affine.scale * shift + affine.offset : affine.scale * shift;
  }
  return affine;
}

}  // namespace fusewright
