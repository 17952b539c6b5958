#include <fusewright/fusion/fused_graph.h>

#include <map>

#include <fusewright/fusion/report/ir.h>

namespace fusewright {
namespace {

using Values = std::vector<Value>;

/// Copies nodes into one graph. Constants and views are copied when they are first used.
class Copier {
 public:
  explicit Copier(Graph& target) : target_(target) {}

  void map(const Values& old, const Values& made) {
    for (size_t i = 0; i < old.size(); ++i) copies_.insert_or_assign(old[i], made[i]);
  }

  Values operator()(const Values& old) {
    Values made;
    made.reserve(old.size());
    for (const Value& value : old) {
      if (!copies_.contains(value)) add(value.node());
      made.push_back(copies_.at(value));
    }
    return made;
  }

  void add(const Node& node) { add(node, node); }
  void add(const Node& node, const Node& changed) {
    if (!node.types.empty() && copies_.contains({node, 0})) return;
    map(node.results(), target_.copy(changed, (*this)(node.operands)));
  }

 private:
  Graph& target_;
  std::map<Value, Value> copies_;
};

Node fused_node(const Graph& graph, const Group& group) {
  static const OpDef fused{{"fused"}};
  Graph body = graph.successor(Graph::Level::mid);
  Copier copy(body);
  for (const Value& input : group.inputs) {
    copy.map({input},
             {body.input(fmt::format("{}:{}", body.inputs().size(), input.label()), input.type())});
  }
  for (const Node* node : group.nodes) copy.add(*node);
  Node node{.name = name_of(group), .op = &fused, .attrs = {{"pattern", group.pattern}}};
  for (const Value& output : group.outputs) {
    body.output(output.label(), copy({output})[0]);
    node.types.push_back(output.type());
    node.labels.push_back(output.label());
  }
  node.body = std::make_shared<Graph>(std::move(body));
  return node;
}

}  // namespace

Graph fused_graph(const Graph& graph, const Grouping& grouping,
                  const std::function<bool(const Group&)>& fuses, bool expose) {
  Graph target = graph.successor(Graph::Level::high);
  Copier copy(target);
  for (const Guard& guard : graph.guards()) target.add_guard(guard);
  for (const Value& input : graph.inputs())
    copy.map({input}, {target.input(input.label(), input.type())});
  for (const Group& group : grouping.groups) {
    if (group.anchor->control) {
      Node node = *group.anchor;
      std::vector<Region>& regions = node.control.value().regions;
      for (size_t i = 0; i < regions.size(); ++i) {
        regions[i].body =
            std::make_shared<Graph>(fused_graph(*regions[i].body, group.regions[i], fuses));
      }
      copy.add(*group.anchor, node);
    } else if (fuses(group)) {
      copy.map(group.outputs, target.copy(fused_node(graph, group), copy(group.inputs)));
    } else {
      for (const Node* node : group.nodes) copy.add(*node);
    }
  }
  for (const auto& [name, value] : graph.outputs()) target.output(name, copy({value})[0]);
  for (const Group& group : expose ? grouping.groups : std::vector<Group>{}) {
    for (const Value& output : group.outputs) target.output(output.label(), copy({output})[0]);
  }
  return target;
}

}  // namespace fusewright
