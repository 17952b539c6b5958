#pragma once

#include <functional>
#include <string>
#include <string_view>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// At namespace scope in a plug-in, this lets the command take `graph:NAME` for a model.
struct NamedGraph {
  NamedGraph(std::string name, std::function<void(Graph&)> build);
};

/// With no name, the only one that there is.
Graph build_named_graph(std::string_view name);

}  // namespace fusewright
