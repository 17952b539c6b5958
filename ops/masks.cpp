// Tensors that are shaped by comparing positions.
#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

struct Triangle {
  bool upper = true;
  void attributes(Attributes& a) { a.flag("upper", upper); }

  [[nodiscard]] Value lower(Value x, std::optional<Value> k) const {
    require(x.rank() >= 2, "takes matrices, not {}", x.type());
    require(!k || product(k->shape()) == 1, "the diagonal must be one integer");
    Graph& graph = x.graph();
    const Value diagonal =
        arange(graph, x.shape().back()) - expand_dims(arange(graph, x.shape()[x.rank() - 2]), 1);
    const Value edge = k ? cast(reshape(*k, {}), DType::i64) : scalar(graph, 0);
    return where(upper ? greater_equal(diagonal, edge) : less_equal(diagonal, edge), x,
                 scalar_like(x, 0));
  }
};

const Op<Triangle> triangle_op{{.name = "triangle",
                                .onnx = "Trilu",
                                .examples = {{{f32({"m", "n"}), i64({})}, {{"upper", 0}}}}}};

struct OneHot {
  Dim depth = 1;
  void attributes(Attributes& a) { a.dim("depth", depth); }

  [[nodiscard]] Value lower(Value ids) const {
    const Value id = expand_dims(cast(ids, DType::i64), -1);
    const Value position = arange(ids.graph(), depth);
    return logical_or(equal(id, position), equal(id + scalar(ids.graph(), depth), position));
  }
};

const Op<OneHot> one_hot_op{{.name = "one_hot", .examples = {{{i32({"n"})}, {{"depth", 7}}}}}};

}  // namespace

Value triu(Value x, Value k) { return triangle_op({true}, x, k); }
Value tril(Value x, Value k) { return triangle_op({false}, x, k); }
Value one_hot(Value ids, Dim depth) { return one_hot_op({std::move(depth)}, ids); }

}  // namespace fusewright
