#pragma once

#include <string>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// What a graph takes and gives.
struct Signature {
  struct Port {
    std::string name;
    TensorType type;
  };
  std::vector<std::string> symbols;
  std::vector<Port> inputs, outputs;
  std::vector<State> states;

  /// Whether the shape has a symbol that is not among `symbols`, and so is known only at run time.
  [[nodiscard]] bool depends_on_data(const TensorType& type) const;
};

/// The symbols that only states have come last, and their capacities last of all.
Signature signature_of(const Graph& graph);

/// Without the ports of the states, and the symbols that the executor knows and no other port has.
Signature callers_part(Signature signature);

/// The symbols that `feed` implies, added to `known`. Refuses an input that is unknown, or whose
/// type is not the expected one. Inputs that `feed` lacks are passed over.
Dim::Bindings bind_symbols(const Signature& signature, const Feed& feed, Dim::Bindings known = {});

/// The same for a call, which needs every input and every symbol.
Dim::Bindings bind_call(const Signature& signature, const Feed& feed, Dim::Bindings known = {});

}  // namespace fusewright
