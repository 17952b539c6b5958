#pragma once

#include <vector>

#include <fusewright/dsl/halide/trace.h>

namespace fusewright {

/// A stage of type i64[checks, 2] that holds a `runtime::Fault` for each check.
Tensor find_faults(const std::vector<Check>& checks);

/// Reports the first check that the computed `faults` show to have failed, if any did.
void throw_first_fault(const std::vector<Check>& checks, const Array& faults);

}  // namespace fusewright
