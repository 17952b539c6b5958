#include <fusewright/sharding/rules/operator.h>

#include <algorithm>

#include <fusewright/sharding/rules/variants.h>

namespace fusewright::sharding {
namespace {

bool accepts(const OpDef& op, const Example& use) try {
  Graph graph(Graph::Level::mid);
  apply(graph, op, use);
  return true;
} catch (const Error&) {
  return false;
}

/// Every example gets the same type for each operand, and floats wherever one has them: rounding
/// would refute rules that hold for real numbers.
std::vector<Example> precise_examples(const OpDef& op, std::vector<Example> examples) {
  std::vector<DType> dtypes;
  for (const Example& example : examples) {
    for (size_t i = 0; i < example.operands.size(); ++i) {
      const DType dtype = example.operands[i].dtype;
      if (i == dtypes.size()) dtypes.push_back(dtype);
      if (is_float(dtype)) dtypes[i] = dtype;
    }
  }
  for (Example& example : examples) {
    for (const DType real : {DType::f64, DType::f32}) {
      Example precise = example;
      for (size_t i = 0; i < precise.operands.size(); ++i) {
        precise.operands[i].dtype = is_float(dtypes[i]) ? real : dtypes[i];
      }
      if (!accepts(op, precise)) continue;
      example = precise;
      break;
    }
  }
  return examples;
}

const OpDef& find_by_torch_name(std::string_view name) {
  if (name.starts_with("op:")) return find_op(name.substr(3));
  const std::string qualified = std::string(torch_prefix).append(name);
  return find_op(std::ranges::count(torch_ops(), qualified, &OpDef::name) > 0 ? qualified : name);
}

std::optional<Array> draw_positions(const Names& names, const Example& use, int operand,
                                    Random& random) {
  const TensorType& table = use.operands[0];
  if (operand == 0 || table.rank() == 0 || !is_integer(use.operands[operand].dtype)) return {};
  const auto along = std::ranges::find(names.kwargs, Attribute::axis, &Attribute::kind);
  const int64_t axis =
      along == names.kwargs.end() ? 0 : std::get<int64_t>(use.attrs.at(along->name));
  const int64_t rows =
      std::max<int64_t>(table.shape[normalize_axis(axis, table.rank())].value(), 1);
  Array ids(use.operands[operand]);
  for (int64_t i = 0; i < ids.size(); ++i)
    ids.set_integer(i, static_cast<int64_t>(random() % rows));
  return ids;
}

/// The type of the result is found by calling the function on zeros.
Binding bind_function(const Operator::Function& function, const Names& names,
                      const Example& use) try {
  const std::vector<Array> zeros(use.operands.begin(), use.operands.end());
  const auto run = [function, kwargs = use.attrs](std::span<const Array> operands, Array& result) {
    try {
      const Array given = function(operands, kwargs);
      if (given.type() != result.type()) return false;
      // The function may have handed back an operand, which the caller must not come to share.
      std::copy_n(static_cast<const char*>(given.data()), given.bytes(),
                  static_cast<char*>(result.data()));
      return true;
    } catch (const std::exception&) {
      return false;
    }
  };
  return {.result = function(zeros, use.attrs).type(),
          .variant = 0,
          .run = run,
          .draw = [=](int operand, Random& random) {
            return draw_positions(names, use, operand, random);
          }};
} catch (const std::exception& error) {
  return {.refusal = error.what(), .variant = 0};
}

}  // namespace

std::string Names::operand(size_t position) const {
  if (position < operands.size()) return operands[position];
  return position == 0 ? "input" : position == 1 ? "other" : fmt::format("input{}", position);
}

const Attribute* Names::find_kwarg(std::string_view kwarg) const {
  const auto found = std::ranges::find(kwargs, kwarg, &Attribute::name);
  return found == kwargs.end() ? nullptr : &*found;
}

bool has_operands(const OpDef& op) {
  return std::ranges::any_of(op.examples, [](const Example& e) { return !e.operands.empty(); });
}

Names names_of(const OpDef& op) {
  Names names{op.name, op.operands, op.results, op.attributes()};
  for (Attribute& kwarg : names.kwargs) {
    if (kwarg.kind == Attribute::integer && (kwarg.name == "axis" || kwarg.name == "dim")) {
      kwarg.kind = Attribute::axis;
    }
  }
  names.kwargs.push_back({result_kwarg, Attribute::integer, int64_t{0}});
  return names;
}

Operator::Operator(const OpDef& op, const std::vector<Example>& examples)
    : Names(names_of(op)),
      def(&op),
      examples(precise_examples(op, examples)),
      bind(binder_for(op)) {}

Operator::Operator(std::string_view name) : Operator(find_by_torch_name(name)) {}

Operator::Operator(Function function, Names names, std::vector<Example> examples)
    : Names(std::move(names)), examples(std::move(examples)) {
  bind = [function = std::move(function), names = Names(*this)](const Example& use) {
    return bind_function(function, names, use);
  };
}

Case Operator::resolve(Example use) const try {
  if (const auto given = use.attrs.find(result_kwarg); given != use.attrs.end()) {
    if (const auto* text = std::get_if<std::string>(&given->second)) {
      const auto found = std::ranges::find(results, *text);
      require(found != results.end(), "there is no result {:?}; the results are {}", *text,
              results);
      given->second = int64_t{found - results.begin()};
    }
  }
  Attributes attributes(use.attrs);
  for (Attribute kwarg : kwargs) attributes.any(kwarg);
  use.attrs = attributes.complete();
  const Binding binding = bind(use);
  require(binding.refusal.empty(), "{}", binding.refusal);
  for (const Attribute& kwarg : kwargs) {
    if (kwarg.kind == Attribute::result_shape) use.attrs[kwarg.name] = binding.result.shape;
  }
  return {std::move(use), binding.result.shape, binding.terms};
} catch (const Error& error) {
  if (std::string_view(error.what()).starts_with(name)) throw;
  fail("{}: {}", name, error.what());
}

Case Operator::resolve(const std::vector<Shape>& shapes, const Attrs& kwargs) const {
  Example use{.attrs = kwargs};
  const auto longest = std::ranges::max_element(
      examples, {}, [](const Example& example) { return example.operands.size(); });
  for (const Shape& shape : shapes) {
    const size_t known = longest == examples.end() ? 0 : longest->operands.size();
    const DType dtype =
        known == 0 ? DType::f64 : longest->operands[std::min(use.operands.size(), known - 1)].dtype;
    use.operands.push_back({dtype, shape});
  }
  return resolve(use);
}

Value apply(Graph& graph, const OpDef& op, const Example& use) {
  const Names names{.operands = op.operands};
  for (const TensorType& type : use.operands)
    graph.input(names.operand(graph.inputs().size()), type);
  Attrs attrs = use.attrs;
  const auto chosen = attrs.extract(result_kwarg);
  const int64_t index = chosen ? std::get<int64_t>(chosen.mapped()) : 0;
  const std::vector<Value> results = graph.apply(op, graph.inputs(), attrs);
  require(index >= 0 && index < std::ssize(results), "there is no result {}", index);
  return results[index];
}

std::string qualified_name(const Operator& op) {
  return op.def == nullptr || &find_by_torch_name(op.name) == op.def ? op.name : "op:" + op.name;
}

bool is_axis(const Attribute& kwarg) {
  return kwarg.kind == Attribute::axis || kwarg.kind == Attribute::axes ||
         kwarg.kind == Attribute::result_axis;
}

std::string describe(const Names& names, const Attrs& kwargs) {
  std::vector<std::string> words;
  for (const Attribute& kwarg : names.kwargs) {
    const auto given = kwargs.find(kwarg.name);
    if (given == kwargs.end()) continue;
    Attr value = given->second;
    if (value == kwarg.value && !is_axis(kwarg) && kwarg.kind != Attribute::flag) continue;
    const auto* list = std::get_if<Shape>(&value);
    if (list != nullptr && list->size() == 1 && kwarg.kind == Attribute::axes)
      value = list->front().value();
    words.push_back(kwarg.name + "=" +
                    (kwarg.kind == Attribute::flag ? fmt::to_string(value != Attr(int64_t{0}))
                                                   : fusewright::to_string(value)));
  }
  return fmt::to_string(fmt::join(words, ", "));
}

std::string describe(const Names& names, const Example& use) {
  std::vector<Shape> shapes;
  shapes.reserve(use.operands.size());
  for (const TensorType& type : use.operands) shapes.push_back(type.shape);
  const std::string kwargs = describe(names, use.attrs);
  return fmt::format("{}{}{}", fmt::join(shapes, ", "), kwargs.empty() ? "" : "; ", kwargs);
}

}  // namespace fusewright::sharding
