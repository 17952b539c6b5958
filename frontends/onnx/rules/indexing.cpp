// Rules for the ops that index by data, or whose results have sizes that depend on it.
#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/ops/ops.h>

namespace fusewright::onnx {
namespace {

Values top_k_rule(NodeView& n) {
  n.ignore({"sorted"});
  const Dim k = n.has(1) ? n.size(1) : n.get<int64_t>("k");
  const auto [values, positions] = top_k(n[0], k, n.axis(-1), n.flag("largest", true));
  return {values, positions};
}

Values one_hot_rule(NodeView& n) {
  const Shape depth = n.known().dims(cast(n[1], DType::i64), KnownValues::Sign::nonnegative);
  require(depth.size() == 1 && n[2].shape() == Shape{2}, "takes one depth and two values");
  const Value hot =
      moveaxis(one_hot(n[0], depth[0]), -1, normalize_axis(n.integer("axis", -1), n[0].rank() + 1));
  return {where(hot, slice(n[2], 0, 1, 1), slice(n[2], 0, 0, 1))};
}

Values unique_rule(NodeView& n) {
  const bool has_axis = n.find<int64_t>("axis").has_value();
  const auto [values, first, inverse, counts] =
      unique(has_axis ? n[0] : reshape(n[0], {product(n[0].shape())}), has_axis ? n.axis(0) : 0,
             n.flag("sorted", true));
  return {values, first, inverse, counts};
}

Values nonzero(NodeView& n) {
  Value flat = true_positions(reshape(cast(n[0], DType::boolean), {product(n[0].shape())}));
  if (n[0].rank() == 0) return {broadcast_to(flat, {0, flat.shape()[0]})};
  Values coordinates;
  for (int axis = n[0].rank() - 1; axis > 0; --axis) {
    const Value extent = scalar(n.graph(), n[0].shape()[axis]);
    const Value outer = flat / extent;
    coordinates.insert(coordinates.begin(), expand_dims(flat - outer * extent, 0));
    flat = outer;
  }
  coordinates.insert(coordinates.begin(), expand_dims(flat, 0));
  return {concat(coordinates, 0)};
}

Values compress(NodeView& n) {
  require(n[1].dtype() == DType::boolean && n[1].rank() == 1,
          "the condition is {} but must be a vector of bool", n[1].type());
  if (n.find<int64_t>("axis")) return {gather(n[0], true_positions(n[1]), n.axis(0))};
  return {gather(reshape(n[0], {product(n[0].shape())}), true_positions(n[1]))};
}

/// A vector, shaped to lie along `axis` of a tensor of `rank`.
Value along(Value vector, int axis, int rank) {
  require(vector.rank() == 1, "{:?} is {} but must be a vector", vector.label(), vector.type());
  return reshape(vector, with(Shape(rank, 1), axis, vector.shape()[0]));
}

Values reverse_sequence(NodeView& n) {
  const int rank = n[0].rank();
  const int time = normalize_axis(n.integer("time_axis", 0), rank);
  const Value length = along(n[1], normalize_axis(n.integer("batch_axis", 1), rank), rank);
  const Value step = along(arange(n.graph(), n[0].shape()[time]), time, rank);
  const Value source = where(less(step, length), length - 1 - step, step);
  return {gather_elements(n[0], broadcast_to(source, n[0].shape()), time)};
}

Values tensor_scatter(NodeView& n) {
  const int axis = n.axis(-2);
  const int rank = n[0].rank();
  require(n[1].rank() == rank, "cannot write {} into {}", n[1].type(), n[0].type());
  if (n.choice("mode", {"linear", "circular"}) == "linear")
    return {update_slice(n[0], n[1], axis, 0, n.optional(2))};
  Value places = along(arange(n.graph(), n[1].shape()[axis]), axis, rank);
  if (n.has(2)) places = places + along(n[2], 0, rank);
  places = remainder(places, scalar(n.graph(), n[0].shape()[axis]));
  return {scatter_elements(n[0], broadcast_to(places, n[1].shape()), n[1], axis)};
}

/// Each row is multiplied by the matrices that its ids choose.
Values grouped_matmul(NodeView& n) {
  const char* equation = n.flag("transB") ? "mk,msnk->msn" : "mk,mskn->msn";
  const Value products = einsum(equation, {n[0], gather(n[1], n[2])});
  return {n.has(3) ? products + gather(n[3], n[2]) : products};
}

}  // namespace

Rules indexing_rules() {
  return {
      {"Compress", compress},
      {"Gather", [](NodeView& n) { return Values{gather(n[0], n[1], n.axis(0), n.bad_ids())}; }},
      {"GroupedMatMul", grouped_matmul},
      {"NonZero", nonzero},
      {"OneHot", one_hot_rule},
      {"ReverseSequence", reverse_sequence},
      {"Scatter",
       [](NodeView& n) { return Values{scatter_elements(n[0], n[1], n[2], n.axis(0))}; }},
      {"TensorScatter", tensor_scatter},
      {"TopK", top_k_rule},
      {"Unique", unique_rule},
  };
}

}  // namespace fusewright::onnx
