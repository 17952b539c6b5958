#pragma once

#include <functional>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// Gives the results of `node` in `target`, from its operands there. No results keep the node.
using NodeRule = std::function<std::vector<Value>(Graph& target, const Node& node,
                                                  const std::vector<Value>& operands)>;

struct RewriteOptions {
  Graph::Level level = Graph::Level::high;
  Dim::Bindings dims;  ///< Substituted in every type, attribute and guard.
  NodeRule rule;       ///< Sees each op and constant that an output needs, in order.
  std::function<Graph(const Graph&)> regions;  ///< Replaces the body of each region.
};

/// What every pass is made of: builds a new graph from `graph`, through one old-to-new map of
/// values and without recursion. Inputs, outputs, names and guards carry over; dead nodes do not.
Graph rewrite(const Graph& graph, const RewriteOptions& options);

/// The graph that computes `values`, from only those inputs that they need.
Graph extract(const Graph& graph, const std::vector<Value>& values);

/// For each node, whether any of `roots` depends on it. It looks no further back than node `first`.
std::vector<bool> needed_by(const Graph& graph, const std::vector<Value>& roots, int first = 0);

/// For each node, whether its results are the same in every call.
std::vector<bool> constant_nodes(const Graph& graph);

/// The symbols that `graph` uses and no node of it defines.
std::set<std::string> free_symbols(const Graph& graph);

Attrs substitute(Attrs attrs, const Dim::Bindings& bindings);

}  // namespace fusewright
