// What a kernel's reads say about the loops that suit it, on any processor.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// The output axis along which an operand is contiguous, if `inner` runs across that operand's
/// rows.
std::optional<int> transposed_axis(const Kernel& k, int inner);
/// The same for one of its reads.
std::optional<int> transposed_axis(const ir::Read& read, int inner);

/// The reductions that the results depend on, producers first.
std::vector<const Stage*> reductions_in(const Kernel& k);

/// The output axes along which no reduction changes.
Axes swept_axes(const Kernel& k);

/// Whether it has too few terms to be worth vectors: three in its innermost axis, or seven in all.
bool has_short_rows(const Reduction& reduction);

/// Whether `variable` runs along the memory of something that an expanded value reads.
bool reads_along(const Expr& value, const Expr& variable);

/// Whether a reduction walks along memory, so that neighbouring terms are neighbours there.
bool runs_along_memory(const Stage& stage);

/// Whether neighbours in the result have totals of their own, whose terms lie across memory.
bool has_total_for_each_column(const Kernel& k);

/// Whether an expanded value reads only the kernel's arguments, and no stage.
bool reads_only_arguments(const Trace& trace, const Expr& value);

/// Whether the results read the `anchors` only in place, and otherwise only the kernel's arguments.
bool has_plain_epilogue(const Kernel& k, const std::vector<const Stage*>& anchors);

/// The stage that is a `scan` of the kernel's arguments, if it has such an epilogue. Otherwise
/// null.
const Stage* find_plain_scan(const Kernel& k);

/// When the results at `at` need the value of any of these stages there. A choice in the epilogue
/// may discard it: beyond a length, say, or outside a band. The condition reads only arguments.
Expr when_needed(const Kernel& k, const std::vector<const Stage*>& anchors, const Index& at);

/// If a row of the results, along their last axis, depends on that row alone of some buffers and
/// otherwise not on which row it is: those buffers. The `sums` have the shape of the results.
std::optional<std::set<std::string>> buffers_read_by_row(const Kernel& k,
                                                         const std::vector<const Stage*>& sums);

/// Whether each step of `variable` moves an expanded coordinate by the same number, if at all.
bool has_fixed_stride(const Expr& coordinate, const Expr& variable);

/// Where the term of `sums` at these indices reads `image`, which is what `find_windowed` gives.
Index window_index(const Stage& sums, const Stage& image, const Index& at, const Index& reduced);

}  // namespace fusewright
