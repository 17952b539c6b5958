// Rules for the ONNX ops that are not simply one of ours under another name.
#include <algorithm>

#include <fusewright/frontends/onnx/node_view.h>
#include <fusewright/frontends/onnx/tensor_proto.h>
#include <fusewright/ops/ops.h>
#include <fusewright/runtime/dims.h>

namespace fusewright::onnx {
namespace {

using Values = std::vector<Value>;

std::vector<int64_t> integers(const Shape& dims) {
  std::vector<int64_t> values;
  std::ranges::transform(dims, std::back_inserter(values), &Dim::value);
  return values;
}

Values constant(NodeView& n) {
  const auto of = [&](DType dtype, const auto& values, Shape shape) {
    Array array({dtype, std::move(shape)});
    for (int64_t i = 0; i < array.size(); ++i) {
      is_float(dtype) ? array.set_number(i, static_cast<double>(values[i]))
                      : array.set_integer(i, static_cast<int64_t>(values[i]));
    }
    return Values{n.graph().constant(array)};
  };
  if (const auto tensor = n.tensor("value")) return {n.graph().constant(*tensor)};
  if (const auto x = n.find<int64_t>("value_int")) return of(DType::i64, std::vector{*x}, {});
  if (const auto x = n.find<double>("value_float")) return of(DType::f32, std::vector{*x}, {});
  if (const auto x = n.find<std::vector<int64_t>>("value_ints")) {
    return of(DType::i64, *x, {x->size()});
  }
  if (const auto x = n.find<std::vector<double>>("value_floats")) {
    return of(DType::f32, *x, {x->size()});
  }
  fail("sparse and string constants are not supported");
}

Values constant_of_shape(NodeView& n) {
  const Array value = n.tensor("value").value_or(Array(f32({})));
  return {broadcast_to(n.graph().constant(value.reshaped({})), n.dims(0))};
}

Values shape(NodeView& n) {
  const int64_t rank = n[0].rank();
  const auto bound = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  return {extents(n.graph(), only(n[0].shape(), axis_range(bound(n.integer("start", 0)),
                                                           bound(n.integer("end", rank)))))};
}

Values reshape_rule(NodeView& n) {
  Shape target = n.dims(1);
  const bool zero_copies = n.integer("allowzero", 0) == 0;
  for (int axis = 0; axis < std::ssize(target); ++axis) {
    if (zero_copies && target[axis] == 0) {
      target[axis] = n[0].shape()[normalize_axis(axis, n[0].rank())];
    }
  }
  return {reshape(n[0], target)};
}

Values flatten(NodeView& n) {
  const int64_t axis = n.integer("axis", 1);
  const Axes leading =
      axis_range(0, axis == n[0].rank() ? n[0].rank() : normalize_axis(axis, n[0].rank()));
  return {reshape(n[0],
                  {product(only(n[0].shape(), leading)), product(without(n[0].shape(), leading))})};
}

Values squeeze(NodeView& n) {
  Shape target = n[0].shape();
  if (const auto axes = n.list("axes", 1)) {
    return {reshape(n[0], without(target, normalize_axes(integers(*axes), n[0].rank())))};
  }
  require(is_constant(target), "without axes, the rank would depend on the symbols in {}", target);
  std::erase(target, 1);
  return {reshape(n[0], target)};
}

Values unsqueeze(NodeView& n) {
  const std::vector<int64_t> given = integers(n.list("axes", 1).value_or(Shape{}));
  Axes axes = normalize_axes(given, n[0].rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  Shape target = n[0].shape();
  for (const int axis : axes) target.insert(target.begin() + axis, 1);
  return {reshape(n[0], target)};
}

/// A bound of a Slice, counted from the start and clamped to [low, high].
Dim slice_bound(const Dim& bound, const Dim& extent, const Dim& low, const Dim& high) {
  if (bound.is_constant() && bound.value() >= runtime::max_extent) return high;
  if (bound.is_constant() && bound.value() <= -runtime::max_extent) return min(low, high);
  const Dim is_negative = min(max(-bound, 0), 1);
  return min(max(bound + is_negative * extent, low), high);
}

Values slice_rule(NodeView& n) {
  const Shape starts = n.list("starts", 1).value_or(Shape{});
  const Shape ends = n.list("ends", 2).value_or(Shape{});
  const Axes leading = axis_range(0, static_cast<int>(starts.size()));
  const Axes axes = normalize_axes(
      integers(n.list("axes", 3).value_or(Shape(leading.begin(), leading.end()))), n[0].rank());
  const std::vector<int64_t> steps = integers(n.has(4) ? n.dims(4) : Shape(starts.size(), 1));
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps differ in length");
  Value x = n[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    require(steps[i] != 0, "a step is 0");
    const int64_t step = std::clamp(steps[i], -runtime::max_extent, runtime::max_extent);
    const Dim extent = x.shape()[axes[i]];
    const Dim last = step > 0 ? extent : extent - 1;
    const Dim start = slice_bound(starts[i], extent, 0, last);
    const Dim end = slice_bound(ends[i], extent, step > 0 ? 0 : -1, last);
    const Dim count = max(ceil_div(step > 0 ? end - start : start - end, std::abs(step)), 0);
    x = slice(x, axes[i], start, count, step);
  }
  return {x};
}

Values split_rule(NodeView& n) {
  const int axis = normalize_axis(n.integer("axis", 0), n[0].rank());
  const int64_t parts = n.integer("num_outputs", n.output_count());
  require(parts == n.output_count() && parts > 0, "num_outputs is {} but there are {}", parts,
          n.output_count());
  const Dim extent = n[0].shape()[axis];
  Shape even(parts, ceil_div(extent, parts));
  even.back() = extent - even[0] * (parts - 1);
  const Shape sizes = n.list("split", 1).value_or(even);
  require(sizes.size() == even.size(), "it has {} outputs for the sizes {}", parts, sizes);
  return split(n[0], axis, sizes);
}

Values cast_rule(NodeView& n) {
  n.ignore({"saturate", "round_mode"});
  return {cast(n[0], n.has(1) ? n[1].dtype() : dtype_of(n.integer("to", 0)))};
}

Values clip(NodeView& n) {
  Value x = n[0];
  if (const auto low = n.find<double>("min")) x = maximum(x, scalar_like(x, *low));
  if (const auto high = n.find<double>("max")) x = minimum(x, scalar_like(x, *high));
  if (n.has(1)) x = maximum(x, n[1]);
  if (n.has(2)) x = minimum(x, n[2]);
  return {x};
}

Values gelu_rule(NodeView& n) {
  const std::string form = n.find<std::string>("approximate").value_or("none");
  require(form == "none" || form == "tanh", R"(approximate is {:?} but must be "none" or "tanh")",
          form);
  return {form == "tanh" ? gelu_tanh(n[0]) : gelu(n[0])};
}

Values pow_rule(NodeView& n) {
  const std::optional<Array>& exponent = n[1].node().constant;
  if (exponent && exponent->shape().empty() && exponent->number(0) == 2) return {n[0] * n[0]};
  if (is_float(n[0].dtype())) return {pow(n[0], cast(n[1], n[0].dtype()))};
  return {cast(pow(cast(n[0], DType::f64), cast(n[1], DType::f64)), n[0].dtype())};
}

/// Before opset 13, Softmax spans every axis from `axis` on.
Values softmax_rule(NodeView& n) {
  const int axis = normalize_axis(n.integer("axis", n.opset() < 13 ? 1 : -1), n[0].rank());
  if (n.opset() >= 13 || axis == n[0].rank() - 1) return {softmax(n[0], axis)};
  return {reshape(softmax(flatten(n)[0]), n[0].shape())};
}

Rule reduction(Value (*reduce)(Value, std::vector<int64_t>, bool)) {
  return [reduce](NodeView& n) -> Values {
    const std::vector<int64_t> axes = integers(n.list("axes", 1).value_or(Shape{}));
    const bool keepdims = n.integer("keepdims", 1) != 0;
    if (n.integer("noop_with_empty_axes", 0) != 0 && axes.empty()) return {n[0]};
    return {reduce(n[0], axes, keepdims)};
  };
}

Rule variadic(Value (*combine)(Value, Value)) {
  return [combine](NodeView& n) -> Values {
    Value result = n[0];
    for (size_t i = 1; i < n.operands().size(); ++i) result = combine(result, n[i]);
    return {result};
  };
}

}  // namespace

std::map<std::string, Rule> import_rules() {
  std::map<std::string, Rule> rules{
      {"Cast", cast_rule},
      {"CastLike", cast_rule},
      {"Clip", clip},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Expand",
       [](NodeView& n) {
         return Values{broadcast_to(n[0], broadcast_shapes(n[0].shape(), n.dims(1)))};
       }},
      {"Flatten", flatten},
      {"Gelu", gelu_rule},
      {"Identity", [](NodeView& n) { return Values{n[0]}; }},
      {"Max", variadic(maximum)},
      {"Min", variadic(minimum)},
      {"Pow", pow_rule},
      {"ReduceMax", reduction(amax)},
      {"ReduceMean", reduction(mean)},
      {"ReduceMin", reduction(amin)},
      {"ReduceProd", reduction(prod)},
      {"ReduceSum", reduction(sum)},
      {"Reshape", reshape_rule},
      {"Shape", shape},
      {"Size",
       [](NodeView& n) {
         return Values{reshape(extents(n.graph(), {product(n[0].shape())}), {})};
       }},
      {"Slice", slice_rule},
      {"Softmax", softmax_rule},
      {"Split", split_rule},
      {"Squeeze", squeeze},
      {"Sum", variadic(operator+)},
      {"Unsqueeze", unsqueeze},
  };
  for (const OpDef* op : registered_ops()) {
    if (op->onnx.empty()) continue;
    const Rule direct = [op](NodeView& n) { return n.graph().apply(*op, n.operands(), n.attrs()); };
    require(rules.emplace(op->onnx, direct).second, "op {:?} claims ONNX's {}, which is taken",
            op->name, op->onnx);
  }
  return rules;
}

}  // namespace fusewright::onnx
