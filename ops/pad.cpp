#include <algorithm>

#include <fusewright/dsl/halide/trace.h>
#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

struct Pad {
  Padding padding;
  std::string mode = "constant";
  void attributes(Attributes& a) {
    a.dims("before", padding.before);
    a.dims("after", padding.after);
    a.integers("between", padding.between);
    a.choice("mode", mode, {"constant", "edge", "reflect", "wrap"});
  }

  /// One axis. Element k of the operand lands at before + k * step.
  struct Axis {
    Dim before, after, step;
    [[nodiscard]] bool changes() const { return before != 0 || after != 0 || step != 1; }
  };

  [[nodiscard]] std::vector<Axis> axes_of(const TensorType& type) const {
    const auto entry = [&](const auto& list, int axis) {
      require(list.empty() || std::ssize(list) == type.rank(), "{} is no padding for {}", list,
              type);
      return list.empty() ? Dim(0) : Dim(list[axis]);
    };
    std::vector<Axis> axes;
    for (int axis = 0; axis < type.rank(); ++axis) {
      const Dim between = entry(padding.between, axis);
      require(between == 0 || (between.value() > 0 && mode == "constant"),
              "only a constant can lie between elements, and not a negative number of times");
      axes.push_back({entry(padding.before, axis), entry(padding.after, axis), between + 1});
    }
    return axes;
  }

  /// Which of `extent` elements stands at `offset` from the first. It is always in range.
  [[nodiscard]] Expr source(const Expr& offset, const Dim& extent) const {
    if (mode == "wrap") return offset % max(extent, 1);
    const Expr last = max(extent - 1, 0);
    if (mode != "reflect") return Halide::clamp(offset, 0, last);
    const Expr phase = offset % max(2 * extent - 2, 1);
    return Halide::clamp(Halide::min(phase, 2 * last - phase), 0, last);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x, const std::optional<Tensor>& value) const {
    require(value.has_value() == (mode == "constant"), "a value goes with the constant mode");
    require_dtypes({x, value.value_or(x)}, Takes::anything);
    require(!value || product(value->shape()) == 1, "the value must be one element");
    const std::vector<Axis> axes = axes_of(x.type());
    Shape shape;
    Dim any = 1;  // 0 if there is only padding
    for (const auto& [before, after, step] : axes) {
      const Dim extent = x.shape()[shape.size()];
      shape.push_back(before + (extent - 1) * step + 1 + after);
      // A convolution's guard that its window fits often shows that there is something to pad.
      const bool may_be_empty = !value || !Trace::current().is_guarded(extent - 1);
      if (axes[shape.size() - 1].changes() && may_be_empty) any = min(any, extent);
    }
    if (!value) require_at_least(any, 1, "an empty axis can be padded only with a constant");

    return compute("y", shape, [&](const Index& i) {
      Expr fill = value ? (*value)(Index(value->rank(), 0)) : Expr();
      if (any == 0) return fill;
      Expr inside = Halide::cast<bool>(1);
      Index at = i;
      for (int axis = 0; axis < x.rank(); ++axis) {
        const auto& [before, after, step] = axes[axis];
        if (!axes[axis].changes()) continue;
        const Expr offset = i[axis] - before;
        inside = inside && offset >= 0 && offset / step < x.extent(axis) && offset % step == 0;
        at[axis] = source(offset / step, x.extent(axis));
      }
      if (!value) return x(at);
      // Both sides of a select are loaded, so of an operand with no elements, load only the first.
      Trace& trace = Trace::current();
      if (any != 1 && !trace.is_for_analysis && (axes.back().changes() || !trace.when(any - 1))) {
        for (int axis = 0; axis < x.rank(); ++axis)
          at[axis] = Halide::min(at[axis], Halide::select(Expr(any) > 0, Expr(x.extent(axis)), 0));
      }
      return Halide::select(inside, x(at), fill);
    });
  }

  [[nodiscard]] std::optional<Value> lower(Value x, std::optional<Value> value) const {
    require(!value || product(value->shape()) == 1, "the value must be one element");
    return std::ranges::any_of(axes_of(x.type()), &Axis::changes) ? std::nullopt : std::optional(x);
  }
};

const Op<Pad> pad_op{
    {.name = "pad",
     .operands = {"input", "value"},
     .examples = {
         {{f32({"m", "n"}), f32({})}, {{"before", Shape{2, 0}}, {"after", Shape{1, 0}}}},
         {{i8({3, "n"}), i8({})}, {{"before", Shape{-1, 3}}, {"between", Shape{0, 2}}}},
         {{f32({"n", 5})}, {{"before", Shape{0, 11}}, {"after", Shape{0, 9}}, {"mode", "reflect"}}},
         {{f32({3, 4, "n"})},
          {{"before", Shape{0, 1, 0}}, {"after", Shape{2, 0, 0}}, {"mode", "edge"}}},
         {{f16({4, 19})}, {{"before", Shape{1, 2}}, {"mode", "wrap"}}}}}};

}  // namespace

Value pad(Value x, Padding padding, Value value) { return pad_op({std::move(padding)}, x, value); }

Value pad(Value x, Padding padding, std::string mode) {
  return pad_op({std::move(padding), std::move(mode)}, x);
}

}  // namespace fusewright
