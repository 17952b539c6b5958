#include <algorithm>

#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

struct Transpose {
  std::vector<int64_t> perm;
  void attributes(Attributes& a) { a.order("perm", perm); }

  [[nodiscard]] Axes order_for(const TensorType& type) const {
    Axes order = perm.empty() ? axis_range(0, type.rank()) : normalize_axes(perm, type.rank());
    if (perm.empty()) std::ranges::reverse(order);
    require(std::ssize(order) == type.rank(), "{} is no order for the axes of {}", perm, type);
    return order;
  }

  [[nodiscard]] std::optional<Value> lower(Value x) const;

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const Axes order = order_for(x.type());
    return compute("y", only(x.shape(), order), [&](const Index& i) {
      Index source(i.size());
      for (size_t axis = 0; axis < i.size(); ++axis) source[order[axis]] = i[axis];
      return x(source);
    });
  }
};

const Op<Transpose> transpose_op{
    {.name = "transpose",
     .onnx = "Transpose",
     .examples = {{{f32({"m", "n"})}}, {{f16({3, 19, 21})}, {{"perm", Shape{2, 0, 1}}}}}}};

/// Two transposes in a row are one, or none.
std::optional<Value> Transpose::lower(Value x) const {
  const Axes order = order_for(x.type());
  if (std::ranges::is_sorted(order)) return x;
  const std::optional<Transpose> earlier = transpose_op.match(x);
  if (!earlier) return std::nullopt;
  const Axes both = only(earlier->order_for(x.type()), order);
  return transpose(x.node().operands[0], {both.begin(), both.end()});
}

struct BroadcastTo {
  Shape shape;
  void attributes(Attributes& a) { a.result_shape("shape", shape); }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const { return broadcast(x, shape); }

  [[nodiscard]] std::optional<Value> lower(Value x) const {
    return x.shape() == shape ? std::optional(x) : std::nullopt;
  }
};

const Op<BroadcastTo> broadcast_op{
    {.name = "broadcast_to", .examples = {{{f32({"n", 1})}, {{"shape", Shape{2, "n", 19}}}}}}};

struct Slice {
  int64_t axis = 0;
  Shape range{0, 0};  // the start and the count
  int64_t step = 1;
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.dims("range", range);
    a.integer("step", step);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require(range.size() == 2, "the range must be [start, count] but is {}", range);
    const int along = normalize_axis(axis, x.rank());
    const Dim& start = range[0];
    const Dim& count = range[1];
    const std::string outside =
        fmt::format("{} elements from {} in steps of {} do not fit axis {} of {}", count, start,
                    step, along, x.shape());
    // Where an empty slice starts does not matter.
    const Dim any = min(count, 1);
    for (const Dim& position : {start, start + (count - 1) * step}) {
      require_at_least(any * position, 0, outside);
      require_at_least(any * (x.extent(along) - 1 - position), 0, outside);
    }
    return compute("y", with(x.shape(), along, count), [&](const Index& i) {
      const Expr offset = step == 1 ? i[along] : i[along] * Dim(step);
      return x(with(i, along, count == 1 ? Expr(start) : start == 0 ? offset : offset + start));
    });
  }

  [[nodiscard]] std::optional<Value> lower(Value x) const {
    const bool whole = step == 1 && range == Shape{0, x.shape()[normalize_axis(axis, x.rank())]};
    return whole ? std::optional(x) : std::nullopt;
  }
};

const Op<Slice> slice_op{
    {.name = "slice",
     .examples = {{{f32({"n", 40})}, {{"axis", 1}, {"range", Shape{3, 33}}}},
                  {{i64({"n", 3})}, {{"range", Shape{Dim("n") - 1, "n"}}, {"step", -1}}}}}};

struct Split {
  int64_t axis = 0;
  Shape sizes;
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.dims("sizes", sizes);
  }

  [[nodiscard]] std::vector<Value> lower(Value x) const {
    const int along = normalize_axis(axis, x.rank());
    std::vector<Value> parts;
    Dim start = 0;
    for (const Dim& size : sizes) {
      parts.push_back(slice(x, along, start, size));
      start = start + size;
    }
    const std::string mismatch =
        fmt::format("sizes {} do not add up to axis {} of {}", sizes, along, x.shape());
    require(!parts.empty(), "{}", mismatch);
    x.graph().add_guard({start - x.shape()[along], mismatch});
    return parts;
  }
};

const Op<Split> split_op{
    {.name = "split", .examples = {{{f32({"n", 24})}, {{"axis", 1}, {"sizes", Shape{5, 19}}}}}}};

struct Concat {
  int64_t axis = 0;
  void attributes(Attributes& a) { a.axis("axis", axis); }

  [[nodiscard]] Tensor algorithm(const Tensor& first, const std::vector<Tensor>& rest) const {
    return join("y", joined(std::vector{first}, rest), normalize_axis(axis, first.rank()));
  }

  [[nodiscard]] std::optional<Value> lower(Value first, const std::vector<Value>& rest) const {
    return rest.empty() ? std::optional(first) : std::nullopt;
  }
};

const Op<Concat> concat_op{
    {.name = "concat",
     .examples = {{{f32({"n", 64}), f32({"n", 3}), f32({"n", 0}), f32({"n", 21})}, {{"axis", 1}}},
                  {{f16({2, "m"}), f16({2, "n"})}, {{"axis", -1}}},
                  {{i64({2, "m", 19}), i64({2, 1, 19}), i64({2, "n", 19})}, {{"axis", 1}}}}}};

}  // namespace

Value transpose(Value x, std::vector<int64_t> order) { return transpose_op({std::move(order)}, x); }
Value broadcast_to(Value x, Shape shape) { return broadcast_op({std::move(shape)}, x); }

Value slice(Value x, int axis, Dim start, Dim count, int64_t step) {
  return slice_op({axis, {std::move(start), std::move(count)}, step}, x);
}

Value flip(Value x, int axis) {
  const Dim& extent = x.shape()[normalize_axis(axis, x.rank())];
  return slice(x, axis, extent - 1, extent, -1);
}

Value moveaxis(Value x, int from, int to) {
  from = normalize_axis(from, x.rank());
  to = normalize_axis(to, x.rank());
  Axes order = without(axis_range(0, x.rank()), {from});
  order.insert(order.begin() + to, from);
  return from == to ? x : transpose(x, {order.begin(), order.end()});
}

std::vector<Value> split(Value x, int axis, Shape sizes) {
  return split_op.all({axis, std::move(sizes)}, {x});
}

Value concat(const std::vector<Value>& parts, int axis) { return concat_op.all({axis}, parts)[0]; }

}  // namespace fusewright
