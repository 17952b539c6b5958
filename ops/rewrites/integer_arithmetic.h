#pragma once

#include <fusewright/dsl/graph.h>

namespace fusewright {

struct IntegerArithmetic {
  DType lhs = DType::u8;  ///< What the target's instruction takes. The rhs is always i8.
  /// Whether products of dequantized values become integer too, which changes their rounding.
  bool rescales = true;
};

/// Makes each matmul and convolution of 8-bit operands one of 8-bit integers, with the zero points
/// and the scales in its epilogue. The graph is mid-level, and its constants are not yet folded.
Graph with_integer_arithmetic(const Graph& given, const IntegerArithmetic& options);

}  // namespace fusewright
