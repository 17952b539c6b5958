// After a convolution or a matrix product with constant weights, any run of steps that scale and
// shift each channel by constants is one scaling of the weights and one bias.
#include <algorithm>
#include <cmath>
#include <ranges>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {
namespace {

constexpr size_t most_steps = 6;

struct Step {
  Value result;
  Value constant;
};

/// The constant operand of one step, and the other.
std::optional<std::pair<Value, Value>> as_step(Value value) {
  const bool commutes = is_op(value, "add") || is_op(value, "multiply");
  if (!commutes && !is_op(value, "subtract") && !is_op(value, "divide")) return std::nullopt;
  for (const size_t side : {1, 0}) {
    const Value constant = unbroadcast(operand_of(value, side));
    if ((side == 1 || commutes) && storage_of(constant).node().constant) {
      return {{constant, operand_of(value, 1 - side)}};
    }
  }
  return std::nullopt;
}

/// y = scale * x + shift, for each channel.
struct Affine {
  std::vector<double> scale, shift;

  /// False unless the step's constant is one finite number for each channel, or one for all.
  bool then(const Step& step, int channel_axis) {
    const std::vector<double> numbers = storage_of(step.constant).node().constant.value().numbers();
    const int own_axis = channel_axis - (step.result.rank() - step.constant.rank());
    const bool per_channel = own_axis >= 0 && step.constant.shape()[own_axis] == scale.size() &&
                             numbers.size() == scale.size();
    if (!per_channel && numbers.size() != 1) return false;
    for (size_t c = 0; c < scale.size(); ++c) {
      const double number = numbers[per_channel ? c : 0];
      if (is_op(step.result, "add") || is_op(step.result, "subtract")) {
        shift[c] += is_op(step.result, "add") ? number : -number;
      } else {
        const double factor = is_op(step.result, "multiply") ? number : 1 / number;
        scale[c] *= factor;
        shift[c] *= factor;
      }
      if (!std::isfinite(scale[c]) || !std::isfinite(shift[c])) return false;
    }
    return true;
  }
};

std::optional<Value> fold_batch_norm(Match& match) {
  const DType dtype = match.root.dtype();
  if (dtype != DType::f32 && dtype != DType::f64) return std::nullopt;
  std::vector<Step> steps;
  Value product = match.root;
  for (auto step = as_step(product); step && steps.size() < most_steps; step = as_step(product)) {
    steps.push_back({product, step->first});
    product = step->second;
  }
  // A scaling by one number is as cheap in the epilogue, and spares a copy of the weights.
  const auto scales_channels = [](const Step& step) {
    return (is_op(step.result, "multiply") || is_op(step.result, "divide")) &&
           !number_in(step.constant);
  };
  const bool is_conv = is_op(product, "unpadded_conv");
  if ((!is_conv && !is_op(product, "batch_matmul")) || !constant_under(operand_of(product, 1)) ||
      std::ranges::none_of(steps, scales_channels)) {
    return std::nullopt;
  }
  const int axis = is_conv ? 1 : product.rank() - 1;
  const Dim& channels = product.shape()[axis];
  if (!channels.is_constant()) return std::nullopt;
  Affine affine{std::vector<double>(channels.value(), 1), std::vector<double>(channels.value(), 0)};
  for (const Step& step : std::views::reverse(steps)) {
    if (!affine.then(step, axis)) return std::nullopt;
  }

  const Value weights = match.keep(unbroadcast(operand_of(product, 1)));
  Graph& graph = weights.graph();
  const auto per_channel = [&](const std::vector<double>& numbers, int trailing) {
    return graph.constant(Array({dtype, joined(Shape{channels}, Shape(trailing, 1))}, numbers));
  };
  const Value scaled = weights * per_channel(affine.scale, is_conv ? weights.rank() - 1 : 0);
  const Value y = graph.apply(
      *product.node().op,
      {match.keep(operand_of(product)), broadcast_to(scaled, operand_of(product, 1).shape())},
      product.node().attrs)[0];
  return y + per_channel(affine.shift, y.rank() - 1 - axis);
}

const bool registered =
    register_rewrite({"foldable batch norm", Rewrite::folding, fold_batch_norm});

}  // namespace
}  // namespace fusewright
