// Rules for Fourier transforms, windows and mel filters.
#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/frontends/onnx/tensor_proto.h>

namespace fusewright::onnx {
namespace {

/// Crops an axis, or pads it with zeros.
Value with_length(Value x, int axis, const Dim& length) {
  const Shape after = with(Shape(x.rank()), axis, length - x.shape()[axis]);
  return pad(x, {.after = after}, scalar_like(x, 0));
}

Value lower_half(Value spectrum, int axis) {
  return slice(spectrum, axis, 0, spectrum.shape()[axis] / 2 + 1);
}

/// The upper half of a real signal's spectrum mirrors the lower. So the bins that have a mirror
/// image count twice towards the real part.
Value inverse_of_half(Value half, int axis, const Dim& length) {
  Graph& graph = half.graph();
  const Value bin = reshape(arange(graph, length), with(Shape(half.rank(), 1), axis, length));
  const Value is_single =
      logical_or(equal(bin, scalar(graph, 0)), equal(2 * bin, scalar(graph, length)));
  const Value all = with_length(with_length(widen(half), axis, length / 2 + 1), axis, length);
  return cast(slice(dft(where(is_single, all, 2 * all), axis, true), -1, 0, 1), half.dtype());
}

Values dft_rule(NodeView& n) {
  const std::vector<int64_t> given =
      n.has(2) ? *n.fixed_list("", 2) : std::vector{n.integer("axis", n.opset() < 20 ? 1 : -2)};
  require(given.size() == 1, "takes one axis, not {}", given);
  const int axis = normalize_axis(given[0], n[0].rank());
  const Dim extent = n[0].shape()[axis];
  const bool onesided = n.flag("onesided");
  if (n.flag("inverse") && onesided)
    return {inverse_of_half(n[0], axis, n.has(1) ? n.size(1) : 2 * (extent - 1))};
  const Value y =
      dft(with_length(n[0], axis, n.has(1) ? n.size(1) : extent), axis, n.flag("inverse"));
  return {onesided ? lower_half(y, axis) : y};
}

Values stft(NodeView& n) {
  // PyTorch leaves out the axis of the parts.
  const Value signal = widen(n[0].rank() == 2 ? expand_dims(n[0], 2) : n[0]);
  require(signal.rank() == 3, "the signal is {} but must be [batch, samples, 1 or 2]",
          signal.type());
  const Dim length = n.has(2) ? n[2].shape()[0] : n.has(3) ? n.size(3) : signal.shape()[1];
  if (n.has(3)) {
    const Dim excess = n.size(3) - length;
    n.graph().add_guard({min(excess, -excess), "the window of an STFT must be as long as a frame"});
  }
  Value x = frames(signal, length, n.size(1));
  if (n.has(2)) x = x * reshape(widen(n[2]), {length, 1});
  const Value y = cast(dft(x, 2), n[0].dtype());
  return {n.flag("onesided", true) ? lower_half(y, 2) : y};
}

Values window_values(NodeView& n, double a0, double a1, double a2 = 0) {
  const Dim length = n.size(0);
  const Value y =
      cosine_window(n.graph(), length, n.flag("periodic", true) ? length : length - 1, a0, a1, a2);
  return {cast(y, dtype_of(n.integer("output_datatype", 1)))};
}

Values hamming_window(NodeView& n) {
  if (n.opset() < 29) return window_values(n, 25.0 / 46, 21.0 / 46);
  return window_values(n, n.number("alpha", 0.54), n.number("beta", 0.46));
}

/// Triangles whose corners are evenly spaced in mels, and then rounded down to whole bins.
Values mel_weight_matrix(NodeView& n) {
  Graph& graph = n.graph();
  const Dim bands = n.size(0);
  const auto real = [&](size_t operand) { return cast(reshape(n[operand], {}), DType::f64); };
  const auto count = [&](const Dim& length) { return cast(arange(graph, length), DType::f64); };
  const Value low = log1p(real(3) / 700);
  const Value step = (log1p(real(4) / 700) - low) / scalar(graph, bands + 2, DType::f64);
  const Value corners =
      floor((real(1) + 1) * (700 * expm1(count(bands + 2) * step + low)) / real(2));
  const Value left = slice(corners, 0, 0, bands);
  const Value peak = slice(corners, 0, 1, bands);
  const Value right = slice(corners, 0, 2, bands);
  const Value bin = expand_dims(count(n.size(1) / 2 + 1), 1);
  const Value slope =
      where(less(bin, peak), (bin - left) / (peak - left), (right - bin) / (right - peak));
  const Value y = where(equal(bin, peak), scalar_like(bin, 1), relu(slope));
  return {cast(y, dtype_of(n.integer("output_datatype", 1)))};
}

}  // namespace

Rules signal_rules() {
  return {
      {"BlackmanWindow", [](NodeView& n) { return window_values(n, 0.42, 0.5, 0.08); }},
      {"DFT", dft_rule},
      {"HammingWindow", hamming_window},
      {"HannWindow", [](NodeView& n) { return window_values(n, 0.5, 0.5); }},
      {"MelWeightMatrix", mel_weight_matrix},
      {"STFT", stft},
  };
}

}  // namespace fusewright::onnx
