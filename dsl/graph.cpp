#include <fusewright/dsl/graph.h>

#include <algorithm>
#include <utility>

#include <fusewright/dsl/analysis/analyze.h>
#include <fusewright/dsl/override.h>

namespace fusewright {
namespace {

constexpr int max_lowering_depth = 64;

std::string text_of(const Graph& graph, const std::string& indent);

std::string reference_to(const Value& value) {
  const Node& node = value.node();
  return node.types.size() == 1 ? fmt::format("%{}", node.id)
                                : fmt::format("%{}.{}", node.id, value.index());
}

std::string text_of(const Node& node, const std::string& indent) {
  std::vector<std::string> arguments;
  std::ranges::transform(node.operands, std::back_inserter(arguments), reference_to);
  for (const auto& [name, attr] : node.attrs) arguments.push_back(name + "=" + to_string(attr));
  const Control control = node.control.value_or(Control{});
  if (control.kind == Control::loop) {
    arguments.push_back(fmt::format("{} < {}", Dim(control.iteration), control.trips));
  }
  std::string text = fmt::format("{}%{} = {}", indent, node.id, node.describe());
  if (node.op != nullptr) text += fmt::format(" ({})", fmt::join(arguments, ", "));
  if (!node.types.empty()) text += fmt::format(" : {}", fmt::join(node.types, ", "));
  if (!control.defines.empty()) text += fmt::format(" defines {}", control.defines);
  const auto nested = [&](const Graph& body) {
    text += fmt::format(" {{\n{}{}}}", text_of(body, indent + "  "), indent);
  };
  for (const Region& region : control.regions) nested(*region.body);
  if (node.body) nested(*node.body);
  return text + '\n';
}

std::string text_of(const Graph& graph, const std::string& indent) {
  std::string text;
  for (const Node& node : graph.nodes()) {
    if (!node.enclosed) text += text_of(node, indent);
  }
  for (const auto& [name, value] : graph.outputs()) {
    text += fmt::format("{}output {:?} = {}\n", indent, name, reference_to(value));
  }
  return text;
}

}  // namespace

Graph& Value::graph() const { return *node_->graph; }
const TensorType& Value::type() const { return node_->types[index_]; }
const std::string& Value::label() const { return node_->labels[index_]; }

std::strong_ordering Value::operator<=>(const Value& other) const {
  return std::pair(node_->id, index_) <=> std::pair(other.node_->id, other.index_);
}

std::vector<Value> Node::results() const {
  std::vector<Value> values;
  values.reserve(types.size());
  for (int i = 0; i < std::ssize(types); ++i) values.emplace_back(*this, i);
  return values;
}

std::vector<const Node*> Node::prerequisites() const {
  std::vector<const Node*> nodes = awaits;
  for (const Value& operand : operands) nodes.push_back(&operand.node());
  return nodes;
}

std::set<std::string> Node::symbols() const {
  std::set<std::string> names;
  const auto note = [&](const Dim& dim) { names.merge(dim.symbols()); };
  for (const TensorType& type : types) std::ranges::for_each(type.shape, note);
  for (const auto& [key, attr] : attrs) {
    if (const auto* shape = std::get_if<Shape>(&attr)) std::ranges::for_each(*shape, note);
  }
  if (body) {
    for (const Node& part : body->nodes()) names.merge(part.symbols());
  }
  if (!control) return names;
  note(control->trips);
  for (const Transfer& transfer : control->transfers) std::ranges::for_each(transfer.shape, note);
  for (const Region& region : control->regions) {
    for (const auto& [symbol, size] : region.sizes) note(size);
  }
  return names;
}

std::string Node::describe() const {
  if (op != nullptr) return fmt::format("{} {:?}", op->name, name);
  return fmt::format("{} {:?}", constant ? "constant" : "input", name);
}

Graph& Graph::operator=(Graph&& other) noexcept {
  level_ = other.level_;
  nodes_ = std::move(other.nodes_);
  inputs_ = std::move(other.inputs_);
  outputs_ = std::move(other.outputs_);
  guards_ = std::move(other.guards_);
  literals_ = std::move(other.literals_);
  states_ = std::move(other.states_);
  definers_ = std::move(other.definers_);
  last_collective_ = other.last_collective_;
  next_name_ = std::move(other.next_name_);
  new_symbols_ = other.new_symbols_;
  analyses_ = std::move(other.analyses_);
  for (Node& node : nodes_) node.graph = this;
  return *this;
}

Graph Graph::successor(Level level) const {
  Graph graph(level);
  graph.new_symbols_ = new_symbols_;
  graph.analyses_ = analyses_;
  return graph;
}

std::string Graph::name_for(const OpDef& op) const {
  return next_name_.empty() ? fmt::format("{}_{}", op.name, nodes_.size()) : next_name_;
}

void Graph::require_own(Value value) const {
  require(&value.graph() == this, "{:?} belongs to another graph", value.label());
  require(!value.node().enclosed, "{:?} is used outside the branch or loop that makes it",
          value.label());
}

Value Graph::input(const std::string& name, TensorType type) {
  require(std::ranges::count(inputs_, name, &Value::label) == 0, "two inputs are named {:?}", name);
  inputs_.push_back(add({.name = name, .types = {std::move(type)}})[0]);
  return inputs_.back();
}

Value Graph::constant(Array data, const std::string& name) {
  return add({.name = name.empty() ? fmt::format("constant_{}", nodes_.size()) : name,
              .types = {data.type()},
              .constant = std::move(data)})[0];
}

std::vector<Value> Graph::apply(const OpDef& op, const std::vector<Value>& operands,
                                const Attrs& attrs) {
  Node node{.name = name_for(op), .op = &op, .attrs = attrs, .operands = operands};
  if (depth_ > 0) return add_op(std::move(node));
  const std::string who = node.describe();
  const size_t old_guards = guards_.size();
  try {
    std::vector<Value> results = add_op(std::move(node));
    for (size_t i = old_guards; i < guards_.size(); ++i) guards_[i].message.insert(0, who + ": ");
    return results;
  } catch (const Error& error) {
    guards_.resize(old_guards);
    fail("{}: {}", who, error.what());
  }
}

std::vector<Value> Graph::add_op(Node node) {
  const OpDef& op = *node.op;
  for (const Value& operand : node.operands) require_own(operand);
  require(depth_ < max_lowering_depth, "{} lowers to itself without end", op.name);
  node.attrs = op.complete(node.attrs);

  if (level_ != Level::high && op.lower) {
    const Override name(next_name_, node.name);
    const Override depth(depth_, depth_ + 1);
    const size_t first_new = nodes_.size();
    std::vector<Value> results = op.lower(node.attrs, node.operands);
    if (!results.empty()) {
      note_dropped_constants(node, results, first_new);
      return results;
    }
    require(op.algorithm != nullptr, "{} has no algorithm, and did not lower", op.name);
  }
  if (!analyses_) analyses_ = std::make_shared<AnalysisCache>();
  if (op.algorithm) {
    Analysis analysis = analyses_->analyze(node);
    node.types = std::move(analysis.types);
    node.access = std::move(analysis.access);
    for (Guard& guard : analysis.guards) add_guard(std::move(guard));
  } else {
    // A composite op has the types of what it lowers to.
    Graph scratch = successor(Level::mid);
    scratch.depth_ = depth_ + 1;
    Node lowered = node;
    for (Value& operand : lowered.operands) {
      operand = scratch.add({.name = operand.label(),
                             .types = {operand.type()},
                             .constant = operand.node().constant})[0];
    }
    for (const Value& result : scratch.add_op(lowered)) node.types.push_back(result.type());
    for (Guard& guard : scratch.guards_) add_guard(std::move(guard));
  }
  return add(std::move(node));
}

void Graph::note_dropped_constants(const Node& lowered, const std::vector<Value>& results,
                                   size_t first_new) {
  const auto is_constant = [](const Value& value) { return value.node().constant.has_value(); };
  // What comes of constants alone is folded, and ends in the weights.
  if (std::ranges::all_of(lowered.operands, is_constant)) return;
  std::set<const Node*> used;
  for (const Value& result : results) used.insert(&result.node());
  for (size_t id = first_new; id < nodes_.size(); ++id) {
    for (const Value& operand : nodes_[id].operands) used.insert(&operand.node());
  }
  for (const Value& operand : lowered.operands) {
    if (!is_constant(operand) || used.contains(&operand.node())) continue;
    const Array& constant = operand.node().constant.value();
    std::string bytes(constant.bytes(), '\0');
    constant.copy_to(bytes.data());
    if (!bytes.empty()) add_literal(std::move(bytes));
  }
}

std::vector<Value> Graph::copy(const Node& node, std::vector<Value> operands) {
  Node twin = node;
  twin.operands = std::move(operands);
  return add(std::move(twin));
}

std::vector<Value> Graph::add(Node node) {
  for (const TensorType& type : node.types) {
    require_within_limits(type);
    for (const Dim& extent : type.shape) {
      if (extent.is_nonnegative()) continue;
      add_guard({extent, fmt::format("shape {} has a negative extent", type.shape)});
    }
  }
  for (size_t i = node.labels.size(); i < node.types.size(); ++i) {
    node.labels.push_back(node.types.size() == 1 ? node.name : fmt::format("{}:{}", node.name, i));
  }
  node.awaits.clear();
  for (const std::string& symbol : definers_.empty() ? std::set<std::string>{} : node.symbols()) {
    for (const Node* definer : definers(symbol)) {
      require(!definer->enclosed, "{} is used outside the branch or loop that measures it", symbol);
      node.awaits.push_back(definer);
    }
  }
  const bool is_collective =
      node.control && (node.control->kind == Control::exchange ||
                       std::ranges::any_of(node.control->regions, [](const Region& region) {
                         return region.body->last_collective() != nullptr;
                       }));
  if (is_collective && last_collective_ != nullptr) node.awaits.push_back(last_collective_);
  node.graph = this;
  node.id = static_cast<int>(nodes_.size());
  node.enclosed = false;
  const Node& added = nodes_.emplace_back(std::move(node));
  if (is_collective) last_collective_ = &added;
  if (added.control) {
    for (const std::string& symbol : added.control->defines) definers_[symbol] = &added;
  }
  return added.results();
}

void Graph::output(const std::string& name, Value value) {
  require_own(value);
  outputs_.push_back({name, value});
}

void Graph::set_label(Value value, std::string label) {
  // Inputs and constants keep the names that the user knows them by.
  if (value.node().op != nullptr) nodes_[value.node().id].labels[value.index()] = std::move(label);
}

void Graph::annotate(size_t first, const Absorbed& absorbed, const std::optional<Pin>& pin) {
  for (size_t id = first; id < nodes_.size(); ++id) {
    if (nodes_[id].op == nullptr) continue;
    if (!absorbed.names.empty()) nodes_[id].absorbed = absorbed;
    if (pin) nodes_[id].pin = pin;
  }
}

void Graph::add_guard(Guard guard) {
  if (guard.nonnegative.is_nonnegative()) return;
  require(!(-guard.nonnegative - 1).is_nonnegative(), "{}", guard.message);
  if (std::ranges::count(guards_, guard.nonnegative, &Guard::nonnegative) == 0) {
    guards_.push_back(std::move(guard));
  }
}

bool Graph::implies(const Dim& nonnegative) const {
  if (nonnegative.is_nonnegative()) return true;
  // A guard with other symbols may be checked later, when those have been measured.
  return std::ranges::any_of(guards_, [&](const Guard& guard) {
    return (nonnegative - guard.nonnegative).is_nonnegative() &&
           std::ranges::includes(nonnegative.symbols(), guard.nonnegative.symbols());
  });
}

std::vector<std::string> Graph::symbols() const {
  std::vector<std::string> names;
  const auto add_from = [&](const Shape& shape) {
    for (const Dim& extent : shape) {
      for (const std::string& name : extent.symbols()) {
        if (std::ranges::count(names, name) == 0) names.push_back(name);
      }
    }
  };
  for (const Value& input : inputs_) add_from(input.shape());
  for (const State& state : states_) add_from(state.type.shape);
  return names;
}

void Graph::require_symbols(const Dim::Bindings& dims) const {
  const std::vector<std::string> names = symbols();
  for (const auto& [name, value] : dims) {
    require(std::ranges::count(names, name) > 0, "there is no dim {:?}; the dims are {}", name,
            names);
  }
}

std::vector<const Node*> Graph::definers(const Dim& dim) const {
  std::vector<const Node*> nodes;
  if (definers_.empty()) return nodes;
  for (const std::string& symbol : dim.symbols()) {
    if (definers_.contains(symbol)) nodes.push_back(definers_.at(symbol));
  }
  return nodes;
}

std::vector<std::vector<const Node*>> users_in(const Graph& graph) {
  std::vector<std::vector<const Node*>> users(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    for (const Node* earlier : node.prerequisites()) {
      std::vector<const Node*>& list = users[earlier->id];
      if (list.empty() || list.back() != &node) list.push_back(&node);
    }
  }
  return users;
}

bool is_true(Value condition) {
  return condition.node().constant && condition.node().constant->integer(0) != 0;
}

Value storage_of(Value value) {
  while (value.node().is_view()) value = value.node().operands[0];
  return value;
}

std::string to_string(const Graph& graph) { return text_of(graph, ""); }

}  // namespace fusewright
