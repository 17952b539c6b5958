#pragma once

#include <Halide.h>

#include <fusewright/dsl/processor.h>

namespace fusewright {

/// The last step before Halide lowers a pipeline. It needs Funcs that are fully defined, and
/// guarantees that
///
/// - floating-point arithmetic follows IEEE 754, except inside `chained_mul_add`. Halide's
///   default assumes that there is no NaN or infinity, and real attention masks hold -inf;
/// - every Func with updates has a place in the loop nest, if the pipeline is `scheduled`. Halide
///   would inline it silently;
/// - an update computes all the fields of a tuple from their old values;
/// - no iteration of an update is dropped for comparing the running value with the loop's counter;
/// - no name in a definition or a loop depends on the history of the process, so equal kernels
///   serialize to equal bytes.
void legalize(const Halide::Func& output, const Processor& processor, bool scheduled = true);

}  // namespace fusewright
