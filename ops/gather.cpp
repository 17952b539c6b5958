#include <fusewright/ops/ids.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

struct Gather : IdPolicy {
  int64_t axis = 0;
  void attributes(Attributes& a) {
    IdPolicy::attributes(a);
    a.axis("axis", axis);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& table, const Tensor& ids) const {
    const int along = normalize_axis(axis, table.rank());
    enforce(ids, table, along);
    Shape shape = without(table.shape(), {along});
    shape.insert(shape.begin() + along, ids.shape().begin(), ids.shape().end());
    const Axes id_axes = axis_range(along, along + ids.rank());
    return compute("y", shape, [&](const Index& i) {
      return look_up(ids(only(i, id_axes)), table.extent(along), [&](const Expr& row) {
        Index source = without(i, id_axes);
        source.insert(source.begin() + along, row);
        return table(source);
      });
    });
  }

  /// One fixed id is a slice, which needs no check and costs its consumer nothing.
  [[nodiscard]] std::optional<Value> lower(Value table, Value ids) const {
    const std::optional<Array>& fixed = ids.node().constant;
    if (!fixed || fixed->size() != 1) return std::nullopt;
    const int along = normalize_axis(axis, table.rank());
    const Dim rows = table.shape()[along];
    const int64_t id = fixed->integer(0);
    if (!(id < 0 ? rows + id : rows - id - 1).is_nonnegative()) return std::nullopt;
    Shape shape = without(table.shape(), {along});
    shape.insert(shape.begin() + along, ids.rank(), 1);
    return reshape(slice(table, along, id < 0 ? rows + id : id, 1), shape);
  }

  [[nodiscard]] Value sharded(const std::vector<Shard>& operands) const {
    const Shard& table = operands[0];
    const int along = normalize_axis(axis, table.value.rank());
    return gather(table.value, shifted(operands[1].value, table, along), along, BadIds::zeros);
  }

  std::optional<Array> draw(int operand, std::span<const TensorType> types, Random& random) const {
    if (operand != 1) return std::nullopt;
    return draw_ids(types[1], {types[0].shape[normalize_axis(axis, types[0].rank())]}, random);
  }
};

const Op<Gather> gather_op{
    {.name = "gather",
     .operands = {"input", "ids"},
     .sharded_rules = {"S(axis), R -> P(sum)"},
     .examples = {{{f32({11, 37}), i64({"n"})}},
                  {{f16({3, 50}), i32({2, "n"})}, {{"axis", 1}, {"bad_ids", "clamp"}}},
                  {{f32({5, "n"}), i64({})}, {{"bad_ids", "zeros"}}}}}};

struct GatherNd {
  int64_t batch_dims = 0;
  void attributes(Attributes& a) { a.integer("batch_dims", batch_dims); }

  [[nodiscard]] Tensor algorithm(const Tensor& data, const Tensor& ids) const {
    const Axes axes = indexed_axes(data.type(), ids.type(), batch_dims);
    for (int axis = 0; axis < batch_dims; ++axis) {
      require_equal(data.extent(axis), ids.extent(axis),
                    fmt::format("the batch axes of {} and {} differ", data.shape(), ids.shape()));
    }
    const Shape limits = only(data.shape(), axes);
    check_coordinates(ids, data, axes);

    const Axes lookups = axis_range(0, ids.rank() - 1);
    const Shape slab =
        without(data.shape(), joined(axis_range(0, static_cast<int>(batch_dims)), axes));
    return compute("y", joined(only(ids.shape(), lookups), slab), [&](const Index& i) {
      Index source(i.begin(), i.begin() + batch_dims);
      for (int k = 0; k < std::ssize(limits); ++k) {
        source.push_back(row_of(ids(joined(only(i, lookups), {k})), limits[k]));
      }
      return data(joined(source, without(i, lookups)));
    });
  }

  std::optional<Array> draw(int operand, std::span<const TensorType> types, Random& random) const {
    if (operand != 1) return std::nullopt;
    return draw_ids(types[1], only(types[0].shape, indexed_axes(types[0], types[1], batch_dims)),
                    random);
  }
};

const Op<GatherNd> gather_nd_op{
    {.name = "gather_nd",
     .onnx = "GatherND",
     .operands = {"input", "ids"},
     .examples = {{{f32({5, 7, "n"}), i64({19, 2})}},
                  {{i32({"n", 6}), i64({"n", 3, 1})}, {{"batch_dims", 1}}}}}};

struct GatherElements {
  int64_t axis = 0;
  bool checks_ids = true;
  void attributes(Attributes& a) { a.axis("axis", axis); }

  [[nodiscard]] Tensor algorithm(const Tensor& data, const Tensor& ids) const {
    const int along = normalize_axis(axis, data.rank());
    require_along_axis(ids, data, along);
    checks_ids ? check_ids(ids, data, along) : require_ids(ids);
    return compute("y", ids.shape(), [&](const Index& i) {
      return data(with(i, along, row_of(ids(i), data.extent(along))));
    });
  }

  std::optional<Array> draw(int operand, std::span<const TensorType> types, Random& random) const {
    return Gather{{}, axis}.draw(operand, types, random);
  }
};

const Op<GatherElements> gather_elements_op{
    {.name = "gather_elements",
     .onnx = "GatherElements",
     .operands = {"input", "ids"},
     .examples = {{{f32({5, 40}), i64({"n", 37})}},
                  {{f16({"n", 6}), i32({"n", 3})}, {{"axis", 1}}}}}};

const Op<GatherElements> gather_in_bounds_op{{.name = "gather_in_bounds",
                                              .operands = {"input", "ids"},
                                              .examples = {{{f32({5, 40}), i64({"n", 37})}}}},
                                             {.checks_ids = false}};

}  // namespace

Value gather_in_bounds(Value data, Value ids, int axis) {
  return gather_in_bounds_op({axis}, data, ids);
}

Value gather_elements(Value data, Value ids, int axis) {
  return gather_elements_op({axis}, data, ids);
}

Value gather(Value table, Value ids, int axis, BadIds bad_ids) {
  return gather_op({{name_of(bad_ids)}, axis}, table, ids);
}

Value gather_nd(Value data, Value ids, int batch_dims) {
  return gather_nd_op({batch_dims}, data, ids);
}

}  // namespace fusewright
