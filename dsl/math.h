// Scalar functions for algorithms. They vectorize, and are right for NaN, infinities and
// subnormals, which Halide's own are not.
#pragma once

#include <Halide.h>

#include <fusewright/dsl/tensor.h>

namespace fusewright {

/// Converts as NumPy's `astype` does on x86. To bool, anything but zero is true.
Expr cast(DType dtype, const Expr& x);
Expr literal(DType dtype, double value);

/// f16 and bf16 become f32. Other types stay.
Expr widen(const Expr& x);

/// These propagate NaN.
Expr maximum(const Expr& a, const Expr& b);
Expr minimum(const Expr& a, const Expr& b);

/// A number in the type of `like`.
Expr number(const Expr& like, double value);

/// Integers wrap round, where Halide takes signed overflow to be impossible.
Expr combine(Combiner combiner, const Expr& a, const Expr& b);
/// The result of combining nothing.
Expr identity_of(Combiner combiner, DType dtype);

/// `a * b + c`, in one rounding where the CPU has FMA.
Expr mul_add(const Expr& a, const Expr& b, const Expr& c);

/// The same in one instruction, for a chain of them. LLVM is told that the result is finite, so the
/// end of the chain must pass through `may_be_nan` before anything tests it.
Expr chained_mul_add(const Expr& a, const Expr& b, const Expr& c);
inline constexpr const char* mul_add_marker = "fusewright_mul_add";

/// `x`, by way of one integer instruction that makes LLVM forget what it assumed of it.
Expr may_be_nan(const Expr& x);

/// Functions of f32 or f64. In f32 their error is at most 3 units in the last place; in f64 they
/// call the C library.
namespace math {

Expr exp(const Expr& x);
/// The same in fewer instructions, for x that is at most 0, or NaN.
Expr exp_of_nonpositive(const Expr& x);
Expr log(const Expr& x);
Expr tanh(const Expr& x);
Expr erf(const Expr& x);
Expr sigmoid(const Expr& x);
/// x times the normal distribution up to x. Below -0.1 its error is only absolute: at most 1e-7.
Expr gelu(const Expr& x);
/// e^x - 1 and ln(1 + x), which keep their accuracy near 0.
Expr expm1(const Expr& x);
Expr log1p(const Expr& x);
/// The sine of an f32 whose magnitude is below `vector_sin_limit`, or with `cosine` its cosine. It
/// vectorizes, and so a CPU uses it wherever an algorithm asks for the C library's.
Expr vector_sin(const Expr& x, bool cosine);
inline constexpr float vector_sin_limit = 0x1p28F;
/// The same for the arctangent of any f32.
Expr vector_atan(const Expr& x);
/// The C library's function of that name, in the type of the arguments. It is called once a lane.
Expr library(const std::string& name, const std::vector<Expr>& arguments);

}  // namespace math
}  // namespace fusewright
