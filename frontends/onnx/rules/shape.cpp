// Rules for constants, and for the ops that move elements by their positions alone.
#include <algorithm>
#include <array>

#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/frontends/onnx/tensor_proto.h>
#include <fusewright/ops/ops.h>
#include <fusewright/runtime/dims.h>

namespace fusewright::onnx {
namespace {

Values constant(NodeView& n) {
  const auto of = [&](DType dtype, const auto& values, Shape shape) {
    Array array({dtype, std::move(shape)});
    for (int64_t i = 0; i < array.size(); ++i) {
      is_float(dtype) ? array.set_number(i, static_cast<double>(values[i]))
                      : array.set_integer(i, static_cast<int64_t>(values[i]));
    }
    return Values{n.graph().constant(array)};
  };
  if (const auto tensor = n.tensor_value("value")) return {*tensor};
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
  const std::optional<Value> value = n.tensor_value("value");
  return {
      broadcast_to(value ? reshape(*value, {}) : n.graph().constant(Array(f32({}))), n.sizes(0))};
}

Values shape(NodeView& n) {
  const int64_t rank = n[0].rank();
  const auto bound = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  return {extents(n.graph(), only(n[0].shape(), axis_range(bound(n.integer("start", 0)),
                                                           bound(n.integer("end", rank)))))};
}

/// Whether an extent that is data stands for a copy or for the rest is known only at run time.
Shape resolve_at_run_time(Value x, Shape target, bool zero_copies) {
  Graph& graph = x.graph();
  Shape copies = zero_copies ? x.shape() : Shape{};
  copies.resize(target.size());
  Value sizes = extents(graph, target);
  const Value zero = scalar(graph, 0);
  sizes = where(equal(sizes, zero), extents(graph, copies), sizes);
  sizes = where(equal(sizes, zero - 1), scalar(graph, product(x.shape())) / -prod(sizes), sizes);
  for (size_t axis = 0; axis < target.size(); ++axis) {
    if (graph.definers(target[axis]).empty()) continue;
    const Value extent = slice(sizes, 0, axis, 1);
    graph.set_label(extent, fmt::format("extent {} of {}", axis, x.label()));
    target[axis] = measure_extent(extent);
  }
  return target;
}

Values reshape_rule(NodeView& n) {
  Shape target = n.opset() < 5 ? n.list("shape", 1).value_or(Shape{}) : n.dims(1);
  const bool zero_copies = !n.flag("allowzero");
  for (int axis = 0; axis < std::ssize(target); ++axis) {
    if (zero_copies && target[axis] == 0) {
      target[axis] = n[0].shape()[normalize_axis(axis, n[0].rank())];
    }
  }
  const auto is_data = [&](const Dim& extent) { return !n.graph().definers(extent).empty(); };
  if (n.has(1) && !n.known().find(n[1]) && std::ranges::any_of(target, is_data)) {
    target = resolve_at_run_time(n[0], target, zero_copies);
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
  if (const auto axes = n.fixed_list("axes", 1)) {
    return {reshape(n[0], without(target, normalize_axes(*axes, n[0].rank())))};
  }
  std::map<std::string, bool> is_one;
  std::erase_if(target, [&](const Dim& extent) {
    const auto [entry, is_new] = is_one.try_emplace(to_string(extent));
    if (is_new) entry->second = n.decide(equal(scalar(n.graph(), extent), scalar(n.graph(), 1)));
    return entry->second;
  });
  return {reshape(n[0], target)};
}

Values unsqueeze(NodeView& n) {
  const std::vector<int64_t> given = n.fixed_list("axes", 1).value_or(std::vector<int64_t>{});
  Axes axes = normalize_axes(given, n[0].rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  Shape target = n[0].shape();
  for (const int axis : axes) target.insert(target.begin() + axis, 1);
  return {reshape(n[0], target)};
}

/// A length after a convolution, for one, is known not to be negative only from the graph's guards.
Dim at_least_zero(const Graph& graph, const Dim& size) {
  return graph.implies(size) ? size : max(size, 0);
}

/// A bound of a Slice, counted from the start of the axis. One beyond any extent is just outside.
Dim slice_bound(const Graph& graph, const Dim& bound, const Dim& extent) {
  if (bound.is_constant() && bound.value() >= runtime::max_extent) return extent;
  if (bound.is_constant() && bound.value() <= -runtime::max_extent) return -1;
  return graph.implies(bound) ? bound : bound + min(max(-bound, 0), 1) * extent;
}

/// Where a slice starts, and how far it is from there to its end.
std::pair<Dim, Dim> slice_span(const Graph& graph, const Dim& from, const Dim& to,
                               const Dim& extent, bool forwards) {
  // A bound past the far end needs no clamp, since the slice is then empty. Each clamp that is
  // spared keeps the extent of a slice of a slice from doubling in size.
  const Dim first = at_least_zero(graph, slice_bound(graph, from, extent));
  if (forwards) return {first, min(slice_bound(graph, to, extent), extent) - first};
  const Dim start = min(first, extent - 1);
  return {start, start - max(slice_bound(graph, to, extent), -1)};
}

Value slice_by_computed_steps(NodeView& n, const Axes& axes, const Shape& starts,
                              const Shape& ends) {
  Graph& graph = n.graph();
  Value x = n[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const Value step = cast(n.known().element(n[4], static_cast<int64_t>(i)), DType::i64);
    const auto span = [&](bool forwards) {
      const auto [start, distance] =
          slice_span(graph, starts[i], ends[i], x.shape()[axes[i]], forwards);
      return extents(graph, {start, distance});
    };
    const Value zero = scalar(graph, 0);
    const Value both = where(less(step, zero), span(false), span(true));
    const Value distance = slice(both, 0, 1, 1);
    const Value count = where(equal(step, zero), zero - 1,
                              where(greater(distance, zero), (distance - 1) / abs(step) + 1, zero));
    graph.set_label(count, "the length of a Slice, whose step must not be 0");
    x = gather(x, arange(graph, measure_extent(count)) * step + slice(both, 0, 0, 1), axes[i]);
  }
  return x;
}

Values slice_rule(NodeView& n) {
  const Shape starts = n.list("starts", 1).value_or(Shape{});
  const Shape ends = n.list("ends", 2).value_or(Shape{});
  const Axes leading = axis_range(0, static_cast<int>(starts.size()));
  const Axes axes = normalize_axes(
      n.fixed_list("axes", 3).value_or(std::vector<int64_t>(leading.begin(), leading.end())),
      n[0].rank());
  if (n.has(4) && !n.known().constant_if_bindable(n[4]))
    return {slice_by_computed_steps(n, axes, starts, ends)};
  const std::vector<int64_t> steps =
      n.fixed_list("steps", 4).value_or(std::vector<int64_t>(starts.size(), 1));
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps differ in length");
  Value x = n[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    require(steps[i] != 0, "a step is 0");
    const int64_t step = std::clamp(steps[i], -runtime::max_extent, runtime::max_extent);
    const auto [start, distance] =
        slice_span(n.graph(), starts[i], ends[i], x.shape()[axes[i]], step > 0);
    const Dim count = at_least_zero(n.graph(), ceil_div(distance, std::abs(step)));
    x = slice(x, axes[i], start, count, step);
  }
  return {x};
}

Values split_rule(NodeView& n) {
  const int axis = n.axis(0);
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

Values expand(NodeView& n) {
  return {broadcast_to(n[0], broadcast_shapes(n[0].shape(), n.sizes(1)))};
}

Values concat_rule(NodeView& n) {
  return {concat(n.operands(), normalize_axis(n.get<int64_t>("axis"), n[0].rank()))};
}

Dim range_count(NodeView& n) {
  const auto [start, limit, step] =
      std::array{n.known().find(n[0]), n.known().find(n[1]), n.known().find(n[2])};
  if (start && limit && step) {
    const Dim span = limit->at(0) - start->at(0);
    require(step->at(0) != 0, "the step is 0");
    if (step->at(0).is_nonnegative()) return at_least_zero(n.graph(), ceil_div(span, step->at(0)));
    if (step->at(0).is_constant()) return max(ceil_div(-span, -step->at(0)), 0);
  }
  const auto fixed = [&](size_t operand) {
    const std::optional<Array>& constant = n[operand].node().constant;
    return constant ? std::optional(constant->number(0)) : std::nullopt;
  };
  require(fixed(2) != 0, "the step is 0");
  if (const auto [from, to, by] = std::array{fixed(0), fixed(1), fixed(2)}; from && to && by) {
    require((*to - *from) / *by <= runtime::max_extent,
            "from {} to {} in steps of {} is too long: the limit of an extent is {}", *from, *to,
            *by, runtime::max_extent);
  }
  const auto real = [&](size_t operand) { return cast(n[operand], DType::f64); };
  // A step of 0 gives -1, and a length that does not fit gives one that is past every limit.
  const Value length = relu(ceil((real(1) - real(0)) / real(2)));
  const Value count = cast(where(equal(real(2), scalar_like(length, 0)), scalar_like(length, -1),
                                 minimum(length, scalar_like(length, runtime::max_extent + 1.0))),
                           DType::i64);
  n.graph().set_label(
      count, "the length of a Range, which must be below 2^31 and have a step other than 0");
  return n.known().dims(count, KnownValues::Sign::nonnegative)[0];
}

Values range(NodeView& n) {
  n.ignore({"stash_type"});
  for (const size_t operand : {0, 1, 2}) {
    require(product(n[operand].shape()) == 1, "operand {} must be one number", operand);
  }
  const auto number = [&](size_t operand) { return widen(reshape(n[operand], {})); };
  Value y = cast(arange(n.graph(), range_count(n)), widen(n[0].dtype()));
  if (n.known().find(n[2]) != Elements{1}) y = y * number(2);
  if (n.known().find(n[0]) != Elements{0}) y = y + number(0);
  return {cast(y, n[0].dtype())};
}

Values eye_like(NodeView& n) {
  require(n[0].rank() == 2, "takes a matrix, not {}", n[0].type());
  const Value diagonal =
      arange(n.graph(), n[0].shape()[1]) - expand_dims(arange(n.graph(), n[0].shape()[0]), 1);
  const auto type = n.find<int64_t>("dtype");
  return {cast(equal(diagonal, scalar(n.graph(), n.integer("k", 0))),
               type ? dtype_of(*type) : n[0].dtype())};
}

Values pad_rule(NodeView& n) {
  const Value x = n[0];
  const std::optional<std::vector<int64_t>> chosen = n.fixed_list("axes", 3);
  const Axes axes = chosen ? normalize_axes(*chosen, x.rank()) : axis_range(0, x.rank());
  const Shape pads = n.list("pads", 1).value_or(Shape{});
  require(pads.size() == 2 * axes.size(), "{} are no pads for {} axes", pads, axes.size());
  Padding padding{Shape(x.rank()), Shape(x.rank())};
  for (size_t i = 0; i < axes.size(); ++i) {
    padding.before[axes[i]] = pads[i];
    padding.after[axes[i]] = pads[i + axes.size()];
  }
  const std::string mode = n.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const double value = n.number("value", 0);
  if (mode == "constant") return {pad(x, padding, n.has(2) ? n[2] : scalar_like(x, value))};
  // What is cropped away is not repeated.
  Padding crop = padding;
  for (int axis = 0; axis < x.rank(); ++axis) {
    crop.before[axis] = min(padding.before[axis], 0);
    crop.after[axis] = min(padding.after[axis], 0);
    padding.before[axis] = max(padding.before[axis], 0);
    padding.after[axis] = max(padding.after[axis], 0);
  }
  return {pad(pad(x, crop, mode), padding, mode)};
}

Values center_crop_pad(NodeView& n) {
  const auto chosen = n.find<std::vector<int64_t>>("axes");
  const Axes axes = chosen ? normalize_axes(*chosen, n[0].rank()) : axis_range(0, n[0].rank());
  const Shape target = n.sizes(1);
  require(target.size() == axes.size(), "{} is no shape for {} axes", target, axes.size());
  Padding padding{Shape(n[0].rank()), Shape(n[0].rank())};
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = target[i] - n[0].shape()[axes[i]];
    padding.before[axes[i]] = max(growth, 0) / 2 - max(-growth, 0) / 2;
    padding.after[axes[i]] = growth - padding.before[axes[i]];
  }
  return {pad(n[0], padding, scalar_like(n[0], 0))};
}

Values dropout(NodeView& n) {
  n.ignore({"ratio", "seed"});
  require(!n.has(2) || n.constant(2).integer(0) == 0, "training mode is not supported");
  const DType mask = n.opset() < 10 ? n[0].dtype() : DType::boolean;
  return {n[0], broadcast_to(scalar(n.graph(), 1, mask), n[0].shape())};
}

}  // namespace

Rules shape_rules() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", concat_rule},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Dropout", dropout},
      {"Expand", expand},
      {"EyeLike", eye_like},
      {"Flatten", flatten},
      {"Identity", [](NodeView& n) { return n.any_operands(); }},
      {"Pad", pad_rule},
      {"Range", range},
      {"Reshape", reshape_rule},
      {"Shape", shape},
      {"Size", [](NodeView& n) { return Values{scalar(n.graph(), product(n[0].shape()))}; }},
      {"Slice", slice_rule},
      {"Split", split_rule},
      {"Squeeze", squeeze},
      {"Tile", [](NodeView& n) { return Values{tile(n[0], n.sizes(1))}; }},
      {"Unsqueeze", unsqueeze},
  };
}

}  // namespace fusewright::onnx
