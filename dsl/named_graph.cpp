#include <fusewright/dsl/named_graph.h>

#include <map>

namespace fusewright {
namespace {

using Builders = std::multimap<std::string, std::function<void(Graph&)>, std::less<>>;

Builders& builders() {
  // Never destroyed: a plug-in's functions may be unmapped before static destructors run.
  static auto* const instance = new Builders;
  return *instance;
}

}  // namespace

NamedGraph::NamedGraph(std::string name, std::function<void(Graph&)> build) {
  builders().emplace(std::move(name), std::move(build));
}

Graph build_named_graph(std::string_view name) {
  const Builders& all = builders();
  const auto found = name.empty() && all.size() == 1 ? all.begin() : all.find(name);
  require(!all.empty(), "no plug-in defines a NamedGraph; load one with --plugin");
  std::vector<std::string_view> names;
  for (const auto& [known, build] : all) names.emplace_back(known);
  require(found != all.end(), "there is no graph {:?}; the graphs are {}", name, names);
  require(all.count(found->first) == 1, "two graphs are named {:?}; rename one", found->first);
  Graph graph;
  found->second(graph);
  return graph;
}

}  // namespace fusewright
