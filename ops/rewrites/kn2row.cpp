#include <fusewright/ops/rewrites/kn2row.h>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {

bool has_few_filters(const Node& conv) {
  constexpr int max_filters = 4;
  constexpr int max_taps = 11;
  constexpr int least_depth = 24;
  const Shape& weights = conv.operands[1].shape();
  const Shape& strides = attribute<Shape>(conv, "strides");
  // Each tap is computed for the whole width of the padded image.
  const bool fills_width =
      typical_value(2 * conv.types[0].shape.back() - conv.operands[0].shape().back()) >= 0;
  return fills_width && conv.types[0].dtype == DType::f32 && conv.operands.size() == 2 &&
         is_constant(weights) && attribute<int64_t>(conv, "group") == 1 &&
         (strides.empty() || strides.back() == 1) && weights[0].value() <= max_filters &&
         weights.back().value() > 2 && weights.back().value() <= max_taps &&
         product(weights).value() >= (weights[0] * weights.back() * least_depth).value();
}

Value convolve_by_taps(Value image, Value weights, Attrs attrs) {
  const int x = image.rank() - 2;
  const Dim taps = weights.shape()[x - 1];
  const Dim filters = weights.shape().back();
  const Shape& dilations = std::get<Shape>(attrs.at("dilations"));
  const Dim dilation = dilations.empty() ? 1 : dilations.back();
  const Shape folded = with(with(weights.shape(), x - 1, 1), x + 1, taps * filters);
  const Value parts =
      image.graph().apply(find_op("channels_last_conv"),
                          {image, reshape(moveaxis(weights, x - 1, x), folded)}, attrs)[0];
  const Dim width = image.shape()[x] - (taps - 1) * dilation;
  const auto part = [&](int tap) {
    return slice(slice(parts, x, tap * dilation, width), x + 1, tap * filters, filters);
  };
  Value total = part(0);
  for (int tap = 1; tap < taps.value(); ++tap) total = total + part(tap);
  return total;
}

}  // namespace fusewright
