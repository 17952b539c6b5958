#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <fusewright/dsl/error.h>
#include <fusewright/runtime/program.h>

namespace Halide {
struct Expr;
}

namespace fusewright {

/// An extent: an integer expression over named symbols, such as `batch`, `12 * seq` or
/// `(h + 1) / 2`. Symbols are never negative. A Dim is kept as a polynomial in canonical form, so
/// `==` proves equality for all values of the symbols; Dims that differ may still agree at some.
class Dim {
 public:
  using Operation = runtime::DimStep::Operation;
  struct Atom;
  using Bindings = std::map<std::string, Dim>;

  Dim() = default;
  template <std::integral T>
  Dim(T value) : constant_(static_cast<int64_t>(value)) {}
  Dim(const std::string& symbol);
  Dim(const char* symbol) : Dim(std::string(symbol)) {}

  [[nodiscard]] bool is_constant() const { return terms_.empty(); }
  /// The value of a constant; an Error that names the expression otherwise.
  [[nodiscard]] int64_t value() const;
  /// The name, if this is a lone symbol.
  [[nodiscard]] std::optional<std::string> symbol() const;
  [[nodiscard]] std::set<std::string> symbols() const;
  /// True if provably so. False means unknown.
  [[nodiscard]] bool is_nonnegative() const;
  /// Likewise.
  [[nodiscard]] bool is_negative() const;
  /// Symbols that `bindings` lacks stay as they are.
  [[nodiscard]] Dim substitute(const Bindings& bindings) const;

  /// Rebuilds the expression as a `T`, from `constant(int64_t)`, `symbol(name)` and
  /// `combine(Operation, T, T)`.
  template <typename T>
  T fold(const auto& constant, const auto& symbol, const auto& combine) const;

  /// Inside an algorithm or a schedule: the extent as a 32-bit Halide expression.
  operator Halide::Expr() const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  /// Rounds down. `(a * b) / b` is `a`, though `b` may be 0 at run time.
  friend Dim operator/(const Dim& a, const Dim& b);
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);
  /// The one that is not 1. It is the caller's job to require that they broadcast.
  friend Dim broadcast(const Dim& a, const Dim& b);
  friend bool operator==(const Dim& a, const Dim& b);
  friend std::string to_string(const Dim& dim);

 private:
  struct Factor {
    std::shared_ptr<const Atom> atom;
    std::strong_ordering operator<=>(const Factor& other) const;
    bool operator==(const Factor& other) const { return (*this <=> other) == 0; }
  };
  using Product = std::vector<Factor>;  // sorted

  Dim(Operation operation, std::vector<Dim> operands);
  [[nodiscard]] const Atom* lone_atom() const;
  [[nodiscard]] bool has_no_negative_part() const;
  [[nodiscard]] bool is_nonnegative_after_division() const;
  void add_term(const Product& product, int64_t coefficient);

  std::map<Product, int64_t> terms_;  // no coefficient is 0, and no product is empty
  int64_t constant_ = 0;
};

/// A factor that is no polynomial: a symbol, or an operation that cannot be multiplied out.
struct Dim::Atom {
  Operation operation;
  std::string name;
  std::vector<Dim> operands;
  std::string text;  ///< Its identity.
};

inline Dim operator-(const Dim& a) { return a * -1; }
inline Dim operator-(const Dim& a, const Dim& b) { return a + -b; }
inline Dim operator%(const Dim& a, const Dim& b) { return a - a / b * b; }
inline Dim ceil_div(const Dim& a, const Dim& b) { return (a + b - 1) / b; }
/// One step of `Dim::fold`, on dims.
Dim apply_operation(Dim::Operation operation, const Dim& a, const Dim& b);

/// Symbolic sizes cannot be ordered, so estimates take every symbol to be this.
inline constexpr int typical_extent = 128;
double typical_value(const Dim& dim, int each_symbol = typical_extent);

/// A condition on the symbols that is checked when a program starts.
struct Guard {
  Dim nonnegative;
  std::string message;
};

template <typename T>
T Dim::fold(const auto& constant, const auto& symbol, const auto& combine) const {
  const auto accumulate = [&](std::optional<T>& total, Operation operation, const T& next) {
    total = total ? T(combine(operation, *total, next)) : next;
  };
  std::optional<T> sum;
  for (const auto& [factors, coefficient] : terms_) {
    std::optional<T> product;
    for (const auto& [atom] : factors) {
      std::optional<T> value;
      if (atom->operation == Operation::symbol) value = symbol(atom->name);
      for (const Dim& operand : atom->operands) {
        accumulate(value, atom->operation, operand.fold<T>(constant, symbol, combine));
      }
      accumulate(product, Operation::multiply, value.value());
    }
    if (coefficient != 1) accumulate(product, Operation::multiply, constant(coefficient));
    accumulate(sum, Operation::add, product.value());
  }
  if (constant_ != 0 || !sum) accumulate(sum, Operation::add, constant(constant_));
  return sum.value();
}

}  // namespace fusewright

template <>
struct fmt::formatter<fusewright::Dim> : fusewright::ToStringFormatter {};
