#include <fusewright/dsl/signature.h>

#include <algorithm>
#include <set>

namespace fusewright {
namespace {

[[noreturn]] void refuse(const Signature::Port& port, const Array& given,
                         const Dim::Bindings& known) {
  std::string message =
      fmt::format("input {:?} must be {} but is {}", port.name, port.type, given.type());
  std::vector<std::string> sizes;
  for (const std::string& symbol : product(port.type.shape).symbols()) {
    if (known.contains(symbol)) sizes.push_back(fmt::format("{} = {}", symbol, known.at(symbol)));
  }
  if (given.dtype() != port.type.dtype) {
    message += fmt::format("; convert it to {}", port.type.dtype);
    if (port.type.dtype == DType::f32) message += ", as with NumPy's astype(\"float32\")";
  } else if (!sizes.empty()) {
    message += fmt::format(" ({})", fmt::join(sizes, ", "));
  }
  throw Error(message);
}

Dim::Bindings at_zero(const Dim& dim) {
  Dim::Bindings zeros;
  for (const std::string& symbol : dim.symbols()) zeros[symbol] = 0;
  return zeros;
}

}  // namespace

bool Signature::depends_on_data(const TensorType& type) const {
  const auto unknown = [&](const std::string& s) { return std::ranges::count(symbols, s) == 0; };
  return std::ranges::any_of(type.shape, [&](const Dim& extent) {
    return std::ranges::any_of(extent.symbols(), unknown);
  });
}

Signature signature_of(const Graph& graph) {
  Signature signature{graph.symbols()};
  for (const Value& input : graph.inputs()) {
    signature.inputs.push_back({input.label(), input.type()});
  }
  for (const auto& [name, value] : graph.outputs()) {
    signature.outputs.push_back({name, value.type()});
  }
  signature.states = graph.states();
  const std::vector<std::string> callers = callers_part(signature).symbols;
  std::ranges::stable_sort(signature.symbols, {}, [&](const std::string& symbol) {
    return std::pair(std::ranges::count(callers, symbol) == 0,
                     std::ranges::count(signature.states, symbol, &State::capacity) > 0);
  });
  return signature;
}

Signature callers_part(Signature signature) {
  std::set<std::string> hidden;
  for (const State& state : signature.states) {
    signature.inputs.pop_back();
    signature.outputs.pop_back();
    if (!state.grows()) continue;
    hidden.merge(state.type.shape[state.axis].symbols());
    hidden.insert(state.capacity);
  }
  for (const Signature::Port& port : joined(signature.inputs, signature.outputs)) {
    for (const Dim& extent : port.type.shape) {
      for (const std::string& symbol : extent.symbols()) hidden.erase(symbol);
    }
  }
  std::erase_if(signature.symbols, [&](const std::string& name) { return hidden.contains(name); });
  return signature;
}

Dim::Bindings bind_symbols(const Signature& signature, const Feed& feed, Dim::Bindings known) {
  std::vector<std::string> names;
  std::ranges::transform(signature.inputs, std::back_inserter(names), &Signature::Port::name);
  for (const auto& [name, array] : feed) {
    require(std::ranges::count(names, name) > 0, "there is no input {:?}; the inputs are {}", name,
            names);
  }
  // Extents such as n and n + 1 bind first, so that others can be checked in any order.
  for (const bool binding : {true, false}) {
    for (const Signature::Port& port : signature.inputs) {
      const auto given = feed.find(port.name);
      if (given == feed.end()) continue;
      const TensorType& type = given->second.type();
      if (type.dtype != port.type.dtype || type.rank() != port.type.rank()) {
        refuse(port, given->second, known);
      }
      for (int axis = 0; axis < type.rank(); ++axis) {
        const Dim expected = port.type.shape[axis].substitute(known);
        const Dim least = expected.substitute(at_zero(expected));
        if (const auto symbol = (expected - least).symbol(); symbol && binding) {
          if (!(type.shape[axis] - least).is_nonnegative()) refuse(port, given->second, known);
          known[*symbol] = type.shape[axis] - least;
        } else if (expected.is_constant() && expected != type.shape[axis]) {
          refuse(port, given->second, known);
        }
      }
    }
  }
  return known;
}

Dim::Bindings bind_call(const Signature& signature, const Feed& feed, Dim::Bindings known) {
  known = bind_symbols(signature, feed, std::move(known));
  for (const auto& [name, type] : signature.inputs) {
    require(feed.contains(name), "input {:?} ({}) is missing", name, type);
  }
  for (const std::string& symbol : signature.symbols) {
    require(known.contains(symbol), "no input has {:?} as an extent, so its value is unknown",
            symbol);
  }
  return known;
}

}  // namespace fusewright
