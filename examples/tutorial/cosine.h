// Lesson 1: the cosine similarity of each pair of rows.
#pragma once

#include <fusewright/dsl/op.h>

namespace fusewright {

struct Cosine {
  double epsilon = 1e-12;
  void attributes(Attributes& a) { a.number("epsilon", epsilon); }

  [[nodiscard]] Tensor algorithm(const Tensor& a, const Tensor& b) const {
    require(a.dtype() == DType::f32 && b.dtype() == DType::f32 && a.rank() == 2,
            "takes matrices of f32");
    require_shape(b, a.shape(), "the operands must have one shape");
    const auto dot = [](const char* name, const Tensor& x, const Tensor& y) {
      return sum(name, x.shape(), {1}, [&](const Index& i) { return x(i) * y(i); });
    };
    const Tensor ab = dot("ab", a, b);
    const Tensor aa = dot("aa", a, a);
    const Tensor bb = dot("bb", b, b);
    return compute("y", ab.shape(), [&](const Index& i) {
      return ab(i) / Halide::sqrt(aa(i) * bb(i) + literal(DType::f32, epsilon));
    });
  }
};

}  // namespace fusewright
