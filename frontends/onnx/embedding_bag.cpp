#include <fusewright/frontends/onnx/embedding_bag.h>

#include <algorithm>
#include <array>

#include <fusewright/frontends/onnx/pattern.h>
#include <fusewright/ops/ops.h>

namespace fusewright::onnx {
namespace {

using Names = Matcher::Names;

/// Bag i, for i below "bags", is the "ids" from "bounds"[i] up to "bounds"[i + 1].
NodeProto pooled_lookup(const NodeProto& loop, const std::string& output, const std::string& mode,
                        Names names) {
  return {
      .name = loop.name,
      .op_type = pooled_lookup_op,
      .inputs = {names["table"], names["ids"], names["bounds"], names["bags"], names["weights"]},
      .outputs = {output},
      .attributes = {{"mode", mode}}};
}

const GraphProto* body_of(const NodeProto* loop, size_t carried) {
  if (loop == nullptr || loop->op() != "Loop" || loop->graphs().size() != 1) return nullptr;
  const GraphProto* body = loop->graphs()[0];
  return loop->inputs.size() == 2 + carried && body->inputs.size() == 2 + carried ? body : nullptr;
}

/// The TorchScript exporter's: a counted loop that collects one row for each bag.
std::optional<NodeProto> match_scan(const Matcher& matcher, const NodeProto& loop) {
  const GraphProto* body = body_of(&loop, 0);
  if (body == nullptr || body->outputs.size() != 2 || loop.outputs.size() != 1) return std::nullopt;
  Names names{{"i", body->inputs[0].name}, {"bags", loop.inputs[0]}};
  if (loop.inputs[0].empty() || !matcher.match(loop.inputs[1], "1", names) ||
      !matcher.match(body->outputs[0].name, "1", names)) {
    return std::nullopt;
  }
  const std::string bag = fmt::format(
      "Unsqueeze(Gather(bounds, i), 0), Unsqueeze(Gather(Slice(bounds, 1, {}, 0, 1), i), 0), 0",
      INT64_MAX);
  const std::string rows = fmt::format("Gather(table, Slice(ids, {}))", bag);
  const std::string weighted = fmt::format("Mul({}, Unsqueeze(Slice(weights, {}), 1))", rows, bag);
  const std::array<std::array<std::string, 3>, 4> forms{{{"sum", "ReduceSum", rows},
                                                         {"sum", "ReduceSum", weighted},
                                                         {"mean", "ReduceMean", rows},
                                                         {"max", "ReduceMax", rows}}};
  for (const auto& [mode, op, terms] : forms) {
    if (matcher.match(body->outputs[1].name, fmt::format("{}<keepdims=0>({}, 0)", op, terms),
                      names)) {
      return pooled_lookup(loop, loop.outputs[0], mode, names);
    }
  }
  return std::nullopt;
}

/// The mode of the row that the Dynamo exporter's loop appends. It treats the last bag apart.
std::optional<std::string> match_appended(const Matcher& matcher, const std::string& sequence,
                                          Names& names) {
  const std::string start = "Slice(bounds, Reshape(i, -1), Add(Reshape(i, -1), 1))";
  const std::string end = "Slice(bounds, Add(Reshape(i, -1), 1), Add(Reshape(i, -1), 2))";
  const std::string bag = fmt::format("Slice(rows, {}, {})", start, end);
  const std::string sum = fmt::format("ReduceSum({}, 0)", bag);
  const std::string size = fmt::format("Sub(count, {})", start);
  const std::map<std::string, std::string> forms{
      {"sum", sum},
      {"max",
       fmt::format("ReduceMax(If(Equal(i, last), Slice(rows, {}, count), {}), 0)", start, bag)},
      {"mean", fmt::format("If(Equal(i, last), If(Greater({0}, 0), Div({1}, Cast({0})), {1}), "
                           "ReduceMean({2}, 0))",
                           size, sum, bag)}};
  for (const auto& [mode, pooled] : forms) {
    const std::string appended =
        fmt::format("SequenceInsert(so_far, If(Equal({}, {}), 0, {}))", start, end, pooled);
    if (matcher.match(sequence, appended, names)) return mode;
  }
  return std::nullopt;
}

/// The Dynamo exporter's: a loop that carries a counter and a sequence, which `concat` then joins.
/// The loop and the empty sequence that it starts from are added to `dead`.
std::optional<NodeProto> match_sequence(const Matcher& matcher, const NodeProto& concat,
                                        std::set<const NodeProto*>& dead) {
  Names names;
  if (concat.outputs.size() != 1 || concat.op() != "ConcatFromSequence" ||
      !matcher.match(concat.outputs[0], "ConcatFromSequence(sequence)", names)) {
    return std::nullopt;
  }
  const NodeProto* loop = matcher.producer(names["sequence"]);
  const GraphProto* body = body_of(loop, 2);
  if (body == nullptr || body->outputs.size() != 3 || loop->outputs.size() != 2)
    return std::nullopt;
  const size_t sequence = loop->outputs[0] == names["sequence"] ? 0 : 1;
  const size_t counter = 1 - sequence;
  names["i"] = body->inputs[2 + counter].name;
  names["so_far"] = body->inputs[2 + sequence].name;
  const auto is = [&](const std::string& value, const char* pattern) {
    return matcher.match(value, pattern, names);
  };
  const auto mode = match_appended(matcher, body->outputs[1 + sequence].name, names);
  const bool matches = mode && loop->inputs[0].empty() && is(loop->inputs[2 + counter], "0") &&
                       is(loop->inputs[2 + sequence], "SequenceEmpty()") &&
                       is(body->outputs[1 + counter].name, "Add(i, 1)") &&
                       is(body->outputs[0].name, "Less(Add(i, 1), bags)") &&
                       (is(loop->inputs[1], "Less(0, bags)") || is(loop->inputs[1], "1")) &&
                       (is(names["rows"], "Mul(Gather(table, ids), weights)") ||
                        is(names["rows"], "Gather(table, ids)")) &&
                       matcher.uses(loop->outputs[sequence]) == 1 &&
                       matcher.uses(loop->outputs[counter]) == 0;
  if (!matches) return std::nullopt;
  dead.insert({loop, matcher.producer(loop->inputs[2 + sequence])});
  return pooled_lookup(*loop, concat.outputs[0], *mode, names);
}

void recognise(const ModelProto& model, GraphProto& graph) {
  if (std::ranges::count(graph.nodes, "Loop", &NodeProto::op_type) == 0) return;
  const Matcher matcher(model, graph);
  std::set<const NodeProto*> dead;
  std::vector<std::pair<const NodeProto*, NodeProto>> nodes;
  for (const NodeProto& node : graph.nodes) {
    std::optional<NodeProto> lookup = match_scan(matcher, node);
    if (!lookup) lookup = match_sequence(matcher, node, dead);
    nodes.emplace_back(&node, lookup.value_or(node));
  }
  std::erase_if(nodes, [&](const auto& entry) { return dead.contains(entry.first); });
  graph.nodes.clear();
  for (auto& [old, node] : nodes) graph.nodes.push_back(std::move(node));
}

/// The Dynamo exporter multiplies by weights of 1 when there are none.
bool is_all_ones(Value value) {
  while (value.node().operands.size() == 1 && value.node().only_reindexes()) {
    value = value.node().operands[0];
  }
  const std::optional<Array>& array = value.node().constant;
  return array && std::ranges::count(array->numbers(), 1) == array->size();
}

}  // namespace

void recognise_embedding_bags(ModelProto& model) {
  recognise(model, model.graph);
  for (auto& [name, function] : model.functions) recognise(model, function.body);
}

Values import_pooled_lookup(NodeView& n) {
  const Dim count = product(n[1].shape());
  const Dim bags = n.size(3);
  // Unless the last offset is the end, exporters append the number of ids to the offsets.
  const Node& bounds = n[2].node();
  const bool appended = bounds.access.family == Family::join && bounds.operands.size() == 2 &&
                        bounds.operands[0].shape() == Shape{bags} &&
                        n.known().find(bounds.operands[1]) == Elements{count};
  Values operands{n[0], reshape(n[1], {count}),
                  appended ? bounds.operands[0] : slice(n[2], 0, 0, bags + 1)};
  if (n.has(4) && !is_all_ones(n[4])) operands.push_back(reshape(n[4], {count}));
  return {call("embedding_bag", operands,
               {{"mode", n.get<std::string>("mode")},
                {"bad_ids", name_of(n.bad_ids())},
                {"include_last_offset", appended ? 0 : 1}})};
}

}  // namespace fusewright::onnx
