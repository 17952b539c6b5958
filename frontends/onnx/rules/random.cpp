// Rules for the ops that draw random numbers.
#include <bit>

#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/frontends/onnx/tensor_proto.h>

namespace fusewright::onnx {
namespace {

/// Nodes without a seed are seeded by their places in the graph, so that they differ.
Value key_for(NodeView& n) {
  const std::optional<double> seed = n.find<double>("seed");
  return random_key(n.graph(),
                    seed ? std::bit_cast<int64_t>(*seed) : std::ssize(n.graph().nodes()));
}

DType result_dtype(NodeView& n, DType fallback) {
  const std::optional<int64_t> given = n.find<int64_t>("dtype");
  return given ? dtype_of(*given) : fallback;
}

/// That of the attributes, or else of the operand.
TensorType drawn_type(NodeView& n) {
  if (n.has(0)) return {result_dtype(n, n[0].dtype()), n[0].shape()};
  const auto shape = n.get<std::vector<int64_t>>("shape");
  return {result_dtype(n, DType::f32), Shape(shape.begin(), shape.end())};
}

Values normal_rule(NodeView& n) {
  const auto [dtype, shape] = drawn_type(n);
  const Value unit = random_normal(key_for(n), shape, widen(dtype));
  return {cast(unit * n.number("scale", 1) + n.number("mean", 0), dtype)};
}

Values uniform_rule(NodeView& n) {
  const auto [dtype, shape] = drawn_type(n);
  const double low = n.number("low", 0);
  const Value unit = random_uniform(key_for(n), shape, widen(dtype));
  return {cast(unit * (n.number("high", 1) - low) + low, dtype)};
}

Values bernoulli(NodeView& n) {
  const Value p = widen(n[0]);
  return {cast(less(random_uniform(key_for(n), p.shape(), p.dtype()), p), drawn_type(n).dtype)};
}

/// A sample is the number of classes whose cumulative probability it passes.
Values multinomial(NodeView& n) {
  require(n[0].rank() == 2, "takes [batch, classes], not {}", n[0].type());
  const Value totals = expand_dims(cumsum(cast(softmax(widen(n[0])), DType::f64), 1), 1);
  const Dim last = n[0].shape()[1] - 1;
  const Shape shape{n[0].shape()[0], n.integer("sample_size", 1), 1};
  const Value level = random_uniform(key_for(n), shape, DType::f64) * slice(totals, 2, last, 1);
  const Value passed = less_equal(slice(totals, 2, 0, last), level);
  return {sum(cast(passed, result_dtype(n, DType::i32)), {2})};
}

}  // namespace

Rules random_rules() {
  return {
      {"Bernoulli", bernoulli},        {"Multinomial", multinomial},
      {"RandomNormal", normal_rule},   {"RandomNormalLike", normal_rule},
      {"RandomUniform", uniform_rule}, {"RandomUniformLike", uniform_rule},
  };
}

}  // namespace fusewright::onnx
