// Rules for the ops of detectors and spatial transformers.
#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/ops/nn.h>
#include <fusewright/runtime/dims.h>

namespace fusewright::onnx {
namespace {

Values nms_rule(NodeView& n) {
  const auto given = [&](size_t operand) {
    return n.has(operand) && product(n[operand].shape()) != 0 ? n.optional(operand) : std::nullopt;
  };
  Dim limit = 0;
  if (given(2)) {
    const std::optional<Elements> known = n.known().find(n[2]);
    limit = known && known->size() == 1 ? known->at(0) : measure(n[2]);
  }
  return {non_max_suppression(
      n[0], n[1],
      {limit.is_constant() ? min(limit, runtime::max_extent) : limit,
       given(3).value_or(scalar(n.graph(), 0, DType::f32)), given(4), n.flag("center_point_box")})};
}

Values roi_align_rule(NodeView& n) {
  Attrs attrs = n.attrs();
  if (n.opset() < 16) attrs.emplace("coordinate_transformation_mode", "output_half_pixel");
  return {call("roi_align", n.operands(), attrs)};
}

Values grid_sample_rule(NodeView& n) {
  const std::string mode = n.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  return {grid_sample(n[0], n[1], mode.starts_with("bi") ? mode.substr(2) : mode,
                      n.choice("padding_mode", {"zeros", "border", "reflection"}),
                      n.flag("align_corners"))};
}

Values affine_grid_rule(NodeView& n) {
  return {call("affine_grid", {n[0]},
               {{"size", n.sizes(1)}, {"align_corners", n.integer("align_corners", 0)}})};
}

Values deform_conv_rule(NodeView& n) {
  n.ignore({"kernel_shape"});
  const Value bias = n.has(3) ? n[3] : broadcast_to(scalar_like(n[1], 0), {n[1].shape()[0]});
  return {call("deform_conv", with_optional({n[0], n[1], n[2], bias}, n.optional(4)), n.attrs())};
}

}  // namespace

Rules detection_rules() {
  return {
      {"AffineGrid", affine_grid_rule}, {"DeformConv", deform_conv_rule},
      {"GridSample", grid_sample_rule}, {"NonMaxSuppression", nms_rule},
      {"RoiAlign", roi_align_rule},
  };
}

}  // namespace fusewright::onnx
