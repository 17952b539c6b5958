#include <fusewright/frontends/onnx/known_values.h>

#include <algorithm>
#include <numeric>

#include <fusewright/dsl/control.h>
#include <fusewright/dsl/reference/reference.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/ops/ops.h>

namespace fusewright::onnx {
namespace {

constexpr int64_t max_shape_elements = 64;

bool has_few_elements(const TensorType& type) {
  constexpr double most = 1 << 16;
  return !is_constant(type.shape) || typical_value(product(type.shape)) <= most;
}

/// Whether the reference, which has no schedule, is sure to compute it in a moment.
bool is_quick(const Node& node) {
  return !(node.control && node.control->kind == Control::loop) &&
         std::ranges::all_of(node.types, has_few_elements);
}

bool is_small(const TensorType& type) {
  return is_constant(type.shape) && product(type.shape).value() <= max_shape_elements;
}

std::optional<Elements> elements_of(const Array& array) {
  Elements elements;
  for (int64_t i = 0; i < array.size(); ++i) {
    const auto whole =
        is_float(array.dtype()) ? as_exact_integer(array.number(i)) : array.integer(i);
    if (!whole) return std::nullopt;
    elements.emplace_back(*whole);
  }
  return elements;
}

/// Halide's bounds inference can take twice as long for each further symbolic factor or divisor.
bool is_of_low_degree(const Dim& dim) {
  constexpr int highest = 16;
  const auto combine = [](Dim::Operation operation, int a, int b) {
    const bool adds =
        operation == Dim::Operation::multiply || operation == Dim::Operation::floor_divide;
    return adds ? a + b : std::max(a, b);
  };
  return dim.fold<int>([](int64_t) { return 0; }, [](const std::string&) { return 1; }, combine) <=
         highest;
}

/// It only rearranges its operands' elements, and so can do that to dims.
bool moves_elements(const Node& node) {
  const auto small = [](Value operand) { return is_small(operand.type()); };
  return node.op != nullptr && std::ranges::all_of(node.operands, small) &&
         (node.only_reindexes() || node.access.family == Family::join);
}

}  // namespace

std::optional<Elements> KnownValues::lookup(Value value) const {
  if (!is_small(value.type())) return std::nullopt;
  if (const auto& constant = value.node().constant) return elements_of(*constant);
  const auto found = known_.find(value);
  return found == known_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Elements> KnownValues::rounded_fractions(const Node& node) const {
  const std::string& rounding = node.op->name;
  const bool truncates = rounding == "cast" &&
                         (node.types[0].dtype == DType::i32 || node.types[0].dtype == DType::i64);
  if (!truncates && rounding != "floor" && rounding != "ceil") return std::nullopt;
  const Value fractions = storage_of(node.operands[0]);
  const Node& scaling = fractions.node();
  const bool divides = scaling.op != nullptr && scaling.op->name == "divide";
  if (!is_float(fractions.dtype()) || size_of(fractions.dtype()) < 4 ||
      !(divides || (scaling.op != nullptr && scaling.op->name == "multiply"))) {
    return std::nullopt;
  }
  std::optional<Elements> elements = lookup(scaling.operands[0]);
  const std::optional<Array>& factors = storage_of(scaling.operands[1]).node().constant;
  if (!elements || !factors || scaling.operands[0].shape() != fractions.shape() ||
      (factors->size() != 1 && scaling.operands[1].shape() != fractions.shape())) {
    return std::nullopt;
  }
  // A product with a few sixteenths is exact. A quotient is never rounded up to a whole number.
  constexpr int parts = 16;
  for (int64_t i = 0; Dim& element : *elements) {
    const double factor = factors->number(factors->size() == 1 ? 0 : i++);
    const std::optional<int64_t> whole = as_exact_integer(divides ? factor : factor * parts);
    if (!whole || *whole <= 0 || (!divides && factor > parts) || !is_of_low_degree(element))
      return std::nullopt;
    const int64_t common = divides ? 1 : std::gcd(*whole, parts);
    const Dim above = divides ? element : element * (*whole / common);
    const int64_t below = divides ? *whole : parts / common;
    element = truncates             ? max(above, 0) / below - max(-above, 0) / below
              : rounding == "floor" ? above / below
                                    : ceil_div(above, below);
  }
  return elements;
}

void KnownValues::catch_up() {
  for (; seen_ < graph_.nodes().size(); ++seen_) {
    const Node& node = graph_.nodes()[seen_];
    if (node.op == nullptr || !std::ranges::all_of(node.types, is_small)) continue;
    std::vector<Elements> operands;
    for (const Value& operand : node.operands) {
      if (std::optional<Elements> elements = lookup(operand)) operands.push_back(*elements);
    }
    if (operands.size() < node.operands.size()) {
      if (const std::optional<Elements> rounded = rounded_fractions(node))
        known_[{node, 0}] = *rounded;
      continue;
    }
    if (const auto results = evaluate_symbolically(node, operands)) {
      for (const Value& result : node.results()) {
        const Elements& elements = (*results)[result.index()];
        if (std::ranges::all_of(elements, is_of_low_degree)) known_[result] = elements;
      }
    }
  }
}

std::optional<Elements> KnownValues::find(Value value) {
  catch_up();
  return lookup(value);
}

Value KnownValues::folded(Value value) {
  const std::optional<Elements> elements = find(value);
  if (!elements || value.node().constant || is_float(value.dtype())) return value;
  if (!is_constant(*elements)) {
    value = reshape(cast(extents(graph_, *elements), value.dtype()), value.shape());
    known_[value] = *elements;
    seen_ = graph_.nodes().size();
    return value;
  }
  Array array(value.type());
  for (int64_t i = 0; i < array.size(); ++i) array.set_integer(i, (*elements)[i].value());
  return graph_.constant(array);
}

KnownValues::Sources KnownValues::sources_of(Value value) const {
  const std::vector<bool> needed = needed_by(graph_, {value});
  Sources sources;
  for (const Node& node : graph_.nodes()) {
    if (!needed[node.id] || node.constant) continue;
    if (node.op != nullptr) {
      sources.symbols |= !node.symbols().empty();
      sources.run_time |= !is_quick(node);
    } else if (std::ranges::count(graph_.inputs(), Value(node, 0)) > 0) {
      sources.inputs.emplace_back(node, 0);
    } else {
      sources.run_time = true;
    }
  }
  return sources;
}

void KnownValues::bind(const std::vector<Value>& inputs) const {
  std::vector<std::string> names;
  for (const Value& input : inputs) {
    require(bindable_.contains(input.label()),
            "a shape depends on the value of input {:?}; give it with --bind {}=FILE",
            input.label(), input.label());
    names.push_back(input.label());
  }
  throw MustBind(names);
}

std::optional<Array> KnownValues::find_constant(Value value) {
  if (const std::optional<Array>& array = folded(value).node().constant) return array;
  const Sources sources = sources_of(value);
  if (!sources.inputs.empty() || sources.symbols || sources.run_time) return std::nullopt;
  return evaluate_reference(extract(graph_, {value}), {})[0];
}

Array KnownValues::constant(Value value) {
  require(has_few_elements(value.type()), "{:?} is {}, which is too large to decide a shape",
          value.label(), value.type());
  if (std::optional<Array> array = find_constant(value)) return *array;
  const Sources sources = sources_of(value);
  require(!sources.inputs.empty() && !sources.run_time,
          "{:?} must be a constant, but it depends on sizes, on a loop or on a large tensor",
          value.label());
  bind(sources.inputs);
}

std::optional<Array> KnownValues::constant_if_bindable(Value value) {
  if (std::optional<Array> array = find_constant(value)) return array;
  const Sources sources = sources_of(value);
  const auto is_bindable = [&](Value input) {
    return bindable_.contains(input.label()) && is_small(input.type());
  };
  if (sources.inputs.empty() || sources.run_time ||
      !std::ranges::all_of(sources.inputs, is_bindable))
    return std::nullopt;
  bind(sources.inputs);
}

Value KnownValues::element(Value list, int64_t position, int depth) {
  constexpr int deepest = 8;
  if (product(list.shape()) == 1) position = 0;
  if (const std::optional<Elements> elements = find(list))
    return scalar(graph_, elements->at(position), list.dtype());
  const Node& node = list.node();
  if (node.op != nullptr && list.rank() == 1 && depth < deepest) {
    if (node.op->name == "concat") {
      for (const Value& part : node.operands) {
        const int64_t length = part.shape()[0].value();
        if (position < length) return element(part, position, depth + 1);
        position -= length;
      }
    }
    if (std::set<std::string>{"cast", "divide", "multiply"}.contains(node.op->name)) {
      std::vector<Value> operands;
      operands.reserve(node.operands.size());
      for (const Value& each : node.operands)
        operands.push_back(element(each, position, depth + 1));
      const auto known = [&](size_t i) { return find(operands[i]); };
      // The scale of an axis that keeps its extent is often that extent over itself.
      if (node.op->name == "divide" && known(0) && known(0) == known(1))
        return scalar_like(list, 1);
      return graph_.apply(*node.op, operands, node.attrs)[0];
    }
  }
  return reshape(slice(reshape(list, {-1}), 0, position, 1), {});
}

Shape KnownValues::dims(Value value, Sign sign) {
  require(is_integer(value.dtype()) && (value.rank() <= 1 || product(value.shape()) == 1),
          "{:?} is {} but must be a list of integers", value.label(), value.type());
  if (const std::optional<Elements> elements = find(value)) return *elements;
  const Sources sources = sources_of(value);
  const auto is_parameter = [](Value input) {
    return is_integer(input.dtype()) && input.rank() <= 1 && is_small(input.type());
  };
  const bool fixable =
      sources.inputs.empty() ? !sources.symbols : std::ranges::all_of(sources.inputs, is_parameter);
  if (!is_small(value.type()) || (fixable && !sources.run_time)) {
    return elements_of(constant(value)).value();
  }
  return measured(value, sign, 0);
}

/// It measures only the parts of a list that it must, so that the others stay what they are.
Elements KnownValues::measured(Value value, Sign sign, int depth) {
  constexpr int deepest = 16;
  if (const std::optional<Elements> elements = find(value)) return *elements;
  const auto expired = [&](const Dim& dim) {
    return std::ranges::any_of(graph_.definers(dim), &Node::enclosed);
  };
  Elements& elements = measured_[{value, sign}];
  if (!elements.empty() && std::ranges::none_of(elements, expired)) return elements;

  if (const Node& node = value.node(); moves_elements(node) && depth < deepest) {
    // What a slice leaves out may have any sign.
    const Sign of_parts = node.is_view() || node.access.family == Family::join ? sign : Sign::any;
    std::vector<Elements> operands;
    operands.reserve(node.operands.size());
    for (const Value& part : node.operands) operands.push_back(measured(part, of_parts, depth + 1));
    if (auto results = evaluate_symbolically(node, operands)) {
      const Elements& moved = (*results)[value.index()];
      if (of_parts == sign || std::ranges::all_of(moved, &Dim::is_nonnegative)) return moved;
    }
  }
  elements.clear();
  const Value list = reshape(cast(value, DType::i64), {-1});
  for (int64_t i = 0; i < list.shape()[0].value(); ++i) {
    const Value element = slice(list, 0, i, 1);
    graph_.set_label(element, value.label());
    elements.push_back(sign == Sign::any ? measure(element) : measure_extent(element));
  }
  return elements;
}

}  // namespace fusewright::onnx
