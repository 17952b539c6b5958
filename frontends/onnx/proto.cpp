#include <fusewright/frontends/onnx/proto.h>

#include <fusewright/frontends/onnx/node_order.h>
#include <fusewright/frontends/onnx/tensor_proto.h>
#include <fusewright/frontends/onnx/wire.h>

namespace fusewright::onnx {
namespace {

/// How deep a message lies, and the count of the nodes that have been read.
struct Place {
  int depth;
  int64_t& nodes;
};

// The numbers are those of the fields in onnx.proto.

void read_graph(Message message, GraphProto& graph, Place place);

std::pair<std::string, Attribute> read_attribute(Message message, Place place) {
  std::string name;
  int64_t type = 0;
  double number = 0;
  int64_t integer = 0;
  std::string text;
  TensorBytes tensor;
  std::vector<double> numbers;
  std::vector<int64_t> integers;
  std::vector<std::string> texts;
  const auto graph = std::make_shared<GraphProto>();
  AttributeReference reference;
  while (message.next()) {
    switch (message.field()) {
      case 1: name = message.bytes(); break;
      case 2: number = message.single(); break;
      case 3: integer = message.integer(); break;
      case 4: text = message.bytes(); break;
      case 5: tensor.message = message.bytes(); break;
      case 6: read_graph(message.nested(), *graph, {place.depth + 1, place.nodes}); break;
      case 7: message.append_floats<float>(numbers); break;
      case 8: message.append_integers(integers); break;
      case 9: texts.emplace_back(message.bytes()); break;
      case 20: type = message.integer(); break;
      case 21: reference.name = message.bytes(); break;
      default: message.skip();
    }
  }
  if (!reference.name.empty()) return {name, reference};
  switch (type) {
    case 1: return {name, number};
    case 2: return {name, integer};
    case 3: return {name, text};
    case 4: return {name, tensor};
    case 5: return {name, graph};
    case 6: return {name, numbers};
    case 7: return {name, integers};
    case 8: return {name, texts};
    default: return {name, {}};
  }
}

NodeProto read_node(Message message, Place place) {
  require_few_nodes(++place.nodes);
  NodeProto node;
  while (message.next()) {
    switch (message.field()) {
      case 1: node.inputs.emplace_back(message.bytes()); break;
      case 2: node.outputs.emplace_back(message.bytes()); break;
      case 3: node.name = message.bytes(); break;
      case 4: node.op_type = message.bytes(); break;
      case 5: node.attributes.insert(read_attribute(message.nested(), place)); break;
      case 7: node.domain = message.bytes(); break;
      case 8: node.overload = message.bytes(); break;
      default: message.skip();
    }
  }
  if (node.domain == "ai.onnx") node.domain.clear();
  return node;
}

std::variant<int64_t, std::string> read_dimension(Message message) {
  std::variant<int64_t, std::string> extent = std::string();
  while (message.next()) {
    switch (message.field()) {
      case 1: extent = message.integer(); break;
      case 2: extent = std::string(message.bytes()); break;
      default: message.skip();
    }
  }
  return extent;
}

void read_tensor_type(Message message, ValueInfo& info) {
  while (message.next()) {
    if (message.field() == 1) {
      info.element_type = static_cast<int>(message.integer());
    } else if (message.field() == 2) {
      auto& extents = info.shape.emplace();
      for (Message shape = message.nested(); shape.next(1);) {
        extents.push_back(read_dimension(shape.nested()));
      }
    } else {
      message.skip();
    }
  }
}

/// An optional tensor is taken for a tensor.
void read_type(Message message, ValueInfo& info, bool is_inner = false) {
  while (message.next()) {
    if (message.field() == 1) {
      read_tensor_type(message.nested(), info);
    } else if (message.field() == 9 && !is_inner) {
      for (Message optional = message.nested(); optional.next(1);)
        read_type(optional.nested(), info, true);
    } else {
      message.skip();
    }
  }
}

ValueInfo read_value_info(Message message) {
  ValueInfo info;
  while (message.next()) {
    if (message.field() == 1) {
      info.name = message.bytes();
    } else if (message.field() == 2) {
      read_type(message.nested(), info);
    } else {
      message.skip();
    }
  }
  return info;
}

void read_graph(Message message, GraphProto& graph, Place place) {
  require_shallow(place.depth);
  while (message.next()) {
    switch (message.field()) {
      case 1: graph.nodes.push_back(read_node(message.nested(), place)); break;
      case 5: {
        const TensorBytes tensor{message.bytes()};
        graph.initializers[name_of(tensor)] = tensor;
        break;
      }
      case 11: graph.inputs.push_back(read_value_info(message.nested())); break;
      case 12: graph.outputs.push_back(read_value_info(message.nested())); break;
      case 15: fail("it has sparse initializers, which are not supported");
      default: message.skip();
    }
  }
  sort_nodes(graph);
}

void read_opset(Message message, int64_t& opset) {
  std::string_view domain;
  int64_t version = 0;
  while (message.next()) {
    switch (message.field()) {
      case 1: domain = message.bytes(); break;
      case 2: version = message.integer(); break;
      default: message.skip();
    }
  }
  if (domain.empty() || domain == "ai.onnx") opset = std::max(opset, version);
}

void read_function(Message message, ModelProto& model, Place place) {
  FunctionProto function;
  NodeProto caller;
  while (message.next()) {
    switch (message.field()) {
      case 1: caller.op_type = message.bytes(); break;
      case 4: function.body.inputs.push_back({std::string(message.bytes())}); break;
      case 5: function.body.outputs.push_back({std::string(message.bytes())}); break;
      case 7: function.body.nodes.push_back(read_node(message.nested(), place)); break;
      case 9: read_opset(message.nested(), function.opset); break;
      case 10: caller.domain = message.bytes(); break;
      case 11: function.defaults.insert(read_attribute(message.nested(), place)); break;
      case 13: caller.overload = message.bytes(); break;
      default: message.skip();
    }
  }
  sort_nodes(function.body);
  model.functions[{caller.op(), caller.overload}] = std::move(function);
}

/// A few functions that each call the next twice can stand for any number of nodes.
int64_t count_expanded(const ModelProto& model, const GraphProto& graph, int depth,
                       std::map<const GraphProto*, int64_t>& counted) {
  require_shallow(depth);
  if (counted.contains(&graph)) return counted[&graph];
  int64_t count = 0;
  for (const NodeProto& node : graph.nodes) {
    std::vector<const GraphProto*> bodies = node.graphs();
    const auto called = model.functions.find({node.op(), node.overload});
    if (called != model.functions.end()) bodies.push_back(&called->second.body);
    for (const GraphProto* body : bodies) count += count_expanded(model, *body, depth + 1, counted);
    require_few_nodes(++count);
  }
  return counted[&graph] = count;
}

}  // namespace

void require_few_nodes(int64_t count) {
  require(count <= max_nodes, "it has more than {} nodes", max_nodes);
}

void require_shallow(int depth) {
  require(depth <= max_nesting, "graphs and calls are nested more than {} deep", max_nesting);
}

std::vector<const GraphProto*> NodeProto::graphs() const {
  std::vector<const GraphProto*> all;
  for (const auto& [key, attribute] : attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const GraphProto>>(&attribute)) {
      all.push_back(graph->get());
    }
  }
  return all;
}

Array ModelProto::decode(TensorBytes tensor) const {
  return onnx::decode(tensor, file, path, external);
}

ModelProto read_model(const std::filesystem::path& path) {
  ModelProto model{map_file(path), path};
  try {
    require(!model.file.bytes.empty(), "it is empty");
    int64_t nodes = 0;
    bool has_opset = false;
    for (Message message(model.file.bytes); message.next();) {
      has_opset |= message.field() == 8;
      switch (message.field()) {
        case 7: read_graph(message.nested(), model.graph, {0, nodes}); break;
        case 8: read_opset(message.nested(), model.opset); break;
        case 25: read_function(message.nested(), model, {1, nodes}); break;
        default: message.skip();
      }
    }
    require(!model.graph.outputs.empty(), "it has no graph with an output");
    require(has_opset, "it names no opset, so it may be truncated");
    std::map<const GraphProto*, int64_t> counted;
    count_expanded(model, model.graph, 0, counted);
  } catch (const Error& error) {
    fail("cannot read {:?} as an ONNX model: {}", path.string(), error.what());
  }
  return model;
}

}  // namespace fusewright::onnx
