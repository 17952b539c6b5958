#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <fusewright/dsl/analysis/update.h>

namespace fusewright {

/// Results that can be computed while one recurrence or fold runs, from its state alone. Each
/// element of them reads the state at its own index, or reduces it over the inner axes.
struct Sweep {
  const Stage* stage;
  Update update;
  /// Where the results read the stage, in terms of their `axis_vars` and then those of `inner`.
  Index index;
  Shape inner;
  std::vector<const Stage*> reductions;
  /// The axis of the results that has an element for each step. Without it they read the last.
  std::optional<int> time;
};

/// For results of one shape and a bare stage under them; or why they are no such thing.
std::variant<Sweep, std::string> as_sweep(const Trace& trace, const std::vector<Tensor>& results,
                                          const Stage& stage);

/// The same, if that is the only stage under them which needs loops of its own.
std::variant<Sweep, std::string> find_sweep(const Trace& trace, const std::vector<Tensor>& results);

}  // namespace fusewright
