#pragma once

#include <optional>
#include <string>

#include <fusewright/dsl/halide/trace.h>

namespace fusewright {

/// Describes the first read, by a stage of an algorithm, that interval analysis puts outside an
/// operand or another stage. The sizes must be constants.
std::optional<std::string> find_read_out_of_bounds(const Trace& trace,
                                                   const std::vector<Tensor>& operands);

}  // namespace fusewright
