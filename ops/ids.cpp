#include <fusewright/ops/ids.h>

#include <algorithm>
#include <array>

#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

void check_rows(const Tensor& ids, const std::string& table, const Dim& rows) {
  require_ids(ids);
  require_each(ids, [&](const Index& i) { return in_range(ids(i), rows); },
               {"id ", " at position ",
                fmt::format(" is out of range for table {:?}, which has {} rows", table, rows)});
}

struct ShiftIds : IdPolicy {
  Shape rows{1, 0, 1};  // how many there are, the first of this run, and its length
  std::string table;
  void attributes(Attributes& a) {
    IdPolicy::attributes(a);
    a.dims("rows", rows);
    a.text("table", table);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& ids) const {
    require(rows.size() == 3, "the rows must be [all, start, count] but are {}", rows);
    require_at_least(rows[0], 1, fmt::format("table {:?} has no rows", table));
    bad_ids == "error" ? check_rows(ids, table, rows[0]) : require_ids(ids);
    return compute("y", ids.shape(), [&](const Index& i) {
      // Counted from 1, so that the 0 of a bad id lies before every run.
      const Expr row = look_up(ids(i), rows[0], [](const Expr& r) { return r + 1; }) - 1 - rows[1];
      return Halide::select(row < 0, rows[2], row);
    });
  }

  std::optional<Array> draw(int /*operand*/, std::span<const TensorType> types,
                            Random& random) const {
    return draw_ids(types[0], {rows[0]}, random);
  }
};

const Op<ShiftIds> shift_ids_op{
    {.name = "shift_ids", .examples = {{{i64({"n", 3})}, {{"rows", Shape{11, 4, 4}}}}}}};

}  // namespace

Value IdPolicy::shifted(Value ids, const Shard& table, int axis) const {
  const Shape rows{table.whole[axis], table.start[axis], table.value.shape()[axis]};
  return shift_ids_op({*this, rows, table.value.label()}, ids);
}

// Ids are compared at 64 bits: narrowing first would make a huge one look valid.
Expr in_range(const Expr& id, const Expr& rows) {
  return cast(DType::i64, id) >= -cast(DType::i64, rows) && cast(DType::i64, id) < rows;
}

Expr row_of(const Expr& id, const Dim& rows) {
  const Expr narrow = cast(DType::i32, id);
  return Halide::clamp(Halide::select(narrow < 0, narrow + rows, narrow), 0, max(rows - 1, 0));
}

void require_ids(const Tensor& ids) {
  require(is_integer(ids.dtype()) && ids.dtype() != DType::u64,
          "ids are {} but must be integers that fit in i64", ids.type());
}

Array draw_ids(const TensorType& type, const Shape& limits, Random& random) {
  Array ids(type);
  if (limits.empty()) return ids;
  const uint64_t type_limit = uint64_t{1} << (8U * size_of(type.dtype) - 1);
  for (int64_t i = 0; i < ids.size(); ++i) {
    const uint64_t limit = std::clamp<uint64_t>(limits[i % limits.size()].value(), 1, type_limit);
    ids.set_integer(i, static_cast<int64_t>(random() % limit));
  }
  return ids;
}

void check_ids(const Tensor& ids, const Tensor& table, int axis) {
  check_rows(ids, table.label(), table.extent(axis));
}

const char* name_of(BadIds policy) {
  constexpr std::array names{"error", "zeros", "clamp"};
  return names.at(static_cast<size_t>(policy));
}

void IdPolicy::enforce(const Tensor& ids, const Tensor& table, int axis) const {
  if (bad_ids == "error") return check_ids(ids, table, axis);
  require_ids(ids);
  require_at_least(table.extent(axis), 1, fmt::format("table {:?} has no rows", table.label()));
}

Expr IdPolicy::look_up(const Expr& id, const Dim& rows,
                       const std::function<Expr(const Expr&)>& read) const {
  if (bad_ids == "clamp") {
    const Expr count = dim_as(DType::i64, rows);
    return read(row_of(Halide::clamp(cast(DType::i64, id), -count, count - 1), rows));
  }
  const Expr value = read(row_of(id, rows));
  return bad_ids == "error" ? value : Halide::select(in_range(id, rows), value, number(value, 0));
}

void check_coordinates(const Tensor& ids, const Tensor& table, const Axes& axes) {
  require_ids(ids);
  const Shape limits = only(table.shape(), axes);
  const auto valid = [&](const Index& i) {
    const Index each(limits.begin(), limits.end());
    return in_range(ids(i), each.size() == 1 ? each[0] : Halide::mux(i.back(), each));
  };
  if (axes.empty()) return;
  require_each(ids, valid,
               {"id ", " at position ",
                fmt::format(" is out of range for table {:?}, whose indexed axes are {}",
                            table.label(), limits)});
}

Axes indexed_axes(const TensorType& data, const TensorType& ids, int64_t batch_dims) {
  require(batch_dims >= 0 && batch_dims < ids.rank() &&
              batch_dims + ids.shape.back().value() <= data.rank(),
          "ids of shape {} cannot index {} after its first {} axes", ids.shape, data, batch_dims);
  return axis_range(static_cast<int>(batch_dims),
                    static_cast<int>(batch_dims + ids.shape.back().value()));
}

void require_along_axis(const Tensor& ids, const Tensor& data, int axis) {
  const std::string mismatch =
      fmt::format("ids of shape {} cannot index {} along axis {}", ids.shape(), data.shape(), axis);
  require(ids.rank() == data.rank(), "{}", mismatch);
  for (const int other : without(axis_range(0, data.rank()), {axis})) {
    require_at_least(data.extent(other), ids.extent(other), mismatch);
  }
}

}  // namespace fusewright
