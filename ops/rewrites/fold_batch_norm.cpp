// After a convolution or a matrix product with constant weights, any run of steps that scale and
// shift each channel by constants is one scaling of the weights and one bias.
#include <algorithm>
#include <cmath>
#include <ranges>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {
namespace {

constexpr size_t max_steps = 6;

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

/// y = scale * x + shift, for one channel.
struct Affine {
  double scale = 1, shift = 0;
  double least_scale = 1;    ///< In magnitude, after any step.
  double largest_shift = 0;  ///< The same, in the units of x.

  /// False if the steps so far could overflow or underflow where their product does not.
  bool then(double factor, double addend) {
    constexpr double widest = 0x1p40;
    scale *= factor;
    shift = shift * factor + addend;
    least_scale = std::min(least_scale, std::abs(scale));
    if (scale != 0) largest_shift = std::max(largest_shift, std::abs(shift / scale));
    return std::isfinite(shift) && std::abs(scale) <= widest * least_scale;
  }

  /// Adding a large number and taking it away again rounds x, and a model may count on that.
  [[nodiscard]] bool cancels() const {
    const double cancelled = largest_shift * std::abs(scale) / std::abs(shift);
    return largest_shift > 0 && cancelled > (largest_shift > 0x1p10 ? 0x1p4 : 0x1p22);
  }
};

struct Channels {
  std::vector<Affine> all;

  [[nodiscard]] std::vector<double> each(double Affine::* field) const {
    std::vector<double> numbers;
    std::ranges::transform(all, std::back_inserter(numbers), field);
    return numbers;
  }

  /// False unless the step's constant is one moderate number for each channel, or one for all.
  bool then(const Step& step, int channel_axis) {
    const std::vector<double> numbers = storage_of(step.constant).node().constant.value().numbers();
    const int own_axis = channel_axis - (step.result.rank() - step.constant.rank());
    const bool per_channel = own_axis >= 0 && step.constant.shape()[own_axis] == all.size() &&
                             numbers.size() == all.size();
    if (!per_channel && numbers.size() != 1) return false;
    for (size_t c = 0; c < all.size(); ++c) {
      const double number = numbers[per_channel ? c : 0];
      const bool is_moderate = is_op(step.result, "add")        ? all[c].then(1, number)
                               : is_op(step.result, "subtract") ? all[c].then(1, -number)
                               : is_op(step.result, "multiply") ? all[c].then(number, 0)
                                                                : all[c].then(1 / number, 0);
      if (!is_moderate) return false;
    }
    return true;
  }
};

std::optional<Value> fold_batch_norm(Match& match) {
  const DType dtype = match.root.dtype();
  if (dtype != DType::f32 && dtype != DType::f64) return std::nullopt;
  std::vector<Step> steps;
  Value product = match.root;
  for (auto step = as_step(product); step && steps.size() < max_steps; step = as_step(product)) {
    steps.push_back({product, step->first});
    product = step->second;
  }
  // A scaling by one number is as cheap in the epilogue, and spares a copy of the weights.
  const auto scales_channels = [](const Step& step) {
    return (is_op(step.result, "multiply") || is_op(step.result, "divide")) &&
           !number_in(step.constant);
  };
  const bool is_conv = is_op(product, "unpadded_conv");
  if ((!is_conv && !is_op(product, "batch_matmul")) || product.node().operands.size() != 2 ||
      !constant_under(operand_of(product, 1)) || std::ranges::none_of(steps, scales_channels)) {
    return std::nullopt;
  }
  const int axis = is_conv ? 1 : product.rank() - 1;
  const Dim& channels = product.shape()[axis];
  if (!channels.is_constant()) return std::nullopt;
  Channels affine{std::vector<Affine>(channels.value())};
  for (const Step& step : std::views::reverse(steps)) {
    if (!affine.then(step, axis)) return std::nullopt;
  }
  if (std::ranges::any_of(affine.all, &Affine::cancels)) return std::nullopt;

  const Value weights = match.keep(unbroadcast(operand_of(product, 1)));
  Graph& graph = weights.graph();
  const auto per_channel = [&](const std::vector<double>& numbers, int trailing) {
    return graph.constant(Array({dtype, joined(Shape{channels}, Shape(trailing, 1))}, numbers));
  };
  const Value scaled =
      weights * per_channel(affine.each(&Affine::scale), is_conv ? weights.rank() - 1 : 0);
  const Value y = graph.apply(
      *product.node().op,
      {match.keep(operand_of(product)), broadcast_to(scaled, operand_of(product, 1).shape())},
      product.node().attrs)[0];
  return y + per_channel(affine.each(&Affine::shift), y.rank() - 1 - axis);
}

const bool folding_rewrites =
    register_rewrite({"foldable batch norm", Rewrite::folding, fold_batch_norm});

}  // namespace
}  // namespace fusewright
