#pragma once

#include <optional>
#include <string>
#include <vector>

#include <fusewright/fusion/prepare.h>
#include <fusewright/fusion/report/ir.h>

namespace fusewright {

/// What was fused and what was not, under the model's own node names.
struct FusionReport {
  struct Entry {
    std::string pattern;
    std::vector<std::string> nodes;
    std::vector<TensorType> outputs;
    int score = 0;
    int launches_saved = 0;
    Dim bytes_saved;  ///< Of traffic to and from memory.
    std::vector<std::string> warnings;
    std::vector<std::string> notes;             ///< Why it is slower than it might be.
    std::optional<FusionIr::Compute> geometry;  ///< On a GPU, for symbols of `typical_extent`.
    Dim flops;                                  ///< Of its contractions.
    std::string
        instruction;  ///< The dot-product or matrix instruction of its main loop, if it has one.
  };
  /// A value that passes from one of the model's nodes to another.
  struct Edge {
    std::string from, to;
    int from_group = -1;  ///< -1 for an input of the graph.
    int to_group = 0;
    bool operator==(const Edge&) const = default;
  };

  int kernels = 0;  ///< Those in regions count. Views, copies and checks of data do not.
  std::vector<Entry> groups;
  std::vector<Rejection> refused;
  std::vector<Edge> edges;

  /// Why these nodes are in no one group together, if they are not.
  [[nodiscard]] std::optional<std::string> why_apart(const std::vector<std::string>& nodes) const;
};

/// Validates each group on the way. An error there is a bug of ours, and is thrown. With `gpu`, it
/// first schedules the group for that.
FusionReport report(const Prepared& prepared, const Grouping& grouping,
                    const FusionOptions& options,
                    const std::optional<Processor>& processor = std::nullopt,
                    Precision precision = Precision::f32);

/// The groups that are kernels, those in regions included, in the order of the report's.
std::vector<const Group*> kernel_groups(const Grouping& grouping);

std::string to_string(const FusionReport& report);
/// In Graphviz's DOT language, with each group boxed.
std::string to_graphviz(const FusionReport& report);

}  // namespace fusewright
