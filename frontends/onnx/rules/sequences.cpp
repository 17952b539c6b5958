// Rules for sequences and optionals.
#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/frontends/onnx/tensor_proto.h>

namespace fusewright::onnx {
namespace {

Values as_sequence(NodeView& n, DType dtype, std::variant<Values, Chunks, Ragged> form) {
  return {n.non_tensors().add(Sequence(n.graph(), dtype, std::move(form)))};
}

Dim position_operand(NodeView& n, size_t operand) {
  const Shape position = n.dims(operand);
  require(position.size() == 1, "the position is {} but must be one integer", position);
  return position[0];
}

/// For a list that is edited, of which `last` is the highest valid position.
ptrdiff_t fixed_position(NodeView& n, size_t operand, int64_t length, int64_t last) {
  const int64_t position = n.has(operand) ? position_operand(n, operand).value() : last;
  require(position >= -length && position <= last && length + last >= 0,
          "a sequence of {} has no position {}", length, position);
  return position < 0 ? position + length : position;
}

Values sequence_insert(NodeView& n) {
  const Sequence& sequence = n.sequence(0);
  if (!n.has(2) || position_operand(n, 2) == sequence.length())
    return {n.non_tensors().add(sequence.appended(n[1]))};
  Values items = sequence.items();
  items.insert(items.begin() + fixed_position(n, 2, std::ssize(items), std::ssize(items)), n[1]);
  return as_sequence(n, sequence.dtype(), items);
}

Values sequence_erase(NodeView& n) {
  Values items = n.sequence(0).items();
  items.erase(items.begin() + fixed_position(n, 1, std::ssize(items), std::ssize(items) - 1));
  return as_sequence(n, n.sequence(0).dtype(), items);
}

Values split_to_sequence(NodeView& n) {
  const int axis = n.axis(0);
  const bool keeps_axis = n.flag("keepdims", true) || n.has(1);
  if (n.has(1) && n[1].rank() > 0)
    return as_sequence(n, n[0].dtype(), split(n[0], axis, n.sizes(1)));
  const Dim size = n.has(1) ? n.size(1) : 1;
  n.graph().add_guard({size - 1, "the size of a chunk must be positive"});
  return as_sequence(n, n[0].dtype(), Chunks{n[0], axis, size, keeps_axis});
}

Values sequence_map(NodeView& n) {
  const size_t length = n.sequence(0).items().size();
  std::vector<Values> columns(n.output_count());
  n.ignore({"body"});
  for (size_t k = 0; k < length; ++k) {
    Values arguments = n.any_operands();
    for (Value& each : arguments) {
      if (n.non_tensors().contains(each)) each = n.non_tensors().sequence(each).at(k);
    }
    const Values results = n.call("body", arguments);
    require(results.size() == columns.size(), "the body gives {} values", results.size());
    for (size_t i = 0; i < results.size(); ++i) columns[i].push_back(results[i]);
  }
  Values sequences;
  for (const Values& items : columns)
    sequences.push_back(as_sequence(n, items.empty() ? DType::f32 : items[0].dtype(), items)[0]);
  return sequences;
}

bool holds_element(const NodeView& n) {
  return n.has(0) && !n.non_tensors().is_empty_optional(n.any_operands()[0]);
}

Values optional_rule(NodeView& n) {
  n.ignore({"type"});
  return n.has(0) ? n.any_operands() : Values{n.non_tensors().add(std::nullopt)};
}

Values optional_get_element(NodeView& n) {
  require(holds_element(n), "the optional is empty");
  return n.any_operands();
}

}  // namespace

Rules sequence_rules() {
  return {
      {"ConcatFromSequence",
       [](NodeView& n) {
         return Values{n.sequence(0).concatenated(n.get<int64_t>("axis"), n.flag("new_axis"))};
       }},
      {"Optional", optional_rule},
      {"OptionalGetElement", optional_get_element},
      {"OptionalHasElement",
       [](NodeView& n) {
         return Values{scalar(n.graph(), holds_element(n) ? 1 : 0, DType::boolean)};
       }},
      {"SequenceAt", [](NodeView& n) { return Values{n.sequence(0).at(position_operand(n, 1))}; }},
      {"SequenceConstruct", [](NodeView& n) { return as_sequence(n, n[0].dtype(), n.operands()); }},
      {"SequenceEmpty",
       [](NodeView& n) { return as_sequence(n, dtype_of(n.integer("dtype", 1)), Values{}); }},
      {"SequenceErase", sequence_erase},
      {"SequenceInsert", sequence_insert},
      {"SequenceLength",
       [](NodeView& n) { return Values{scalar(n.graph(), n.sequence(0).length())}; }},
      {"SequenceMap", sequence_map},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace fusewright::onnx
