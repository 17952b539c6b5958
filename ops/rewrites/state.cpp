#include <fusewright/ops/rewrites/state.h>

#include <algorithm>
#include <map>
#include <set>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {
namespace {

/// What the `*` of `pattern` stands for in `name`, if they match.
std::optional<std::string> match(const std::string& pattern, const std::string& name) {
  const size_t star = pattern.find('*');
  if (star == std::string::npos) return name == pattern ? std::optional("") : std::nullopt;
  if (name.size() + 1 < pattern.size() || !name.starts_with(pattern.substr(0, star)) ||
      !name.ends_with(pattern.substr(star + 1))) {
    return std::nullopt;
  }
  return name.substr(star, name.size() + 1 - pattern.size());
}

/// The name of the output for each input that is state.
std::map<std::string, std::string> pair_up(const Graph& graph,
                                           const std::vector<StatePattern>& patterns) {
  std::map<std::string, std::string> pairs;
  std::set<std::string> outputs;
  for (const auto& [past, present] : patterns) {
    const auto stars = std::ranges::count(past, '*');
    require(stars <= 1 && stars == std::ranges::count(present, '*'),
            "the state {:?} and {:?} must have one * each, or none", past, present);
    const size_t before = pairs.size();
    for (const Value& input : graph.inputs()) {
      const std::optional<std::string> text = match(past, input.label());
      if (!text) continue;
      std::string output = present;
      if (stars == 1) output.replace(output.find('*'), 1, *text);
      require(std::ranges::count(graph.outputs(), output, &GraphOutput::name) == 1,
              "there is no output {:?} to feed back to {:?}", output, input.label());
      require(pairs.emplace(input.label(), output).second, "{:?} is state twice", input.label());
      require(outputs.insert(output).second, "{:?} is fed back to two inputs", output);
    }
    require(pairs.size() > before, "no input matches the state {:?}", past);
  }
  return pairs;
}

int axis_of(const Node& node) {
  return normalize_axis(std::get<int64_t>(node.attrs.at("axis")), node.types[0].rank());
}

/// The nodes that lead from `past` to `present`, if they are a concat that appends to it and then
/// updates of slices along the same axis. The last comes first.
std::vector<const Node*> updates_between(Value past, Value present) {
  std::vector<const Node*> chain;
  for (; is_op(present, "update_slice"); present = operand_of(present))
    chain.push_back(&present.node());
  if (!is_op(present, "concat") || operand_of(present) != past) return {};
  chain.push_back(&present.node());
  const auto is_along = [&](const Node* node) { return axis_of(*node) == axis_of(*chain.back()); };
  return std::ranges::all_of(chain, is_along) ? chain : std::vector<const Node*>{};
}

class StateMaker {
 public:
  StateMaker(const Graph& graph, std::map<std::string, std::string> pairs)
      : graph_(graph), pairs_(std::move(pairs)), target_(graph.successor(graph.level())) {}

  Graph run() && {
    for (const std::string& literal : graph_.literals()) target_.add_literal(literal);
    for (const Guard& guard : graph_.guards()) target_.add_guard(guard);
    for (const Value& input : graph_.inputs()) {
      if (!pairs_.contains(input.label()))
        values_.emplace(input, target_.input(input.label(), input.type()));
    }
    for (const Value& input : graph_.inputs()) {
      if (pairs_.contains(input.label())) add_past(input);
    }
    for (const Node& node : graph_.nodes()) {
      if (!node.enclosed && (node.op != nullptr || node.constant)) add_node(node);
    }
    target_.name_next({});
    for (const auto& [name, value] : graph_.outputs()) {
      if (std::ranges::count(target_.states(), name, &State::present) == 0)
        target_.output(name, values_.at(value));
    }
    for (const State& state : target_.states()) add_present(state);
    return std::move(target_);
  }

 private:
  [[nodiscard]] Value output_named(const std::string& name) const {
    return std::ranges::find(graph_.outputs(), name, &GraphOutput::name)->value;
  }

  /// It grows along the last axis whose extent is a symbol and changes.
  [[nodiscard]] State describe(Value past, const std::string& name) const {
    const Value present = output_named(name);
    require(past.dtype() == present.dtype() && past.rank() == present.rank(),
            "{:?} is {}, and cannot be fed back to {:?}, which is {}", name, present.type(),
            past.label(), past.type());
    State state{past.label(), name, past.type()};
    for (int axis = 0; axis < past.rank(); ++axis) {
      const Dim& extent = present.shape()[axis];
      for (const Node* definer : graph_.definers(extent)) {
        const Node& cause = storage_of(definer->operands[0]).node();
        fail("the shape of {:?} depends on data, so it cannot be state{}", name,
             cause.op == nullptr && !cause.constant
                 ? fmt::format("; fix the input that decides it, with --bind {}=FILE", cause.name)
                 : "");
      }
      if (extent == past.shape()[axis] || !past.shape()[axis].symbol()) continue;
      state.axis = axis;
      state.next_length = extent;
      state.capacity = "capacity for " + state.length();
    }
    return state;
  }

  void add_past(Value past) {
    State state = describe(past, pairs_.at(past.label()));
    target_.name_next(state.past);
    if (state.grows()) {
      const Value stored =
          target_.input(state.past, {past.dtype(), with(past.shape(), state.axis, state.capacity)});
      stored_.emplace(past, stored);
      values_.emplace(past, slice(stored, state.axis, 0, state.length()));
      const std::vector<const Node*> chain = updates_between(past, output_named(state.present));
      if (!chain.empty() && axis_of(*chain[0]) == state.axis) {
        updates_.insert(chain.begin(), chain.end());
        state.only_appends = chain.size() == 1;
      }
    } else {
      values_.emplace(past, target_.input(state.past, past.type()));
    }
    target_.add_state(std::move(state));
  }

  void add_node(const Node& node) {
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const Value& operand : node.operands) operands.push_back(values_.at(operand));
    target_.name_next(node.name);
    const std::vector<Value> results = updates_.contains(&node)
                                           ? std::vector{update(node, operands)}
                                           : target_.copy(node, operands);
    for (const Value& old : node.results()) values_.emplace(old, results[old.index()]);
  }

  /// The same work on the tensor that has the spare room.
  Value update(const Node& node, std::vector<Value> operands) {
    const Value result(node, 0);
    const int axis = axis_of(node);
    Value stored = stored_.at(node.operands[0]);
    if (is_op(result, "concat")) {
      Dim end = operands[0].shape()[axis];
      for (const Value& part : without(operands, {0})) {
        stored = update_slice(stored, part, axis, end);
        end = end + part.shape()[axis];
      }
    } else {
      Attrs attrs = node.attrs;
      Dim& reserved = std::get<Shape>(attrs.at("reserved")).at(0);
      reserved = reserved + stored.shape()[axis] - result.shape()[axis];
      operands[0] = stored;
      stored = target_.apply(*node.op, operands, attrs)[0];
    }
    stored_.emplace(result, stored);
    return slice(stored, axis, 0, result.shape()[axis]);
  }

  void add_present(const State& state) {
    const Value old = output_named(state.present);
    const auto is_own = [&](Value stored) {
      return state.grows() && stored.shape() == with(state.type.shape, state.axis, state.capacity);
    };
    if (updates_.contains(&old.node()) && is_own(stored_.at(old))) {
      target_.output(state.present, stored_.at(old));
      return;
    }
    const Shape shape =
        state.grows() ? with(state.type.shape, state.axis, state.next_length) : state.type.shape;
    for (int axis = 0; axis < old.rank(); ++axis) {
      for (const int sign : {1, -1}) {
        target_.add_guard({(old.shape()[axis] - shape[axis]) * sign,
                           fmt::format("{:?} is {}, and cannot be fed back to {:?}, which is {}",
                                       state.present, old.type(), state.past, state.type)});
      }
    }
    Value present = old.shape() == shape ? values_.at(old) : reshape(values_.at(old), shape);
    if (state.grows()) {
      const Shape room =
          with(Shape(shape.size()), state.axis, Dim(state.capacity) - state.next_length);
      present = pad(present, {.after = room}, scalar_like(present, 0));
    }
    target_.output(state.present, present);
  }

  const Graph& graph_;
  std::map<std::string, std::string> pairs_;
  Graph target_;
  std::map<Value, Value> values_;
  std::map<Value, Value> stored_;  // the same with the spare room
  std::set<const Node*> updates_;
};

}  // namespace

Graph with_state(const Graph& graph, const std::vector<StatePattern>& patterns) {
  require(graph.last_collective() == nullptr, "a sharded model cannot have state");
  return StateMaker(graph, pair_up(graph, patterns)).run();
}

}  // namespace fusewright
