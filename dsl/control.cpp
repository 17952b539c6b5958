#include <fusewright/dsl/control.h>

#include <algorithm>
#include <map>
#include <ranges>

#include <fusewright/dsl/override.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/runtime/dims.h>

namespace fusewright {

/// Builds one control node. Bodies are first drafted in the enclosing graph, and then copied out.
class RegionBuilder {
 public:
  /// What a body added to the graph.
  struct Draft {
    int first = 0;  ///< The id of its first node.
    Values parameters;
    Values results;
    std::vector<Guard> guards;
    std::vector<const Node*> nodes;  ///< Those that the results need, less the parameters.
  };

  RegionBuilder(Graph& graph, Control::Kind kind) : graph_(graph) {
    static const std::map<Control::Kind, OpDef> ops{{Control::measure, {{"measure"}}},
                                                    {Control::branch, {{"if"}}},
                                                    {Control::loop, {{"loop"}}},
                                                    {Control::count_runs, {{"count_runs"}}}};
    node_ = {.name = graph.name_for(ops.at(kind)), .op = &ops.at(kind), .control = Control{kind}};
    place_ = graph.loops_.place;
    if (kind == Control::branch || kind == Control::loop) ++graph.loops_.place.back();
  }

  [[nodiscard]] std::string who() const { return node_.describe(); }
  Control& control() { return node_.control.value(); }

  /// A symbol that only the regions know.
  std::string local_symbol(std::string_view hint) {
    const std::vector<std::string> users = graph_.symbols();
    while (true) {
      const std::string name = fmt::format("{}#{}", hint, graph_.new_symbols_++);
      if (std::ranges::count(users, name) == 0) return *locals_.insert(name).first;
    }
  }

  /// A symbol that the node defines for those after it.
  Dim define(std::string_view hint) {
    require(graph_.depth_ == 0, "{}: an op cannot lower to sizes that depend on data", who());
    return control().defines.emplace_back(local_symbol(hint));
  }

  /// The state and the axis of each extent that this loop changed in an earlier draft.
  std::set<std::pair<size_t, int>>& growing_axes() { return graph_.loops_.growing_axes[place_]; }

  /// Whether `dim` means something outside the regions.
  [[nodiscard]] bool is_outer(const Dim& dim) const {
    const auto local = [&](const std::string& symbol) { return locals_.contains(symbol); };
    return std::ranges::none_of(dim.symbols(), local) &&
           std::ranges::none_of(graph_.definers(dim), &Node::enclosed);
  }

  void require_condition(Value value) const {
    graph_.require_own(value);
    require(value.dtype() == DType::boolean && product(value.shape()) == 1,
            "{}: the condition {:?} is {} but must be one bool", who(), value.label(),
            value.type());
  }

  Draft draft(const std::vector<TensorType>& parameters,
              const std::function<Values(const Values&)>& body) {
    Draft draft{static_cast<int>(graph_.nodes_.size())};
    const Override name(graph_.next_name_, graph_.next_name_);
    const Override guards(graph_.guards_, {});
    const int region = control().kind == Control::branch ? branches_++ : 0;
    const Override place(graph_.loops_.place, joined(place_, {region, 0}));
    for (const TensorType& type : parameters) {
      const std::string label = fmt::format("{}.state{}", node_.name, draft.parameters.size());
      draft.parameters.push_back(graph_.add({.name = label, .types = {type}})[0]);
    }
    const size_t inputs = graph_.inputs_.size();
    draft.results = body(draft.parameters);
    require(graph_.inputs_.size() == inputs, "{}: a body cannot add inputs to the graph", who());
    for (const Value& result : draft.results) graph_.require_own(result);

    const std::vector<bool> needed = needed_by(graph_, draft.results, draft.first);
    for (Node& node : graph_.nodes_ | std::views::drop(draft.first)) {
      if (needed[node.id] && node.op != nullptr) draft.nodes.push_back(&node);
      node.enclosed = !node.constant;
    }
    const auto dead = [&](const Node* node) {
      return node->id >= draft.first && !needed[node->id];
    };
    for (const Guard& guard : graph_.guards_) {
      if (std::ranges::none_of(graph_.definers(guard.nonnegative), dead)) {
        draft.guards.push_back(guard);
      }
    }
    return draft;
  }

  /// Adds the node. Its operands are `leading`, which the parameters stand for, then the captures.
  Values finish(const Values& leading, const std::vector<Draft>& drafts,
                std::vector<TensorType> types) {
    for (const Value& operand : leading) graph_.require_own(operand);
    std::set<Value> captures;
    for (const Draft& draft : drafts) {
      for (const Value& value : uses_of(draft)) {
        if (value.node().id < draft.first && !value.node().constant) captures.insert(value);
      }
    }
    node_.operands = joined(leading, {captures.begin(), captures.end()});
    for (const Draft& draft : drafts) control().regions.push_back(copy_out(draft));
    node_.types = std::move(types);
    return graph_.add(std::move(node_));
  }

 private:
  static Values uses_of(const Draft& draft) {
    Values uses = draft.results;
    for (const Node* node : draft.nodes) std::ranges::copy(node->operands, back_inserter(uses));
    return uses;
  }

  /// Constants are copied in, where kernels can pack them. They share their elements.
  [[nodiscard]] Region copy_out(const Draft& draft) const {
    Graph body = graph_.successor(graph_.level());
    std::map<Value, Value> copies;
    for (size_t i = 0; i < node_.operands.size(); ++i) {
      const Value value = i < draft.parameters.size() ? draft.parameters[i] : node_.operands[i];
      std::string name = value.label();
      while (std::ranges::count(body.inputs(), name, &Value::label) > 0) name += '\'';
      copies.insert_or_assign(value, body.input(name, value.type()));
    }
    const auto copy_of = [&](const Value& value) {
      if (!copies.contains(value)) copies.emplace(value, body.copy(value.node(), {})[0]);
      return copies.at(value);
    };
    for (const Guard& guard : draft.guards) body.add_guard(guard);
    for (const Node* node : draft.nodes) {
      Values operands;
      std::ranges::transform(node->operands, std::back_inserter(operands), copy_of);
      for (const Value& copy : body.copy(*node, operands)) {
        copies.emplace(Value(*node, copy.index()), copy);
      }
    }
    for (const Value& result : draft.results) body.output(result.label(), copy_of(result));

    Dim::Bindings sizes;
    for (const std::string& symbol : free_symbols(body)) {
      if (!locals_.contains(symbol)) sizes.emplace(symbol, symbol);
    }
    return {std::make_shared<Graph>(std::move(body)), sizes};
  }

  Graph& graph_;
  Node node_;
  std::set<std::string> locals_;
  std::vector<int> place_;
  int branches_ = 0;  // that have been drafted
};

namespace {

void require_alike(const std::string& who, const Values& a, const char* a_is, const Values& b,
                   const char* b_is) {
  require(a.size() == b.size(), "{}: there are {} values {} but {} {}", who, a.size(), a_is,
          b.size(), b_is);
  for (size_t i = 0; i < a.size(); ++i) {
    require(a[i].dtype() == b[i].dtype() && a[i].rank() == b[i].rank(),
            "{}: {:?} is {} {} but {} {}; the element type and the rank must be fixed", who,
            a[i].label(), a[i].type(), a_is, b[i].type(), b_is);
  }
}

std::pair<Dim, Dim> measure_parts(Value value) {
  RegionBuilder builder(value.graph(), Control::measure);
  require(value.dtype() == DType::i64 && product(value.shape()) == 1,
          "{}: {:?} is {} but must be one i64", builder.who(), value.label(), value.type());
  const Dim positive = builder.define(value.label());
  const Dim negative = builder.define("-" + value.label());
  builder.finish({value}, {}, {});
  return {positive, negative};
}

/// Drafts a loop's body on ever more general types of state, until it gives what it takes.
RegionBuilder::Draft settle(RegionBuilder& builder, const Values& initial,
                            const std::function<Values(const Values&)>& body) {
  std::vector<TensorType> types;
  std::ranges::transform(initial, std::back_inserter(types), &Value::type);
  // State that starts empty is there to grow, and the body may not make sense of it as it is.
  for (TensorType& type : types) {
    for (Dim& extent : type.shape) extent = extent == 0 ? builder.local_symbol("extent") : extent;
  }
  for (const auto& [i, axis] : builder.growing_axes()) {
    if (i < types.size() && axis < types[i].rank() && builder.is_outer(types[i].shape[axis]))
      types[i].shape[axis] = builder.local_symbol("extent");
  }
  for (;;) {
    RegionBuilder::Draft draft = builder.draft(types, body);
    bool settled = true;
    for (size_t i = 1; i < types.size(); ++i) {
      for (int axis = 0; axis < types[i].rank(); ++axis) {
        Dim& extent = types[i].shape[axis];
        if (extent == draft.results[i].shape()[axis] || !builder.is_outer(extent)) continue;
        extent = builder.local_symbol("extent");
        builder.growing_axes().emplace(i, axis);
        settled = false;
      }
    }
    if (settled) return draft;
  }
}

}  // namespace

Dim measure(Value value) {
  const auto [positive, negative] = measure_parts(value);
  return positive - negative;
}

Dim measure_extent(Value value) {
  const auto [positive, negative] = measure_parts(value);
  value.graph().add_guard({-negative, fmt::format("the extent {:?} is negative", value.label())});
  return positive;
}

Dim count_runs(Graph& graph) {
  RegionBuilder builder(graph, Control::count_runs);
  const Dim runs = builder.define("runs");
  builder.finish({}, {}, {});
  return runs;
}

Values branch(Value condition, const std::function<Values()>& then,
              const std::function<Values()>& otherwise) {
  RegionBuilder builder(condition.graph(), Control::branch);
  builder.require_condition(condition);
  if (condition.node().constant) return is_true(condition) ? then() : otherwise();

  const auto first = builder.draft({}, [&](const Values&) { return then(); });
  const auto second = builder.draft({}, [&](const Values&) { return otherwise(); });
  require_alike(builder.who(), first.results, "in one branch", second.results, "in the other");
  std::vector<TensorType> types;
  for (size_t i = 0; i < first.results.size(); ++i) {
    Shape& shape = types.emplace_back(first.results[i].type()).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != second.results[i].shape()[axis]) shape[axis] = builder.define("extent");
    }
  }
  return builder.finish({condition}, {first, second}, types);
}

LoopValues loop(Graph& graph, const LoopLimits& limits, const Values& state, const LoopBody& body) {
  RegionBuilder builder(graph, Control::loop);
  const Value yes = graph.constant(Array(boolean({}), {1}));
  const Values initial = joined(Values{limits.condition.value_or(yes)}, state);
  builder.require_condition(initial[0]);
  Control& control = builder.control();
  control.trips = max(limits.trips.value_or(runtime::max_extent), 0);
  control.iteration = builder.local_symbol("iteration");
  control.carried = static_cast<int>(initial.size());

  const RegionBuilder::Draft draft = settle(builder, initial, [&](const Values& parameters) {
    const LoopValues next = body(control.iteration, {parameters.begin() + 1, parameters.end()});
    require_alike(builder.who(), state, "before an iteration", next.state, "after it");
    builder.require_condition(next.condition.value_or(yes));
    return joined(joined(Values{next.condition.value_or(yes)}, next.state), next.collected);
  });
  const bool counted = is_true(initial[0]) && is_true(draft.results[0]);
  require(limits.trips || !counted, "{} has no limit and no condition, so it never ends",
          builder.who());

  std::vector<TensorType> types;
  std::ranges::transform(draft.parameters, std::back_inserter(types), &Value::type);
  const bool collects = draft.results.size() > initial.size();
  const Dim trips = counted || !collects ? control.trips : builder.define("trips");
  for (const Value& part : draft.results | std::views::drop(initial.size())) {
    types.push_back({part.dtype(), joined(Shape{trips}, part.shape())});
  }
  for (TensorType& type : types) {
    for (Dim& extent : type.shape) {
      if (extent != trips && !builder.is_outer(extent)) extent = builder.define("extent");
    }
  }
  const Values results = builder.finish(initial, {draft}, types);
  const auto state_end = results.begin() + std::ssize(initial);
  return {{results.begin() + 1, state_end}, {state_end, results.end()}, results[0]};
}

}  // namespace fusewright
