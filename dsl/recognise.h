// Rewrites that put an op in the place of the pieces that compute it. Ops register them, and the
// driver here knows none by name.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// One try of a rewrite. It inspects the mid-level graph that `root` is in, and builds in the next.
class Match {
 public:
  Match(Value root, std::function<Value(Value)> successor)
      : root(root), successor_(std::move(successor)) {}

  /// `value` in the new graph. The nodes between the root and what is kept are the ones replaced.
  Value keep(Value value) {
    kept.insert(value);
    return successor_(value);
  }

  Value root;
  std::set<Value> kept;

 private:
  std::function<Value(Value)> successor_;
};

struct Rewrite {
  enum Kind : uint8_t {
    exact,
    rounding,  ///< The same in real numbers, but not bit for bit.
    folding,   ///< That, and it moves a batch norm into weights.
    layout,    ///< Exact. It runs once, after the others, whose patterns it might hide.
  };
  std::string name;
  Kind kind = exact;
  /// The root's value in the new graph, or nothing if the pattern is not there.
  std::function<std::optional<Value>(Match&)> apply;
};

/// Keeps `rewrite` for the life of the process. It returns true, to initialise a static with.
bool register_rewrite(Rewrite rewrite);

/// Nodes that were left apart, under the model's names, and why.
struct Rejection {
  std::vector<std::string> nodes;
  std::string reason;
  bool operator==(const Rejection&) const = default;
};

/// Applies the rewrites of these kinds to a mid-level graph and its regions, until none applies. It
/// guarantees that nothing is computed twice: a match in which the rest of the graph needs one of
/// the pieces is added to `rejected`.
Graph recognise(const Graph& graph, const std::set<Rewrite::Kind>& kinds,
                std::vector<Rejection>& rejected);

/// The model's names for `nodes`, in order and without repeats.
std::vector<std::string> names_of(const std::vector<const Node*>& nodes);

}  // namespace fusewright
