// Tiles that a schedule keeps in vector registers.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// A stage that adds up `a * b`, which are in `axis_vars` and one reduction domain. It is a chain
/// of `chained_mul_add`, and has no schedule yet.
Halide::Func accumulator_of(const std::string& name, int rank, const Expr& a, const Expr& b);

/// The two factors of the term at one position of the `depth`, whose innermost loop comes first.
/// It may narrow that domain.
using Factors = std::function<std::pair<Expr, Expr>(const Index& at, const Halide::RDom& depth)>;

/// A stage of `shape`, which ends in [rows, vectors, lanes], that sums products over `depth` for
/// `height` rows at a time. The rows are rounded up to that. The caller places it.
Tensor sum_in_registers(const std::string& name, const Shape& shape, int height, const Shape& depth,
                        const Factors& factors);

/// For a stage whose last axis is a few `lanes`, and whose source is contiguous along `axis`: loads
/// vectors along that, and turns them with shuffles. Both axes are computed whole.
void transpose_in_registers(const Kernel& k, const Tensor& stage, int axis);

/// Schedules the packing of filters that lie as [filter, channel, tap…] into `panels`, which are
/// [matrix, K block, panel, tap…, channel, filter]. A channel's taps share the cache lines that are
/// gathered from, so they run inside it.
void gather_filters(const Tensor& panels);

}  // namespace fusewright
