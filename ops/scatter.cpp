#include <fusewright/ops/ids.h>
#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>
#include <fusewright/schedules/families.h>

namespace fusewright {
namespace {

struct AnyScatter {
  std::string reduction = "none";
  void attributes(Attributes& a) {
    a.choice("reduction", reduction, {"none", "add", "mul", "max", "min", "mean"});
  }

  using Again = std::function<Value(Value data, Value updates, const std::string& reduction)>;

  /// Reductions in 16 bits are rounded once, at the end. A mean is composed of two sums.
  [[nodiscard]] std::optional<Value> lower_with(Value data, Value updates,
                                                const Again& again) const {
    if (product(updates.shape()) == 0 && product(data.shape()) != 0) return data;
    if (reduction != "mean") {
      if (reduction == "none" || widen(data.dtype()) == data.dtype()) return std::nullopt;
      return cast(again(widen(data), widen(updates), reduction), data.dtype());
    }
    const DType wide = is_float(data.dtype()) ? DType::f64 : DType::i64;
    const Value one = scalar(data.graph(), 1, wide);
    const Value total = again(cast(data, wide), cast(updates, wide), "add");
    const Value count =
        again(broadcast_to(one, data.shape()), broadcast_to(one, updates.shape()), "add");
    return cast((is_float(wide) ? total : total - remainder(total, count)) / count, data.dtype());
  }

  [[nodiscard]] Expr merge(const Expr& old, const Expr& update) const {
    const bool logical = old.type().is_bool();
    if (reduction == "add") return combine(logical ? Combiner::max : Combiner::sum, old, update);
    if (reduction == "mul")
      return combine(logical ? Combiner::min : Combiner::product, old, update);
    return combine(reduction == "max" ? Combiner::max : Combiner::min, old, update);
  }

  /// `data`, after each element of `updates` is merged into the one at `target` of its index.
  [[nodiscard]] Tensor apply(const Tensor& data, const Tensor& updates,
                             const std::function<Index(const Index&)>& target) const {
    require_dtypes({data, updates}, Takes::anything);
    Scatter how{target};
    if (reduction != "none") how.merge = std::bind_front(&AnyScatter::merge, this);
    return scatter("y", data, updates, how);
  }

  void schedule(Kernel& k) const { schedule_scatter(k, k.stage("y")); }
};

void require_updates(const Tensor& updates, const Shape& shape) {
  require_shape(updates, shape,
                fmt::format("the updates are {} but the ids call for {}", updates.shape(), shape));
}

struct ScatterElements : AnyScatter {
  int64_t axis = 0;
  bool checks_ids = true;
  void attributes(Attributes& a) {
    AnyScatter::attributes(a);
    a.axis("axis", axis);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& data, const Tensor& ids,
                                 const Tensor& updates) const {
    const int along = normalize_axis(axis, data.rank());
    require_along_axis(ids, data, along);
    require_updates(updates, ids.shape());
    checks_ids ? check_ids(ids, data, along) : require_ids(ids);
    return apply(data, updates, [&](const Index& i) {
      return with(i, along, row_of(ids(i), data.extent(along)));
    });
  }

  [[nodiscard]] std::optional<Value> lower(Value data, Value ids, Value updates) const {
    return lower_with(data, updates, [&](Value base, Value terms, const std::string& how) {
      return scatter_elements(base, ids, terms, normalize_axis(axis, data.rank()), how);
    });
  }

  std::optional<Array> draw(int operand, std::span<const TensorType> types, Random& random) const {
    if (operand != 1) return std::nullopt;
    return draw_ids(types[1], {types[0].shape[normalize_axis(axis, types[0].rank())]}, random);
  }
};

const Op<ScatterElements> scatter_elements_op{
    {.name = "scatter_elements",
     .onnx = "ScatterElements",
     .in_place = true,
     .operands = {"input", "ids", "updates"},
     .examples = {
         {{f32({5, 20}), i64({"n", 19}), f32({"n", 19})}},
         {{f16({"n", 6}), i32({"n", 9}), f16({"n", 9})}, {{"axis", 1}, {"reduction", "add"}}}}}};

const Op<ScatterElements> scatter_in_bounds_op{
    {.name = "scatter_in_bounds",
     .in_place = true,
     .operands = {"input", "ids", "updates"},
     .examples = {{{f32({5, 20}), i64({"n", 19}), f32({"n", 19})}}}},
    {.checks_ids = false}};

struct ScatterNd : AnyScatter {
  [[nodiscard]] Tensor algorithm(const Tensor& data, const Tensor& ids,
                                 const Tensor& updates) const {
    const Axes axes = indexed_axes(data.type(), ids.type());
    const Axes lookups = axis_range(0, ids.rank() - 1);
    require_updates(updates, joined(only(ids.shape(), lookups), without(data.shape(), axes)));
    check_coordinates(ids, data, axes);
    return apply(data, updates, [&](const Index& i) {
      Index target;
      for (const int k : axes) {
        target.push_back(row_of(ids(joined(only(i, lookups), {k})), data.extent(k)));
      }
      return joined(target, without(i, lookups));
    });
  }

  [[nodiscard]] std::optional<Value> lower(Value data, Value ids, Value updates) const {
    return lower_with(data, updates, [&](Value base, Value terms, const std::string& how) {
      return scatter_nd(base, ids, terms, how);
    });
  }

  std::optional<Array> draw(int operand, std::span<const TensorType> types, Random& random) const {
    if (operand != 1) return std::nullopt;
    return draw_ids(types[1], only(types[0].shape, indexed_axes(types[0], types[1])), random);
  }
};

const Op<ScatterNd> scatter_nd_op{
    {.name = "scatter_nd",
     .onnx = "ScatterND",
     .in_place = true,
     .operands = {"input", "ids", "updates"},
     .examples = {{{f32({5, 7, "m"}), i64({"n", 2}), f32({"n", "m"})}, {{"reduction", "max"}}}}}};

}  // namespace

Value scatter_in_bounds(Value data, Value ids, Value updates, int axis) {
  return scatter_in_bounds_op(ScatterElements{.axis = axis}, data, ids, updates);
}

Value scatter_elements(Value data, Value ids, Value updates, int axis, std::string reduction) {
  return scatter_elements_op({{std::move(reduction)}, axis}, data, ids, updates);
}

Value scatter_nd(Value data, Value ids, Value updates, std::string reduction) {
  return scatter_nd_op({{std::move(reduction)}}, data, ids, updates);
}

}  // namespace fusewright
