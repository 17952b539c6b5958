// The dialect's text for one lane of one of Halide's operations.
#pragma once

#include <Halide.h>

#include <functional>
#include <string>

namespace fusewright::gpu {

/// Exact, and of the value's own type; or "" if it is no scalar constant.
std::string literal_text(const Halide::Expr& value);

/// The same value from operations that `operation_text` knows, or nothing if it knows this one.
Halide::Expr in_simpler_terms(const Halide::Expr& value);

/// `operand` prints each operand and gives its name. An Error says if there is no such operation.
std::string operation_text(const Halide::Expr& value,
                           const std::function<std::string(const Halide::Expr&)>& operand);

}  // namespace fusewright::gpu
