// A pointwise convolution is linear in each pixel, so an average pool after it can come before it,
// and leave it fewer pixels. DenseNet's transitions are written the other way round.
#include <algorithm>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {
namespace {

bool is_pointwise_conv(Value value) {
  if (!is_op(value, "unpadded_conv") || value.node().operands.size() != 2) return false;
  return product(without(operand_of(value, 1).shape(), {0, 1})) == 1 &&
         without(operand_of(value).shape(), {1}) == without(value.shape(), {1});
}

/// Whether `value` repeats one number for each channel of an image.
bool is_bias(Value value) {
  const Shape& own = unbroadcast(value).shape();
  const size_t spatial = std::min<size_t>(value.rank() - 2, own.size());
  return product({own.end() - static_cast<ptrdiff_t>(spatial), own.end()}) == 1;
}

std::optional<Value> pool_first(Match& match) {
  const Value mean = match.root;
  if (!is_op(mean, "mean") || (mean.dtype() != DType::f32 && mean.dtype() != DType::f64))
    return std::nullopt;
  const Value windows = operand_of(mean);
  if (!is_op(windows, "sliding_windows")) return std::nullopt;
  const Value image = operand_of(windows);
  const bool has_bias = is_op(image, "add") && is_bias(operand_of(image, 1));
  const Value conv = has_bias ? operand_of(image) : image;
  const std::optional<Rows>& rows = mean.node().access.rows;
  if (!is_pointwise_conv(conv) || mean.rank() != image.rank() || !rows ||
      rows->axes != axis_range(image.rank(), windows.rank())) {
    return std::nullopt;
  }
  if (2 * typical_value(product(mean.shape())) > typical_value(product(image.shape())))
    return std::nullopt;
  const auto again = [](Value old, const std::vector<Value>& operands) {
    return operands[0].graph().apply(*old.node().op, operands, old.node().attrs)[0];
  };
  const Value pooled = again(mean, {again(windows, {match.keep(operand_of(conv))})});
  const Value y = again(conv, {pooled, match.keep(operand_of(conv, 1))});
  return has_bias ? y + match.keep(unbroadcast(operand_of(image, 1))) : y;
}

const bool pooling_rewrites =
    register_rewrite({"pool of a pointwise convolution", Rewrite::rounding, pool_first});

}  // namespace
}  // namespace fusewright
