// Between [batch, length, heads * width] and [batch, heads, length, width].
#pragma once

#include <fusewright/ops/ops.h>

namespace fusewright::onnx {

/// As [batch, length, heads, width].
inline Value split_heads(Value x, int64_t heads) {
  require(x.rank() == 3 && heads > 0, "cannot split {} into {} heads", x.type(), heads);
  return reshape(x, {x.shape()[0], x.shape()[1], heads, x.shape()[2] / heads});
}

inline Value by_heads(Value x, int64_t heads) {
  return transpose(split_heads(x, heads), {0, 2, 1, 3});
}

inline Value merge_heads(Value x) {
  const Shape& shape = x.shape();
  return reshape(transpose(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

}  // namespace fusewright::onnx
