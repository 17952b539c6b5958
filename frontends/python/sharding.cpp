#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include <algorithm>
#include <array>

#include <fusewright/frontends/python/arrays.h>
#include <fusewright/sharding/synthesize.h>

namespace fusewright::python {
namespace {

using namespace sharding;

using Kwarg = std::variant<int64_t, double, std::string, Extents>;
using Kwargs = std::map<std::string, Kwarg>;
using Texts = std::vector<std::string>;

Attr attr_of(const Kwarg& kwarg) {
  if (const auto* list = std::get_if<Extents>(&kwarg)) return Shape(list->begin(), list->end());
  if (const auto* text = std::get_if<std::string>(&kwarg)) return *text;
  return kwarg.index() == 0 ? Attr(std::get<int64_t>(kwarg)) : Attr(std::get<double>(kwarg));
}

Attrs attrs_of(const Kwargs& kwargs) {
  Attrs attrs;
  for (const auto& [name, value] : kwargs) attrs[name] = attr_of(value);
  return attrs;
}

Kwargs kwargs_of(const Attrs& attrs) {
  Kwargs kwargs;
  for (const auto& [name, attr] : attrs) {
    if (const auto* integer = std::get_if<int64_t>(&attr)) kwargs[name] = *integer;
    if (const auto* number = std::get_if<double>(&attr)) kwargs[name] = *number;
    if (const auto* text = std::get_if<std::string>(&attr)) kwargs[name] = *text;
    if (const auto* shape = std::get_if<Shape>(&attr)) {
      std::ranges::transform(*shape, std::back_inserter(kwargs[name].emplace<Extents>()),
                             &Dim::value);
    }
  }
  return kwargs;
}

std::vector<Shape> shapes_of(const std::vector<Extents>& lists) {
  std::vector<Shape> shapes;
  shapes.reserve(lists.size());
  for (const Extents& list : lists) shapes.emplace_back(list.begin(), list.end());
  return shapes;
}

Texts texts_of(const std::vector<Strategy>& strategies) {
  Texts texts;
  texts.reserve(strategies.size());
  for (const Strategy& strategy : strategies) texts.push_back(to_string(strategy));
  return texts;
}

/// `kinds` says which keyword arguments are an "axis", "axes" or a "flag".
Operator function_operator(const std::function<Given(std::vector<Returned>, Kwargs)>& function,
                           const std::string& name, const Texts& dtypes,
                           const std::vector<Extents>& shapes, const Kwargs& kwargs,
                           const std::map<std::string, std::string>& kinds) {
  const std::map<std::string, Attribute::Kind> named{
      {"axis", Attribute::axis}, {"axes", Attribute::axes}, {"flag", Attribute::flag}};
  constexpr std::array plain{Attribute::integer, Attribute::number, Attribute::text,
                             Attribute::integers};
  Names names{name};
  for (const auto& [kwarg, value] : kwargs) {
    names.kwargs.push_back(
        {kwarg, kinds.contains(kwarg) ? named.at(kinds.at(kwarg)) : plain.at(value.index()),
         attr_of(value)});
  }
  Example example{.attrs = attrs_of(kwargs)};
  for (const Shape& shape : shapes_of(shapes))
    example.operands.push_back({parse_dtype(dtypes.at(example.operands.size())), shape});
  const auto call = [function](std::span<const Array> operands, const Attrs& attrs) {
    std::vector<Returned> arrays;
    for (const Array& operand : operands) arrays.push_back(to_python(operand));
    return from_python(function(arrays, kwargs_of(attrs)));
  };
  return {call, names, {example}};
}

auto sweep(const Operator& op, const std::vector<Extents>& shapes, const Kwargs& fixed,
           const std::map<std::string, std::vector<Kwarg>>& values) {
  KwargValues lists;
  for (const auto& [name, list] : values)
    std::ranges::transform(list, std::back_inserter(lists[name]), attr_of);
  const KwargsSweep found =
      discover_strategies_with_kwargs_sweep(op, shapes_of(shapes), attrs_of(fixed), lists);
  std::vector<std::tuple<Kwargs, Texts>> dependent;
  dependent.reserve(found.dependent.size());
  for (const Discovery& each : found.dependent)
    dependent.emplace_back(kwargs_of(each.use.attrs), texts_of(each.valid));
  return std::tuple(texts_of(found.always), dependent);
}

Texts claimed(const Operator& op, const Texts& rules, const std::vector<Extents>& shapes,
              const Kwargs& kwargs, int world) {
  const Facts facts(op, op.resolve(shapes_of(shapes), attrs_of(kwargs)), world);
  std::vector<Strategy> strategies;
  for (const std::string& rule : rules) {
    for (const auto& [inputs, output] : claims_of(parse_rule(rule, op), facts)) {
      if (output) strategies.push_back({inputs, *output});
    }
  }
  return texts_of(strategies);
}

}  // namespace

void bind_sharding(nb::module_& module) {
  nb::class_<Operator>(module, "Operator")
      .def(nb::init<std::string>())
      .def_static("of_function", function_operator)
      .def("discover",
           [](const Operator& op, const std::vector<Extents>& shapes, const Kwargs& kwargs) {
             return texts_of(discover_strategies(op, shapes_of(shapes), attrs_of(kwargs)).valid);
           })
      .def("sweep", sweep)
      .def("synthesize",
           [](const Operator& op) {
             Texts texts;
             for (const StatedRule& stated : synthesize_rules(op).rules)
               texts.push_back(to_string(stated.rule));
             return texts;
           })
      .def("kwargs",
           [](const Operator& op) {
             Texts names;
             for (const Attribute& kwarg : op.kwargs) names.push_back(kwarg.name);
             return names;
           })
      .def("claims", claimed);
}

}  // namespace fusewright::python
