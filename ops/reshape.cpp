#include <algorithm>

#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

/// Where element `at` of shape `to` lies in shape `from`. Runs of axes that hold equally many
/// elements are mapped on their own, so an axis that both shapes have keeps its plain index, and a
/// split needs no division.
Index source_of(const Index& at, const Shape& to, const Shape& from) {
  Index source(from.size(), 0);
  size_t last_to = to.size();
  size_t last_from = from.size();
  const auto span = [](const Shape& shape, size_t first, size_t last) {
    return Shape(shape.begin() + static_cast<ptrdiff_t>(first),
                 shape.begin() + static_cast<ptrdiff_t>(last));
  };
  const auto next_run = [&]() -> std::pair<size_t, size_t> {
    for (size_t f = last_from; f-- > 0;) {
      for (size_t t = last_to + 1; t-- > 0;) {
        if (product(span(from, f, last_from)) == product(span(to, t, last_to))) return {t, f};
      }
    }
    return {0, 0};
  };
  while (last_from > 0) {
    const auto [first_to, first_from] = next_run();
    Expr flat;
    for (size_t axis = first_to; axis < last_to; ++axis) {
      if (to[axis] != 1) flat = flat.defined() ? flat * to[axis] + at[axis] : at[axis];
    }
    if (flat.defined()) {
      std::ranges::copy(unravel(flat, span(from, first_from, last_from)),
                        source.begin() + static_cast<ptrdiff_t>(first_from));
    }
    last_to = first_to;
    last_from = first_from;
  }
  return source;
}

struct Reshape {
  Shape shape;
  void attributes(Attributes& a) { a.result_shape("shape", shape); }

  /// The shape with any -1 worked out.
  [[nodiscard]] Shape resolved(const Shape& from) const {
    Shape to = shape;
    if (const auto open = std::ranges::find(to, -1); open != to.end()) {
      require(std::ranges::count(to, -1) == 1 && std::ranges::count(to, 0) == 0,
              "cannot reshape {} to {}: the -1 is ambiguous", from, shape);
      *open = product(from) / -product(to);
    }
    return to;
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const Shape to = resolved(x.shape());
    require_equal(product(x.shape()), product(to),
                  fmt::format("cannot reshape {} to {}", x.shape(), shape));
    return compute("y", to, [&](const Index& i) { return x(source_of(i, to, x.shape())); });
  }

  [[nodiscard]] std::optional<Value> lower(Value x) const {
    if (x.node().is_view()) return reshape(storage_of(x), resolved(x.shape()));
    return x.shape() == shape ? std::optional(x) : std::nullopt;
  }
};

const Op<Reshape> reshape_op{{.name = "reshape",
                              .view = true,
                              .examples = {{{f32({"n", 12})}, {{"shape", Shape{-1, 3, 1, 4}}}},
                                           {{i8({6, "n", 4})}, {{"shape", Shape{4, "n", 6}}}}}}};

}  // namespace

Value reshape(Value x, Shape shape) { return reshape_op({std::move(shape)}, x); }

Value expand_dims(Value x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + normalize_axis(axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

}  // namespace fusewright
