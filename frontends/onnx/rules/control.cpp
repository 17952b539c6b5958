// Rules for the ops that hold graphs.

#include <fusewright/frontends/onnx/embedding_bag.h>
#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/ops/ops.h>
#include <fusewright/runtime/dims.h>

namespace fusewright::onnx {
namespace {

Values if_rule(NodeView& n) {
  n.ignore({"then_branch", "else_branch"});
  // A branch that is never taken need not make sense for these shapes, and exporters rely on that.
  const std::optional<Array> fixed = n.known().find_constant(n[0]);
  const auto side = [&](bool holds) { return n.call(holds ? "then_branch" : "else_branch", {}); };
  if (fixed || n.is_on_one_path()) return side(n.decide(n[0]));

  // A branch cannot give different ranks, or what is no tensor. The importer then forks instead.
  std::set<std::vector<int>> ranks;
  const auto noting_ranks = [&](bool holds) {
    Values results = side(holds);
    std::vector<int> own;
    for (const Value& each : results)
      own.push_back(n.non_tensors().contains(each) ? -1 - (holds ? 1 : 0) : each.rank());
    ranks.insert(own);
    return results;
  };
  try {
    Values results =
        branch(n[0], [&] { return noting_ranks(true); }, [&] { return noting_ranks(false); });
    if (ranks.size() == 1) return results;
  } catch (const Error&) {
    if (ranks.size() < 2) throw;
  }
  throw Fork(n[0]);
}

/// Divides what a body gives into `carried` values and those to collect.
LoopValues divide(const Values& results, size_t carried) {
  require(results.size() >= carried, "the body gives {} values but {} are carried", results.size(),
          carried);
  const auto middle = results.begin() + static_cast<ptrdiff_t>(carried);
  return {{results.begin(), middle}, {middle, results.end()}};
}

/// The trip count stays a run-time value: no shape but that of the collected values needs it.
Dim trip_count(NodeView& n) {
  const std::optional<Elements> known = n.known().find(n[0]);
  if (!known || known->size() != 1) return measure(n[0]);
  return known->at(0).is_constant() ? min(known->at(0), runtime::max_extent) : known->at(0);
}

/// A loop carries each sequence as the two tensors of its ragged form.
class CarriedValues {
 public:
  explicit CarriedValues(NodeView& n) : n_(n) {}

  /// The tensors for `values`, which become the last.
  Values pack(const Values& values) {
    last_ = values;
    ragged_.clear();
    Values tensors;
    for (const Value& value : values) {
      if (!n_.non_tensors().contains(value)) {
        tensors.push_back(value);
        continue;
      }
      const Ragged& each = ragged_.emplace_back(n_.non_tensors().sequence(value).ragged());
      tensors = joined(tensors, {each.elements, each.shapes});
    }
    return tensors;
  }

  /// Values like the last, from such tensors. An extent stays known if `other` agrees on it.
  [[nodiscard]] Values unpack(const Values& tensors, const CarriedValues* other = nullptr) const {
    Values values;
    auto next = tensors.begin();
    size_t number = 0;
    for (const Value& like : last_) {
      if (!n_.non_tensors().contains(like)) {
        values.push_back(*next++);
        continue;
      }
      Ragged each{next[0], next[1], ragged_[number].extents};
      for (size_t axis = 0; each.extents && axis < each.extents->size(); ++axis) {
        std::optional<Dim>& extent = (*each.extents)[axis];
        const auto* before = other == nullptr ? nullptr : &other->ragged_.at(number).extents;
        if (before == nullptr || !extent || !is_of_inputs(*extent) ||
            (*before && (*before)->at(axis) != extent))
          extent.reset();
      }
      values.push_back(n_.non_tensors().add(Sequence(n_.graph(), each.elements.dtype(), each)));
      next += 2;
      ++number;
    }
    return values;
  }

 private:
  [[nodiscard]] bool is_of_inputs(const Dim& dim) const {
    const std::vector<std::string> given = n_.graph().symbols();
    return std::ranges::includes(std::set(given.begin(), given.end()), dim.symbols());
  }

  NodeView& n_;
  Values last_;
  std::vector<Ragged> ragged_;
};

Values loop_rule(NodeView& n) {
  const LoopLimits limits{n.has(0) ? std::optional(trip_count(n)) : std::nullopt, n.optional(1)};
  const Values given = n.any_operands(2);
  CarriedValues before(n);
  CarriedValues after(n);
  const Values initial = before.pack(given);
  const auto body = [&](const Dim& iteration, const Values& state) {
    const Value yes = n.graph().constant(Array(n.has(1) ? n[1].type() : boolean({}), {1}));
    const Values results =
        n.call("body", joined(Values{scalar(n.graph(), iteration), yes}, before.unpack(state)));
    require(!results.empty(), "the body gives no condition");
    const LoopValues next = divide({results.begin() + 1, results.end()}, given.size());
    return LoopValues{after.pack(next.state), n.tensors(next.collected), results[0]};
  };
  const LoopValues results = loop(n.graph(), limits, initial, body);
  return joined(after.unpack(results.state, &before), results.collected);
}

Values scan_rule(NodeView& n) {
  require(n.opset() >= 9, "the form with a batch axis, of opset 8, is not supported");
  const auto count = n.get<int64_t>("num_scan_inputs");
  require(count > 0 && count <= std::ssize(n.operands()), "num_scan_inputs cannot be {}", count);
  const LoopValues inputs = divide(n.operands(), n.operands().size() - count);
  const Values& scanned = inputs.collected;
  const auto entry = [&](const char* attribute, size_t i) {
    const auto list = n.find<std::vector<int64_t>>(attribute).value_or(std::vector<int64_t>(i + 1));
    require(i < list.size(), "{} is too short", attribute);
    return list[i];
  };
  const auto axis_of = [&](size_t i) {
    return normalize_axis(entry("scan_input_axes", i), scanned[i].rank());
  };
  const Dim length = scanned[0].shape()[axis_of(0)];
  for (size_t i = 1; i < scanned.size(); ++i) {
    const Dim excess = scanned[i].shape()[axis_of(i)] - length;
    n.graph().add_guard({min(excess, -excess), "the inputs of Scan differ in length"});
  }
  const auto body = [&](const Dim& step, Values arguments) {
    for (size_t i = 0; i < scanned.size(); ++i) {
      const Dim at = entry("scan_input_directions", i) == 0 ? step : length - 1 - step;
      arguments.push_back(
          reshape(slice(scanned[i], axis_of(i), at, 1), without(scanned[i].shape(), {axis_of(i)})));
    }
    return divide(n.tensors(n.call("body", arguments)), inputs.state.size());
  };
  LoopValues results = loop(n.graph(), {length}, inputs.state, body);
  n.ignore({"scan_output_axes", "scan_output_directions"});
  for (size_t i = 0; i < results.collected.size(); ++i) {
    Value& stack = results.collected[i];
    if (entry("scan_output_directions", i) != 0) stack = flip(stack, 0);
    stack = moveaxis(stack, 0, normalize_axis(entry("scan_output_axes", i), stack.rank()));
  }
  return joined(results.state, results.collected);
}

}  // namespace

Rules control_rules() {
  return {
      {"If", if_rule},
      {"Loop", loop_rule},
      {"Scan", scan_rule},
      {pooled_lookup_op, import_pooled_lookup},
  };
}

}  // namespace fusewright::onnx
