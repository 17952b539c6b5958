#include <fusewright/dsl/dim.h>

#include <algorithm>
#include <cctype>
#include <iterator>
#include <ranges>

#include <fusewright/runtime/dims.h>

namespace fusewright {
namespace {

using Operation = Dim::Operation;

// A few lines of arithmetic on shapes can spell a formula that fills any memory.
constexpr size_t max_terms = size_t{1} << 16U;
constexpr size_t max_factors = 64;
constexpr size_t longest_atom = size_t{1} << 16U;

void require_short(bool is_short) { require(is_short, "the formula of a size is too long"); }

int64_t checked(Operation operation, int64_t a, int64_t b) {
  int64_t result = 0;
  require(runtime::combine_dims(operation, a, b, result), "a size overflows 64 bits");
  return result;
}

/// Names that could pass for expressions, as ONNX's "past + 1" does, are quoted.
std::string symbol_text(const std::string& name) {
  const auto plain = [](unsigned char c) { return (c < 128 && std::isalnum(c) != 0) || c == '_'; };
  const bool identifier = !name.empty() && std::ranges::all_of(name, plain) &&
                          std::isdigit(static_cast<unsigned char>(name[0])) == 0;
  return identifier ? name : fmt::format("{:?}", name);
}

std::string operation_text(Operation operation, const std::vector<Dim>& operands) {
  if (operation == Operation::floor_divide) {
    const auto enclosed = [](const Dim& dim) {
      return dim.is_constant() || dim.symbol() ? to_string(dim) : fmt::format("({})", dim);
    };
    return fmt::format("({} / {})", enclosed(operands[0]), enclosed(operands[1]));
  }
  const char* name = "broadcast";
  if (operation != Operation::broadcast) name = operation == Operation::min ? "min" : "max";
  return fmt::format("{}({})", name, fmt::join(operands, ", "));
}

}  // namespace

std::strong_ordering Dim::Factor::operator<=>(const Factor& other) const {
  return atom->text <=> other.atom->text;
}

Dim::Dim(const std::string& symbol) {
  Atom atom{Operation::symbol, symbol, {}, symbol_text(symbol)};
  add_term({{std::make_shared<Atom>(std::move(atom))}}, 1);
}

Dim::Dim(Operation operation, std::vector<Dim> operands) {
  if (operation != Operation::floor_divide) {
    // The others are associative, commutative and idempotent: their operands form a set.
    std::map<std::string, Dim> set;
    for (const Dim& operand : operands) {
      // max(a, b) + 1 is max(a + 1, b + 1), so a slice of a slice has no longer a formula.
      const Dim shift = operation == Operation::broadcast ? 0 : operand.constant_;
      const Dim rest = operand - shift;
      const Atom* inner = rest.lone_atom();
      const bool nested = inner != nullptr && inner->operation == operation;
      for (const Dim& member : nested ? inner->operands : std::vector{rest}) {
        set.emplace(to_string(member + shift), member + shift);
      }
    }
    operands.clear();
    // Two formulas may be equal, so a member yields only to one that is still there.
    const auto yields = [&](const Dim& a, const Dim& b) {
      return operation != Operation::broadcast &&
             (operation == Operation::min ? a - b : b - a).is_nonnegative();
    };
    for (const Dim& member : std::views::values(set)) {
      if (std::ranges::any_of(operands, [&](const Dim& kept) { return yields(member, kept); }))
        continue;
      std::erase_if(operands, [&](const Dim& kept) { return yields(kept, member); });
      operands.push_back(member);
    }
    if (operands.size() == 1) {
      *this = operands[0];
      return;
    }
  }
  std::string text = operation_text(operation, operands);
  require_short(text.size() <= longest_atom);
  add_term({{std::make_shared<Atom>(Atom{operation, {}, std::move(operands), std::move(text)})}},
           1);
}

void Dim::add_term(const Product& product, int64_t coefficient) {
  require_short(product.size() <= max_factors);
  int64_t& total = product.empty() ? constant_ : terms_[product];
  total = checked(Operation::add, total, coefficient);
  if (total == 0) terms_.erase(product);
}

const Dim::Atom* Dim::lone_atom() const {
  if (constant_ != 0 || terms_.size() != 1) return nullptr;
  const auto& [factors, coefficient] = *terms_.begin();
  return coefficient == 1 && factors.size() == 1 ? factors[0].atom.get() : nullptr;
}

int64_t Dim::value() const {
  require(is_constant(), "a fixed size is needed, but {} is symbolic", *this);
  return constant_;
}

std::optional<std::string> Dim::symbol() const {
  const Atom* atom = lone_atom();
  if (atom == nullptr || atom->operation != Operation::symbol) return std::nullopt;
  return atom->name;
}

std::set<std::string> Dim::symbols() const {
  std::set<std::string> names;
  fold<bool>([](int64_t) { return true; },
             [&](const std::string& name) { return names.insert(name).second; },
             [](Operation, bool, bool) { return true; });
  return names;
}

bool Dim::is_nonnegative() const {
  return has_no_negative_part() || is_nonnegative_after_division();
}

bool Dim::is_negative() const {
  const Atom* atom = lone_atom();
  return atom != nullptr && atom->operation == Operation::min
             ? std::ranges::any_of(atom->operands, &Dim::is_negative)
             : (-1 - *this).is_nonnegative();
}

/// With r = c (x / c), which lies in (x - c, x], c times this is linear in r.
bool Dim::is_nonnegative_after_division() const {
  constexpr size_t most_terms = 3;
  constexpr int64_t largest = 1 << 12;
  const auto is_modest = [](const Dim& dim) {
    return std::abs(dim.constant_ / largest) < largest &&
           std::ranges::all_of(
               dim.terms_, [](const auto& term) { return term.second / largest == 0; });
  };
  if (terms_.size() < 2 || terms_.size() > most_terms || !is_modest(*this)) return false;
  for (const auto& [product, coefficient] : terms_) {
    const Atom& atom = *product[0].atom;
    if (product.size() != 1 || atom.operation != Operation::floor_divide) continue;
    const auto& [x, c] = std::tie(atom.operands[0], atom.operands[1]);
    if (!c.is_constant() || c.constant_ <= 0 || !is_modest(x) || !is_modest(c)) continue;
    Dim rest = *this;
    rest.add_term(product, -coefficient);
    return (rest * c + coefficient * (coefficient > 0 ? x - c + 1 : x) + c - 1).is_nonnegative();
  }
  return false;
}

bool Dim::has_no_negative_part() const {
  return fold<bool>([](int64_t value) { return value >= 0; },
                    [](const std::string&) { return true; },
                    [](Operation operation, bool a, bool b) {
                      return operation == Operation::max ? a || b : a && b;
                    });
}

Dim Dim::substitute(const Bindings& bindings) const {
  if (bindings.empty() || is_constant()) return *this;
  const auto lookup = [&](const std::string& name) {
    const auto bound = bindings.find(name);
    return bound == bindings.end() ? Dim(name) : bound->second;
  };
  return fold<Dim>([](int64_t value) { return Dim(value); }, lookup, apply_operation);
}

Dim apply_operation(Operation operation, const Dim& a, const Dim& b) {
  switch (operation) {
    case Operation::add: return a + b;
    case Operation::multiply: return a * b;
    case Operation::floor_divide: return a / b;
    case Operation::min: return min(a, b);
    case Operation::max: return max(a, b);
    default: return broadcast(a, b);
  }
}

Dim operator+(const Dim& a, const Dim& b) {
  Dim sum = a;
  sum.add_term({}, b.constant_);
  for (const auto& [product, coefficient] : b.terms_) sum.add_term(product, coefficient);
  return sum;
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant())
    return checked(Operation::multiply, a.constant_, b.constant_);
  require_short(a.terms_.size() * b.terms_.size() <= max_terms);
  auto left = a.terms_;
  auto right = b.terms_;
  left[{}] = a.constant_;
  right[{}] = b.constant_;
  Dim result;
  for (const auto& [first, x] : left) {
    for (const auto& [second, y] : right) {
      Dim::Product product;
      std::ranges::merge(first, second, std::back_inserter(product));
      result.add_term(product, checked(Operation::multiply, x, y));
    }
  }
  return result;
}

Dim operator/(const Dim& a, const Dim& b) {
  if (b == 0) return 0;
  if (a.is_constant() && b.is_constant()) {
    return checked(Operation::floor_divide, a.constant_, b.constant_);
  }
  // One pass of long division by b's highest term. For whole q, (q b + r) / b is q + r / b.
  std::pair<Dim::Product, int64_t> lead{{}, b.constant_};
  for (const auto& term : b.terms_) {
    if (term.first.size() > lead.first.size()) lead = term;
  }
  Dim quotient;
  for (const auto& [product, coefficient] : a.terms_) {
    const int64_t times = checked(Operation::floor_divide, coefficient, lead.second);
    if (coefficient % lead.second != 0 || !std::ranges::includes(product, lead.first)) continue;
    Dim::Product rest;
    std::ranges::set_difference(product, lead.first, std::back_inserter(rest));
    quotient.add_term(rest, times);
  }
  const Dim remainder = a - quotient * b;
  if (remainder == 0) return quotient;
  if (!b.is_constant()) return {Operation::floor_divide, {a, b}};
  // Strided layers reach one extent by many routes. They meet in one form if the constant left
  // under the bar is the least, and (x / c + r) / b is written (x + c r) / (c b).
  const Dim whole = Dim(remainder.constant_) / b;
  const Dim rest = remainder - whole * b;
  if (rest.is_constant()) return quotient + whole;
  const Dim variable = rest - rest.constant_;
  if (const Dim::Atom* inner = variable.lone_atom();
      inner != nullptr && inner->operation == Operation::floor_divide && b.constant_ > 0) {
    const Dim& c = inner->operands[1];
    if (c.is_constant() && c.constant_ > 0) {
      return quotient + whole + (inner->operands[0] + c * rest.constant_) / (c * b);
    }
  }
  return quotient + whole + Dim(Operation::floor_divide, {rest, b});
}

// Exporters write "no bound" as the extreme of int64.
Dim min(const Dim& a, const Dim& b) {
  if (a == INT64_MAX || b == INT64_MAX) return a == INT64_MAX ? b : a;
  if ((a - b).is_nonnegative()) return b;
  return (b - a).is_nonnegative() ? a : Dim(Operation::min, {a, b});
}

Dim max(const Dim& a, const Dim& b) {
  if (a == INT64_MIN || b == INT64_MIN) return a == INT64_MIN ? b : a;
  if ((a - b).is_nonnegative()) return a;
  return (b - a).is_nonnegative() ? b : Dim(Operation::max, {a, b});
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == 1 || a == b) return b;
  if (b == 1 || a.is_constant()) return a;
  // Positions are often the first `min(limit, seq)` of a table. That is 1 whenever `seq` is.
  const auto follows = [](const Dim& x, const Dim& y) {
    const std::optional<std::string> symbol = y.symbol();
    const Dim::Atom* atom = x.lone_atom();
    if (symbol && x.substitute({{*symbol, 1}}) == 1) return true;
    if (atom == nullptr || std::ranges::count(atom->operands, y) == 0) return false;
    return std::ranges::all_of(atom->operands, [&](const Dim& z) {
      return z == y || (atom->operation == Operation::min && (z - 1).is_nonnegative()) ||
             (atom->operation == Operation::max && (1 - z).is_nonnegative());
    });
  };
  if (follows(a, b)) return b;
  if (follows(b, a)) return a;
  return b.is_constant() ? b : Dim(Operation::broadcast, {a, b});
}

double typical_value(const Dim& dim, int each_symbol) {
  return dim.fold<double>([](int64_t value) { return static_cast<double>(value); },
                          [&](const std::string&) { return static_cast<double>(each_symbol); },
                          [](Dim::Operation operation, double a, double b) {
                            switch (operation) {
                              case Dim::Operation::add: return a + b;
                              case Dim::Operation::multiply: return a * b;
                              case Dim::Operation::floor_divide: return b == 0 ? 0 : a / b;
                              case Dim::Operation::min: return std::min(a, b);
                              default: return std::max(a, b);
                            }
                          });
}

bool operator==(const Dim& a, const Dim& b) {
  return a.constant_ == b.constant_ && a.terms_ == b.terms_;
}

std::string to_string(const Dim& dim) {
  std::string text;
  const auto append = [&](const Dim::Product& product, int64_t coefficient) {
    std::string magnitude = std::to_string(coefficient);
    if (coefficient < 0) {
      magnitude.erase(0, 1);
      text += text.empty() ? "-" : " - ";
    } else if (!text.empty()) {
      text += " + ";
    }
    std::vector<std::string> factors;
    if (magnitude != "1" || product.empty()) factors.push_back(magnitude);
    for (const auto& [atom] : product) factors.push_back(atom->text);
    text += fmt::to_string(fmt::join(factors, " * "));
  };
  for (const auto& [product, coefficient] : dim.terms_) append(product, coefficient);
  if (dim.constant_ != 0 || text.empty()) append({}, dim.constant_);
  return text;
}

}  // namespace fusewright
