// What the ops that work element by element have in common.
#pragma once

#include <optional>
#include <vector>

#include <fusewright/dsl/op.h>

namespace fusewright {

/// The element types that an op takes.
enum class Takes : uint8_t { anything, numbers, floats, integers, booleans };

/// Refuses operands whose element types differ, or are not among `takes`.
void require_dtypes(const std::vector<Tensor>& operands, Takes takes);

/// How a sum of products takes its operands: numbers of one type, or else with `of_bytes` any two
/// of u8 and i8, which give i32.
struct Multiplicands {
  bool of_bytes = false;

  void check(const Tensor& a, const Tensor& b) const;
  /// An operand, in the type of the sum.
  [[nodiscard]] Expr operator()(const Expr& x) const {
    return of_bytes ? cast(DType::i32, x) : widen(x);
  }
  [[nodiscard]] DType result(const Tensor& a) const { return of_bytes ? DType::i32 : a.dtype(); }
};

/// A stage that applies `function` to the elements of `operands`, broadcast against each other.
Tensor map_elements(const std::vector<Tensor>& operands,
                    const std::function<Expr(const std::vector<Expr>&)>& function);

/// The lowering of such an op: itself, on operands that are broadcast explicitly. Nothing if they
/// have one shape already.
std::optional<Value> with_explicit_broadcasts(std::string_view op, std::vector<Value> operands);

/// A constant of rank 0 that no value of the type of `x` is less than.
Value lowest_like(Value x);

}  // namespace fusewright
