#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

// Ids are compared at 64 bits: narrowing first would make a huge one look valid.
Expr in_range(const Expr& id, const Expr& rows) {
  return cast(DType::i64, id) >= -cast(DType::i64, rows) && cast(DType::i64, id) < rows;
}

/// The row that a valid id names. Any other id still gives a row of the table.
Expr row_of(const Expr& id, const Dim& rows) {
  const Expr narrow = cast(DType::i32, id);
  return Halide::clamp(Halide::select(narrow < 0, narrow + rows, narrow), 0, max(rows - 1, 0));
}

void require_ids(const Tensor& ids) {
  require(is_integer(ids.dtype()) && ids.dtype() != DType::u64,
          "ids are {} but must be integers that fit in i64", ids.type());
}

/// Ids of which element `i` is below `limits[i % limits.size()]`, and fits its type.
Array draw_ids(const TensorType& type, const Shape& limits, Random& random) {
  Array ids(type);
  const uint64_t type_limit = uint64_t{1} << (8U * size_of(type.dtype) - 1);
  for (int64_t i = 0; i < ids.size(); ++i) {
    const uint64_t limit = std::clamp<uint64_t>(limits[i % limits.size()].value(), 1, type_limit);
    ids.set_integer(i, static_cast<int64_t>(random() % limit));
  }
  return ids;
}

struct Gather {
  int64_t axis = 0;
  std::string bad_ids = "error";  // or "zeros"
  void attributes(Attributes& a) {
    a.integer("axis", axis);
    a.text("bad_ids", bad_ids);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& table, const Tensor& ids) const {
    require_ids(ids);
    require(bad_ids == "error" || bad_ids == "zeros",
            R"(bad_ids is {:?} but must be "error" or "zeros")", bad_ids);
    const int along = normalize_axis(axis, table.rank());
    const Dim& rows = table.extent(along);
    const Body valid = [&](const Index& i) { return in_range(ids(i), rows); };
    if (bad_ids == "error") {
      require_each(
          ids, valid,
          {"id ", " at position ",
           fmt::format(" is out of range for table {:?}, which has {} rows", table.label(), rows)});
    } else {
      require_at_least(rows, 1, fmt::format("table {:?} has no rows", table.label()));
    }

    Shape shape = without(table.shape(), {along});
    shape.insert(shape.begin() + along, ids.shape().begin(), ids.shape().end());
    const Axes id_axes = axis_range(along, along + ids.rank());
    return compute("y", shape, [&](const Index& i) {
      Index source = without(i, id_axes);
      source.insert(source.begin() + along, row_of(ids(only(i, id_axes)), rows));
      if (bad_ids == "error") return table(source);
      return Halide::select(valid(only(i, id_axes)), table(source), literal(table.dtype(), 0));
    });
  }

  /// One fixed id is a slice, which needs no check and costs its consumer nothing.
  [[nodiscard]] std::optional<Value> lower(Value table, Value ids) const {
    const std::optional<Array>& fixed = ids.node().constant;
    if (!fixed || fixed->size() != 1 || bad_ids != "error") return std::nullopt;
    const int along = normalize_axis(axis, table.rank());
    const Dim rows = table.shape()[along];
    const int64_t id = fixed->integer(0);
    if (!(id < 0 ? rows + id : rows - id - 1).is_nonnegative()) return std::nullopt;
    Shape shape = without(table.shape(), {along});
    shape.insert(shape.begin() + along, ids.rank(), 1);
    return reshape(slice(table, along, id < 0 ? rows + id : id, 1), shape);
  }

  std::optional<Array> draw(int operand, std::span<const TensorType> types, Random& random) const {
    if (operand != 1) return std::nullopt;
    return draw_ids(types[1], {types[0].shape[normalize_axis(axis, types[0].rank())]}, random);
  }
};

const Op<Gather> gather_op{{.name = "gather",
                            .onnx = "Gather",
                            .examples = {{{f32({11, 37}), i64({"n"})}},
                                         {{f16({3, 50}), i32({2, "n"})}, {{"axis", 1}}},
                                         {{f32({5, "n"}), i64({})}, {{"bad_ids", "zeros"}}}}}};

struct GatherNd {
  int64_t batch_dims = 0;
  void attributes(Attributes& a) { a.integer("batch_dims", batch_dims); }

  /// The axes of the data that the ids index.
  [[nodiscard]] Axes indexed(const TensorType& data, const TensorType& ids) const {
    require(batch_dims >= 0 && batch_dims < ids.rank() && ids.shape.back().value() >= 1 &&
                batch_dims + ids.shape.back().value() <= data.rank(),
            "ids of shape {} with batch_dims = {} cannot index {}", ids.shape, batch_dims, data);
    return axis_range(static_cast<int>(batch_dims),
                      static_cast<int>(batch_dims + ids.shape.back().value()));
  }

  [[nodiscard]] Tensor algorithm(const Tensor& data, const Tensor& ids) const {
    require_ids(ids);
    const Axes axes = indexed(data.type(), ids.type());
    for (int axis = 0; axis < batch_dims; ++axis) {
      require_equal(data.extent(axis), ids.extent(axis),
                    fmt::format("the batch axes of {} and {} differ", data.shape(), ids.shape()));
    }
    const Shape limits = only(data.shape(), axes);
    const auto valid = [&](const Index& i) {
      const Index each(limits.begin(), limits.end());
      return in_range(ids(i), each.size() == 1 ? each[0] : Halide::mux(i.back(), each));
    };
    require_each(ids, valid,
                 {"id ", " at position ",
                  fmt::format(" is out of range for table {:?}, whose indexed axes are {}",
                              data.label(), limits)});

    const Axes lookups = axis_range(0, ids.rank() - 1);
    const Shape slab = without(data.shape(), axis_range(0, axes.back() + 1));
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
    return draw_ids(types[1], only(types[0].shape, indexed(types[0], types[1])), random);
  }
};

const Op<GatherNd> gather_nd_op{
    {.name = "gather_nd",
     .onnx = "GatherND",
     .examples = {{{f32({5, 7, "n"}), i64({19, 2})}},
                  {{i32({"n", 6}), i64({"n", 3, 1})}, {{"batch_dims", 1}}}}}};

}  // namespace

Value gather(Value table, Value ids, int axis, BadIds bad_ids) {
  return gather_op({axis, bad_ids == BadIds::zeros ? "zeros" : "error"}, table, ids);
}

Value gather_nd(Value data, Value ids, int batch_dims) {
  return gather_nd_op({batch_dims}, data, ids);
}

}  // namespace fusewright
