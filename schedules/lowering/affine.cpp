#include <fusewright/schedules/lowering/affine.h>

#include <algorithm>
#include <numeric>

#include <fusewright/dsl/math.h>

namespace fusewright::gpu {
namespace {

using namespace Halide::Internal;
using fusewright::Dim;

Affine fixed(const Dim& value) { return {{}, value, value.is_nonnegative()}; }

/// The least value of a size, if the symbols for which `is_positive` holds are at least 1.
std::optional<int64_t> lower_bound(const Dim& size,
                                   const std::function<bool(const std::string&)>& is_positive) {
  struct Bound {
    std::optional<int64_t> least;
    bool is_exact = false;
  };
  const auto combine = [](Dim::Operation operation, const Bound& a, const Bound& b) -> Bound {
    if (operation == Dim::Operation::max) return {std::max(a.least, b.least)};
    if (!a.least || !b.least) return {};
    if (operation == Dim::Operation::add) return {*a.least + *b.least};
    if (std::min(*a.least, *b.least) < 0) return {};
    if (operation == Dim::Operation::multiply) return {*a.least * *b.least};
    if (operation != Dim::Operation::floor_divide) return {std::min(a.least, b.least)};
    return {b.is_exact && *b.least > 0 ? *a.least / *b.least : 0};
  };
  return size
      .fold<Bound>([](int64_t value) { return Bound{value, true}; },
                   [&](const std::string& name) { return Bound{is_positive(name) ? 1 : 0}; },
                   combine)
      .least;
}

}  // namespace

bool Divisibility::holds(const std::vector<Wish>& wishes) {
  std::vector<Wish> more;
  for (const Wish& wish : wishes) {
    const Dim remainder = wish.first % wish.second;
    const auto implies = [&](const Wish& known) {
      return known.first == wish.first && known.second % wish.second == 0;
    };
    if (remainder == 0 || std::ranges::any_of(granted_, implies)) continue;
    if (remainder.is_constant() || !is_open_) return false;
    more.push_back(wish);
  }
  granted_ = joined(granted_, more);
  return true;
}

bool Divisibility::settle(Trace& trace) {
  is_open_ = false;
  Dim remainders;
  for (const auto& [value, multiple] : granted_) remainders = remainders + value % multiple;
  if (trace.when(-remainders)) return true;
  granted_.clear();
  return false;
}

Affine operator+(Affine a, const Affine& b) {
  for (const auto& [atom, coefficient] : b.terms) {
    a.terms[atom] = a.terms[atom] + coefficient;
    if (a.terms[atom] == 0) a.terms.erase(atom);
  }
  return {std::move(a.terms), a.constant + b.constant, a.is_nonnegative && b.is_nonnegative};
}

Affine operator*(Affine a, const Dim& factor) {
  if (factor == 0) return fixed(0);
  for (auto& [atom, coefficient] : a.terms) coefficient = coefficient * factor;
  return {std::move(a.terms), a.constant * factor, a.is_nonnegative && factor.is_nonnegative()};
}

Expr IndexAlgebra::lane() { return Variable::make(Halide::Int(32), "lane"); }

IndexAlgebra::IndexAlgebra(Trace& trace, Divisibility& divisibility, Shape extents, int lanes)
    : trace_(trace),
      divisibility_(divisibility),
      extents_(std::move(extents)),
      lanes_(lanes),
      atoms_{{lane(), true}},
      coordinates_{{"lane", lane_atom}} {
  for (Dim& extent : extents_) extent = trace.resolved(extent);
}

Expr IndexAlgebra::coordinate(const Expr& value, int multiple) {
  const std::string name = fmt::format("coordinate{}", coordinates_.size());
  coordinates_[name] = atom({value, true, multiple}).terms.begin()->first;
  return Variable::make(Halide::Int(32), name);
}

std::optional<int> IndexAlgebra::atom_of(const Expr& variable) const {
  const auto* name = variable.as<Variable>();
  const auto found = name == nullptr ? coordinates_.end() : coordinates_.find(name->name);
  return found == coordinates_.end() ? std::nullopt : std::optional(found->second);
}

void IndexAlgebra::assume(const Expr& condition, const LowerOpaque& lower) {
  const auto at_most = [&](const Expr& a, const Expr& b, int gap) {
    if (a.type() != Halide::Int(32)) return;
    facts_.push_back(normalize(b, lower) - normalize(a, lower) - fixed(gap));
  };
  if (const auto* both = condition.as<And>()) {
    assume(both->a, lower);
    assume(both->b, lower);
  }
  if (const auto* test = condition.as<LT>()) at_most(test->a, test->b, 1);
  if (const auto* test = condition.as<LE>()) at_most(test->a, test->b, 0);
  if (const auto* test = condition.as<GT>()) at_most(test->b, test->a, 1);
  if (const auto* test = condition.as<GE>()) at_most(test->b, test->a, 0);
  known_.clear();
}

Affine IndexAlgebra::atom(const Atom& wanted) {
  auto found = std::ranges::find_if(
      atoms_, [&](const Atom& each) { return graph_equal(each.value, wanted.value); });
  if (found == atoms_.end()) found = atoms_.insert(found, wanted);
  return {{{static_cast<int>(found - atoms_.begin()), 1}}, 0, found->is_nonnegative};
}

Affine IndexAlgebra::normalize(const Expr& index, const LowerOpaque& lower) {
  const auto found = known_.find(index);
  return found != known_.end() ? found->second : known_[index] = compute(index, lower);
}

Affine IndexAlgebra::compute(const Expr& index, const LowerOpaque& lower) {
  const auto of = [&](const Expr& part) { return normalize(part, lower); };
  const auto opaque = [&]<typename Node>(const Node* /*node*/, const Affine& a, const Affine& b) {
    return atom({Node::make(expression(a, DType::i32), expression(b, DType::i32))});
  };
  if (const std::optional<int64_t> value = as_const_int(index)) return fixed(*value);
  if (const std::optional<int> known = atom_of(index)) {
    return *known == lane_atom && lanes_ == 1 ? fixed(0) : Affine{{{*known, 1}}, 0, true};
  }
  if (const auto* variable = index.as<Variable>()) {
    for (size_t i = 0; i < trace_.symbols.size(); ++i) {
      if (variable->name == symbol_argument(i)) return fixed(trace_.symbols[i]);
    }
  }
  if (const auto* sum = index.as<Add>()) return of(sum->a) + of(sum->b);
  if (const auto* rest = index.as<Sub>()) return of(rest->a) - of(rest->b);
  if (const auto* least = index.as<Min>()) return extreme(of(least->a), of(least->b), true);
  if (const auto* most = index.as<Max>()) return extreme(of(most->a), of(most->b), false);
  if (const auto* scaled = index.as<Mul>()) {
    const Affine a = of(scaled->a);
    const Affine b = of(scaled->b);
    return b.terms.empty()   ? a * b.constant
           : a.terms.empty() ? b * a.constant
                             : opaque(scaled, a, b);
  }
  const auto* quotient = index.as<Div>();
  const auto* remainder = index.as<Mod>();
  if (quotient != nullptr || remainder != nullptr) {
    const Affine a = of(quotient ? quotient->a : remainder->a);
    const Affine b = of(quotient ? quotient->b : remainder->b);
    if (!b.terms.empty() || !is_positive(b.constant)) {
      return quotient ? opaque(quotient, a, b) : opaque(remainder, a, b);
    }
    if (quotient != nullptr) return divide(a, b.constant);
    Affine rest = a - divide(a, b.constant) * b.constant;
    rest.is_nonnegative = true;
    return rest;
  }
  if (const auto* call = index.as<Call>();
      call && call->is_intrinsic({Call::promise_clamped, Call::unsafe_promise_clamped})) {
    return of(call->args[0]);
  }
  // This is how the broadcast of two sizes is written.
  if (const auto* choice = index.as<Select>()) {
    const auto* is_one = choice->condition.as<EQ>();
    if (is_one && is_const_one(is_one->b) && graph_equal(is_one->a, choice->false_value)) {
      const Affine a = of(choice->true_value);
      const Affine b = of(choice->false_value);
      if (a.terms.empty() && b.terms.empty() && a.constant != 0) {
        const Dim both = broadcast(a.constant, b.constant);
        if (both != a.constant && both != b.constant) return fixed(both);
      }
    }
  }
  return atom({lower(index)});
}

Affine IndexAlgebra::divide(Affine numerator, const Dim& divisor) {
  const bool is_nonnegative = is_known_nonnegative(numerator);
  if (divisor == 1) return numerator;
  // For a whole q, (q d + r) / d is q + r / d.
  Affine quotient = fixed(0);
  for (const auto& [which, coefficient] : std::map(numerator.terms)) {
    if (coefficient % divisor != 0) continue;
    quotient.terms[which] = coefficient / divisor;
    numerator.terms.erase(which);
    numerator.is_nonnegative = false;
  }
  // All lanes have the same quotient if no multiple of the divisor can lie among them.
  if (const auto step = numerator.terms.find(lane_atom);
      step != numerator.terms.end() && step->second.is_constant() && step->second.value() > 0 &&
      step->second.value() < 64) {
    const int span = static_cast<int>(step->second.value()) * lanes_;
    Affine first = numerator;
    first.terms.erase(lane_atom);
    if (divisibility_.holds(joined(wishes_for(first, span), {{divisor, span}})))
      numerator = std::move(first);
  }

  if (numerator.terms.empty()) {
    quotient = quotient + fixed(numerator.constant / divisor);
  } else if (const Expr value = expression(numerator, DType::i32);
             is_known_nonnegative(numerator)) {
    const Expr whole = cast(DType::u32, value) / cast(DType::u32, Expr(divisor));
    quotient = quotient + atom({cast(DType::i32, whole), true});
  } else {
    quotient = quotient + atom({value / Expr(divisor)});
  }
  quotient.is_nonnegative = is_nonnegative;
  return quotient;
}

Affine IndexAlgebra::extreme(const Affine& a, const Affine& b, bool is_min) {
  if (is_known_nonnegative(b - a)) return is_min ? a : b;
  if (is_known_nonnegative(a - b)) return is_min ? b : a;
  if (a.terms.empty() && b.terms.empty()) {
    return fixed(is_min ? min(a.constant, b.constant) : max(a.constant, b.constant));
  }
  const Expr x = expression(a, DType::i32);
  const Expr y = expression(b, DType::i32);
  const int nonnegative = (is_known_nonnegative(a) ? 1 : 0) + (is_known_nonnegative(b) ? 1 : 0);
  return atom({is_min ? Min::make(x, y) : Max::make(x, y), nonnegative > (is_min ? 1 : 0)});
}

bool IndexAlgebra::is_positive(const Dim& size) const {
  const auto is_factor = [&](const std::string& symbol) {
    return std::ranges::any_of(
        extents_, [&](const Dim& extent) { return extent.substitute({{symbol, 0}}) == 0; });
  };
  return lower_bound(size, is_factor) > 0 || std::ranges::any_of(extents_, [&](const Dim& extent) {
           return (size - extent).is_nonnegative();
         });
}

bool IndexAlgebra::is_known_nonnegative(const Affine& form) const {
  const auto is_plainly = [&](const Affine& each) {
    return is_positive(each.constant + 1) && std::ranges::all_of(each.terms, [&](const auto& term) {
             return atoms_[term.first].is_nonnegative && term.second.is_nonnegative();
           });
  };
  return form.is_nonnegative || is_plainly(form) ||
         std::ranges::any_of(facts_, [&](const Affine& fact) { return is_plainly(form - fact); });
}

std::vector<Divisibility::Wish> IndexAlgebra::wishes_for(const Affine& form, int multiple) const {
  std::vector<Divisibility::Wish> wishes{{form.constant, multiple}};
  for (const auto& [which, coefficient] : form.terms) {
    wishes.emplace_back(coefficient, multiple / std::gcd(multiple, atoms_[which].multiple));
  }
  return wishes;
}

bool IndexAlgebra::is_vector(const Affine& offset) {
  const Affine first = offset - Affine{{{lane_atom, 1}}};
  return lanes_ > 1 && !mentions(first, "lane") && divisibility_.holds(wishes_for(first, lanes_));
}

bool IndexAlgebra::mentions(const Affine& form, const std::string& variable) const {
  return std::ranges::any_of(form.terms, [&](const auto& term) {
    return expr_uses_var(atoms_[term.first].value, variable);
  });
}

Expr IndexAlgebra::expression(const Affine& form, DType dtype, const std::string& varying) const {
  // In 32 bits a term may overflow although the sum does not, so they wrap round.
  const bool wraps = dtype == DType::i32 && !std::ranges::all_of(form.terms, [](const auto& term) {
                       return term.second.is_nonnegative();
                     });
  const auto converted = [&](const Expr& x) { return cast(wraps ? DType::u32 : dtype, x); };
  const auto size_of = [&](const Dim& x) { return converted(cast(dtype, dim_as(DType::i64, x))); };
  std::array<Expr, 3> sums;  // of what is fixed, of what varies, and of what depends on the lane
  const auto add = [](Expr& sum, const Expr& term) { sum = sum.defined() ? sum + term : term; };
  for (const auto& [which, coefficient] : form.terms) {
    const Expr& value = atoms_[which].value;
    add(sums[expr_uses_var(value, "lane")    ? 2
             : expr_uses_var(value, varying) ? 1
                                             : 0],
        coefficient == 1 ? converted(value) : converted(value) * size_of(coefficient));
  }
  if (form.constant != 0 || form.terms.empty()) add(sums[0], size_of(form.constant));
  Expr total;
  for (const Expr& sum : sums) {
    if (sum.defined()) add(total, sum);
  }
  return cast(dtype, total);
}

}  // namespace fusewright::gpu
