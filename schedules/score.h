// Takes apart what lies between the two products of attention.
#pragma once

#include <Halide.h>

#include <cmath>
#include <optional>

#include <fusewright/dsl/tensor.h>

namespace fusewright {

/// Exporters mask a key by adding the lowest float. A term that is at most this makes a logit
/// faint: it counts only in a row that has no other kind.
inline constexpr double faint_limit = -0x1p120;

/// A logit is -inf where `masked` holds, and otherwise `score`.
struct Logit {
  Expr masked, score;
};

/// For an expanded logit, in which `product` is the variable for the first product. The score is
/// computed in f32: no rounding to 16 bits is left on the way from the product.
/// A term that is at most `limit` counts as a mask.
Logit split_logit(const Expr& logit, const Expr& product, double limit = -INFINITY);

/// The positive constant by which `score` multiplies `product`, if it does nothing else.
std::optional<double> constant_scale(const Expr& score, const Expr& product);

/// An expanded value, as `rest` times a `scale` that is the same everywhere. Both are f32.
struct Scaled {
  Expr rest, scale;
};
Scaled split_scale(const Expr& value);

/// What is done to the variable `weight` before the second product.
enum class WeightUse : uint8_t { converted, nan_to_zero, other };
WeightUse use_of_weight(const Expr& value, const Expr& weight);

}  // namespace fusewright
