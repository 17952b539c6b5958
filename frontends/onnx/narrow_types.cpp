#include <fusewright/frontends/onnx/narrow_types.h>

#include <fusewright/ops/nn.h>

namespace fusewright::onnx {

TypedValue import_tensor(Graph& graph, const ModelProto& model, TensorBytes tensor,
                         const std::string& name) {
  const std::optional<NarrowTensor> narrow = narrow_tensor_of(tensor);
  const Value stored = graph.constant(
      decode(tensor, model.file, model.path, model.external, narrow.has_value()), name);
  if (!narrow) return {stored};
  const auto& [type, shape] = *narrow;
  Value numbers = is_float(type.held_as) ? decode_fp8(stored, type.format)
                                         : unpack_bits(stored, type.bits, type.format);
  if (numbers.shape() != shape) numbers = reshape(slice(numbers, 0, 0, product(shape)), shape);
  if (!name.empty()) graph.set_label(numbers, name);
  return {numbers, type};
}

Value cast_to_narrow(Value x, const NarrowType& type, bool saturate) {
  if (is_float(type.held_as)) {
    const Value real = is_float(x.dtype()) ? x : cast(x, DType::f32);
    return decode_fp8(encode_fp8(real, type.format, saturate), type.format);
  }
  // It keeps the low bits, as a cast to any other integer does.
  const Value bytes = cast(cast(x, DType::i32), type.held_as);
  const Value spare = scalar_like(bytes, 8 - type.bits);
  return right_shift(left_shift(bytes, spare), spare);
}

}  // namespace fusewright::onnx
