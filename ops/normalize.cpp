#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

struct Softmax {
  int64_t axis = -1;
  bool zero_if_masked = false;  // a row that is all -inf gives zeros, and not NaN
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.flag("zero_if_masked", zero_if_masked);
  }

  /// ONNX defines softmax by steps whose results have the operand's type, and holds f16 to one last
  /// place of that. So those are rounded, unless the sum of a long row would overflow.
  static Expr as_defined(DType dtype, const Expr& step) {
    if (dtype != DType::f16) return step;
    return Halide::select(step < 65504, widen(cast(dtype, step)), step);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require_dtypes({x}, Takes::floats);
    const Axes row{normalize_axis(axis, x.rank())};
    const Tensor peak =
        reduce("peak", Combiner::max, x.shape(), row, [&](const Index& i) { return widen(x(i)); });
    const Tensor weight = compute("weight", x.shape(), [&](const Index& i) {
      return as_defined(x.dtype(), math::exp_of_nonpositive(widen(x(i)) - peak(without(i, row))));
    });
    const Tensor total = sum("total", x.shape(), row, weight);
    Tensor y = compute("y", x.shape(), [&](const Index& i) {
      const Expr divisor = as_defined(x.dtype(), total(without(i, row)));
      const Expr share = x.dtype() == DType::f16 ? weight(i) / divisor : weight(i) * (1 / divisor);
      const Expr masked = peak(without(i, row)) == identity_of(Combiner::max, peak.dtype());
      return cast(x.dtype(), zero_if_masked ? Halide::select(masked, 0, share) : share);
    });
    declare_softmax(y, x, row[0], zero_if_masked);
    return y;
  }
};

const Op<Softmax> softmax_op{
    {.name = "softmax", .examples = {{{f32({"m", "n"})}}, {{f16({2, 5, 37})}, {{"axis", 1}}}}}};

struct LogSoftmax {
  int64_t axis = -1;
  void attributes(Attributes& a) { a.axis("axis", axis); }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require_dtypes({x}, Takes::floats);
    const Axes row{normalize_axis(axis, x.rank())};
    const Tensor peak =
        reduce("peak", Combiner::max, x.shape(), row, [&](const Index& i) { return widen(x(i)); });
    const Body gap = [&](const Index& i) { return widen(x(i)) - peak(without(i, row)); };
    // The peak's own 1 stays out of the sum, or a confident row would round to a loss of 0.
    const Tensor peaks = sum("peaks", x.shape(), row,
                             [&](const Index& i) { return cast(peak.dtype(), gap(i) == 0); });
    const Tensor others = sum("others", x.shape(), row, [&](const Index& i) {
      return Halide::select(gap(i) == 0, 0, math::exp_of_nonpositive(gap(i)));
    });
    return compute("y", x.shape(), [&](const Index& i) {
      const Index at = without(i, row);
      return cast(x.dtype(), gap(i) - math::log1p(others(at) + (peaks(at) - 1)));
    });
  }
};

const Op<LogSoftmax> log_softmax_op{{.name = "log_softmax", .examples = {{{f32({"m", "n"})}}}}};

/// What the norms share: statistics over the axes from `axis` on, kept in at least f32.
struct Norm {
  int64_t axis = -1;
  double epsilon = 1e-5;
  int64_t stash_type = 1;  // ONNX's choice of precision for the statistics, which we meet or exceed
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.number("epsilon", epsilon);
    a.integer("stash_type", stash_type);
  }

  [[nodiscard]] Axes row_of(const Tensor& x) const {
    require_dtypes({x}, Takes::floats);
    return axis_range(normalize_axis(axis, x.rank()), x.rank());
  }

  [[nodiscard]] Tensor row_mean(const std::string& name, const Tensor& x, const Body& term) const {
    const Tensor total = sum(name, x.shape(), row_of(x), term);
    const Dim count = product(only(x.shape(), row_of(x)));
    return compute(name + "_mean", total.shape(), [&](const Index& i) { return total(i) / count; });
  }

  [[nodiscard]] Tensor inverse_rms(const Tensor& x, const Body& term) const {
    const Tensor squares =
        row_mean("squares", x, [&](const Index& i) { return term(i) * term(i); });
    return compute("inverse_rms", squares.shape(), [&](const Index& i) {
      return 1 / Halide::sqrt(squares(i) + literal(squares.dtype(), epsilon));
    });
  }
};

struct RmsNorm : Norm {
  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& scale) const {
    require_dtypes({scale}, Takes::floats);
    const Tensor inverse = inverse_rms(x, [&](const Index& i) { return widen(x(i)); });
    const Tensor scales = broadcast(scale, x.shape());
    return compute("y", x.shape(), [&](const Index& i) {
      const Expr normal = widen(x(i)) * inverse(without(i, row_of(x)));
      return cast(scale.dtype(), normal * widen(scales(i)));
    });
  }
};

const Op<RmsNorm> rms_norm_op{{.name = "rms_norm",
                               .onnx = "RMSNormalization",
                               .operands = {"input", "scale"},
                               .examples = {{{f32({"m", "n"}), f32({"n"})}},
                                            {{bf16({2, 3, 37}), bf16({3, 37})}, {{"axis", 1}}}}}};

/// The results are the normalized tensor, its mean, and the reciprocal of its standard deviation.
struct LayerNorm : Norm {
  [[nodiscard]] std::vector<Tensor> algorithm(const Tensor& x, const Tensor& scale,
                                              const std::optional<Tensor>& bias) const {
    require_dtypes({x, scale, bias.value_or(x)}, Takes::floats);
    const Axes row = row_of(x);
    const Tensor mean = row_mean("values", x, [&](const Index& i) { return widen(x(i)); });
    const Body centered = [&](const Index& i) { return widen(x(i)) - mean(without(i, row)); };
    const Tensor inverse = inverse_rms(x, centered);
    const Tensor y = compute("y", x.shape(), [&](const Index& i) {
      const Expr scaled =
          centered(i) * inverse(without(i, row)) * widen(broadcast(scale, x.shape())(i));
      return cast(x.dtype(), bias ? scaled + widen(broadcast(*bias, x.shape())(i)) : scaled);
    });
    const auto with_axes_kept = [&](const Tensor& statistic) {
      return compute("statistic", joined(statistic.shape(), Shape(row.size(), 1)),
                     [&](const Index& i) { return cast(DType::f32, statistic(without(i, row))); });
    };
    return {y, with_axes_kept(mean), with_axes_kept(inverse)};
  }
};

const Op<LayerNorm> layer_norm_op{{.name = "layer_norm",
                                   .onnx = "LayerNormalization",
                                   .operands = {"input", "scale", "bias"},
                                   .examples = {{{f32({"m", 70}), f32({70}), f32({70})}},
                                                {{f16({2, 3, 5}), f16({3, 5})}, {{"axis", 1}}}}}};

}  // namespace

Value softmax(Value x, int axis) { return softmax_op({axis}, x); }

Value log_softmax(Value x, int axis) { return log_softmax_op({axis}, x); }

Value layer_norm(Value x, Value scale, Value bias, int axis, double epsilon) {
  return layer_norm_op({{axis, epsilon}}, x, scale, bias);
}

Value rms_norm(Value x, Value scale, int axis, double epsilon) {
  return rms_norm_op({{axis, epsilon}}, x, scale);
}

}  // namespace fusewright
