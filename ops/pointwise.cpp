#include <fusewright/ops/pointwise.h>

#include <algorithm>

#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

template <typename Operand>
Shape common_shape(const std::vector<Operand>& operands) {
  Shape shape;
  for (const Operand& operand : operands) shape = broadcast_shapes(shape, operand.shape());
  return shape;
}

}  // namespace

void require_dtypes(const std::vector<Tensor>& operands, Takes takes) {
  const DType dtype = operands[0].dtype();
  for (const Tensor& operand : operands) {
    require(operand.dtype() == dtype, "{:?} is {} but {:?} is {}; add a cast of {:?} to {}",
            operands[0].label(), dtype, operand.label(), operand.dtype(), operand.label(), dtype);
  }
  require(takes != Takes::numbers || dtype != DType::boolean, "takes numbers, not bool");
  require(takes != Takes::floats || is_float(dtype), "takes a floating-point type, not {}", dtype);
  require(takes != Takes::integers || is_integer(dtype), "takes an integer type, not {}", dtype);
  require(takes != Takes::booleans || dtype == DType::boolean, "takes bool, not {}", dtype);
}

void Multiplicands::check(const Tensor& a, const Tensor& b) const {
  if (!of_bytes) return require_dtypes({a, b}, Takes::numbers);
  for (const DType dtype : {a.dtype(), b.dtype()})
    require(dtype == DType::u8 || dtype == DType::i8, "takes u8 or i8, not {}", dtype);
}

Tensor map_elements(const std::vector<Tensor>& operands,
                    const std::function<Expr(const std::vector<Expr>&)>& function) {
  const Shape shape = common_shape(operands);
  return compute("y", shape, [&](const Index& i) {
    std::vector<Expr> elements;
    elements.reserve(operands.size());
    for (const Tensor& operand : operands) elements.push_back(broadcast(operand, shape)(i));
    return function(elements);
  });
}

std::optional<Value> with_explicit_broadcasts(std::string_view op, std::vector<Value> operands) {
  const Shape shape = common_shape(operands);
  if (std::ranges::all_of(operands, [&](Value x) { return x.shape() == shape; })) {
    return std::nullopt;
  }
  for (Value& operand : operands) operand = broadcast_to(operand, shape);
  return call(op, operands);
}

Value call(std::string_view op, const std::vector<Value>& operands, const Attrs& attrs) {
  require(!operands.empty(), "{} needs an operand; use Graph::apply", op);
  return operands[0].graph().apply(find_op(op), operands, attrs)[0];
}

Value lowest_like(Value x) {
  Array lowest({x.dtype(), {}});
  if (is_float(x.dtype())) lowest.set_number(0, -std::numeric_limits<double>::infinity());
  if (kind_of(x.dtype()) == DTypeKind::signed_integer) {
    lowest.set_integer(0, INT64_MIN >> (64 - 8 * size_of(x.dtype())));
  }
  return x.graph().constant(lowest);
}

Value scalar_like(Value like, double value) {
  Array scalar({like.dtype(), {}}, {value});
  require(is_float(like.dtype()) || scalar.number(0) == value, "{} is no value of type {}", value,
          like.dtype());
  return like.graph().constant(std::move(scalar));
}

}  // namespace fusewright
