// Graphs and dims. The Python classes `Graph` and `Value` keep the graph alive for its values.
#include <nanobind/operators.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/variant.h>

#include <array>

#include <fusewright/dsl/control.h>
#include <fusewright/frontends/python/arrays.h>

namespace fusewright::python {
namespace {

using Dims = std::vector<Dim>;
using GivenAttrs = std::map<std::string, std::variant<int64_t, double, std::string, Dims>>;

Attrs attrs_of(const GivenAttrs& given) {
  Attrs attrs;
  for (const auto& [name, value] : given) {
    attrs[name] = std::visit(
        []<typename T>(const T& each) -> Attr {
          if constexpr (std::is_same_v<T, Dims>) {
            return Shape(each.begin(), each.end());
          } else {
            return each;
          }
        },
        value);
  }
  return attrs;
}

void bind_dim(nb::module_& module) {
  nb::class_<Dim>(module, "Dim")
      .def(nb::init_implicit<int64_t>())
      .def(nb::init_implicit<std::string>())
      .def(nb::self + nb::self)
      .def(nb::self - nb::self)  // NOLINT(misc-redundant-expression)
      .def(nb::self * nb::self)
      .def(nb::self % nb::self)   // NOLINT(misc-redundant-expression)
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def(-nb::self)
      .def(int64_t() + nb::self)
      .def(int64_t() - nb::self)
      .def(int64_t() * nb::self)
      .def("__floordiv__", [](const Dim& a, const Dim& b) { return a / b; })
      .def("__rfloordiv__", [](const Dim& b, const Dim& a) { return a / b; })
      .def("__repr__", [](const Dim& dim) { return to_string(dim); })
      .def("min", [](const Dim& a, const Dim& b) { return min(a, b); })
      .def("max", [](const Dim& a, const Dim& b) { return max(a, b); })
      .def("constant",
           [](const Dim& dim) {
             return dim.is_constant() ? std::optional(dim.value()) : std::nullopt;
           })
      .def("fold", [](const Dim& dim, const nb::callable& leaf, const nb::callable& combine) {
        static constexpr std::array names{"", "", "+", "*", "//", "min", "max", "broadcast"};
        return dim.fold<nb::object>(leaf, leaf, [&](Dim::Operation operation, auto a, auto b) {
          return combine(names.at(operation), a, b);
        });
      });
}

void bind_control(nb::module_& module) {
  module.def("measure", measure);
  module.def("branch", branch);
  using Step = std::tuple<Values, Values, std::optional<Value>>;
  module.def("loop", [](Graph& graph, std::optional<Dim> trips, std::optional<Value> condition,
                        const Values& state, const std::function<Step(Dim, Values)>& body) {
    const LoopValues done =
        loop(graph, {std::move(trips), condition}, state, [&](const Dim& i, const Values& last) {
          return std::make_from_tuple<LoopValues>(body(i, last));
        });
    return std::tuple(done.state, done.collected);
  });
}

auto describe_op(const std::string& name) {
  const OpDef& op = find_op(name);
  GivenAttrs defaults;
  for (const Attribute& attribute : op.attributes()) {
    std::visit(
        [&]<typename T>(const T& each) {
          if constexpr (std::is_same_v<T, Shape>) {
            defaults[attribute.name] = Dims(each.begin(), each.end());
          } else {
            defaults[attribute.name] = each;
          }
        },
        attribute.value);
  }
  require(!op.examples.empty(), "{} has no example to show its operands", op.name);
  std::set<size_t> operands;
  for (const Example& example : op.examples) operands.insert(example.operands.size());
  Graph graph;
  Values inputs;
  for (const TensorType& type : op.examples[0].operands)
    inputs.push_back(graph.input(fmt::to_string(inputs.size()), type));
  return std::tuple(operands, graph.apply(op, inputs, op.examples[0].attrs).size(), defaults);
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_dim(module);
  nb::class_<Value>(module, "Value")
      .def("dtype", [](const Value& value) { return name_of(value.dtype()); })
      .def("shape",
           [](const Value& value) { return Dims(value.shape().begin(), value.shape().end()); });
  nb::class_<Graph>(module, "Graph")
      .def(nb::init())
      .def("input",
           [](Graph& graph, const std::string& name, const std::string& dtype, const Dims& shape) {
             return graph.input(name, {parse_dtype(dtype), {shape.begin(), shape.end()}});
           })
      .def("constant",
           [](Graph& graph, const Given& given, const std::string& name) {
             return graph.constant(from_python(given), name);
           })
      .def(
          "apply",
          [](Graph& graph, const std::string& op, const Values& operands, const GivenAttrs& attrs) {
            return graph.apply(find_op(op), operands, attrs_of(attrs));
          })
      .def("output", &Graph::output)
      .def("name_next", &Graph::name_next)
      .def("require", [](Graph& graph, const Dim& nonnegative,
                         const std::string& message) { graph.add_guard({nonnegative, message}); })
      .def("__str__", [](const Graph& graph) { return to_string(graph); });
  bind_control(module);
  module.def("describe_op", describe_op);
}

}  // namespace fusewright::python
