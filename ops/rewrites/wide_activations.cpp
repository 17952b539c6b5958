// Each node that can work in f32 is replaced by one that does, followed by a cast back. The next
// such node looks under that cast, so only those at the borders stay.
#include <fusewright/ops/rewrites/wide_activations.h>

#include <algorithm>
#include <map>

#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/ops/ops.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {
namespace {

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.op->name) > 0;
}

bool is_contraction(const Node& node) {
  return is_one_of(node, {"batch_matmul", "gemm", "quantizing_batch_matmul", "unpadded_conv"});
}

/// A rounding before any of these changes its result by as little. Before a comparison or a floor
/// it could change it by much.
bool is_smooth(const Node& node) {
  return is_one_of(node, {"add",
                          "amax",
                          "broadcast_to",
                          "divide",
                          "erf",
                          "fixed_power",
                          "sqrt",
                          "gelu",
                          "gelu_tanh",
                          "hard_sigmoid",
                          "hard_swish",
                          "layer_norm",
                          "leaky_relu",
                          "maximum",
                          "mean",
                          "minimum",
                          "multiply",
                          "pad",
                          "reshape",
                          "rms_norm",
                          "sigmoid",
                          "slice",
                          "sliding_windows",
                          "softmax",
                          "subtract",
                          "sum",
                          "swish",
                          "tanh",
                          "transpose",
                          "where"});
}

/// Whether its result can overflow where its operands do not.
bool can_grow(const Node& node) {
  return is_contraction(node) || is_one_of(node, {"add", "divide", "fixed_power", "layer_norm",
                                                  "multiply", "rms_norm", "subtract", "sum"});
}

class Widener {
 public:
  explicit Widener(const Graph& graph) : is_constant_(constant_nodes(graph)) {}

  std::vector<Value> operator()(Graph& target, const Node& node, std::vector<Value> operands) {
    if (!node.is_operation() || node.pin) return {};
    const DType dtype = node.types[0].dtype;
    const auto is_wide = [&](Value x) { return unrounded_.contains(x); };
    // Widening a cache of keys or values would cost more than the product.
    const bool widens =
        is_contraction(node)
            ? is_wide(operands[1]) || is_constant_[unbroadcast(node.operands[1]).node().id]
            : is_smooth(node) && std::ranges::any_of(operands, is_wide);
    if (widen(dtype) == dtype || !widens) return {};

    const size_t first_new = target.nodes().size();
    for (Value& operand : operands) operand = widened(operand);
    std::vector<Value> results = target.apply(*node.op, operands, node.attrs);
    target.annotate(first_new, node.absorbed, std::nullopt);
    const bool overflows = dtype == DType::f16 && can_grow(node);
    const Value wide = overflows ? call("overflow_as_f16", {results[0]}) : results[0];
    target.set_label(wide, node.labels[0]);
    for (size_t i = 0; i < results.size(); ++i) results[i] = cast(results[i], node.types[i].dtype);
    unrounded_.emplace(results[0], wide);
    return results;
  }

 private:
  Value widened(Value x) {
    if (const auto found = unrounded_.find(x); found != unrounded_.end()) return found->second;
    const auto [entry, is_new] = widened_.try_emplace(x, x);
    if (is_new) entry->second = broadcast_to(widen(unbroadcast(x)), x.shape());
    return entry->second;
  }

  std::vector<bool> is_constant_;
  std::map<Value, Value> unrounded_;  // by the cast back
  std::map<Value, Value> widened_;
};

}  // namespace

Graph with_wide_activations(const Graph& graph) {
  return lower(rewrite(
      graph,
      {.level = Graph::Level::mid, .rule = Widener(graph), .regions = with_wide_activations}));
}

}  // namespace fusewright
