// Conditions that tell a schedule which work it can skip.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include <fusewright/dsl/tensor.h>

namespace fusewright::ir {

/// When the node `part` of an expanded value reaches it through the selects on the way.
Expr when_needed(const Expr& part, const Expr& value);

/// When an expanded value is a filler that its position alone chooses, as in a padding.
Expr when_filled(const Expr& value);

/// A condition that is true only if the expanded `condition` holds for all values of the `ranges`'
/// variables, by interval analysis. A read or a float that changes with them counts as unknown.
Expr holds_throughout(const Expr& condition, const std::map<std::string, Span>& ranges);

/// An expanded value, after Halide has folded what it can, given the `ranges` of its variables.
Expr simplified_within(const Expr& value, const std::map<std::string, Span>& ranges);

/// An expanded coordinate, less each `min` and `max` with a constant.
Expr unclamped(const Expr& coordinate);

/// The least and the greatest value of an expanded coordinate, if they are constants.
std::optional<std::pair<int64_t, int64_t>> bounds_within(const Expr& coordinate,
                                                         const std::map<std::string, Span>& ranges);

/// Whether its constants alone make it false.
bool is_never(const Expr& condition);

}  // namespace fusewright::ir
