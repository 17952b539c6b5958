#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

/// Sizes as data, for a model that computes with them: a mean over `seq`, say.
struct Extents {
  Shape values;
  void attributes(Attributes& a) { a.dims("values", values); }

  [[nodiscard]] Tensor algorithm() const {
    const auto wide = [](const Dim& dim) { return dim_as(DType::i64, dim); };
    return compute("y", {values.size()}, [&](const Index& i) {
      Expr value = wide(values.empty() ? 0 : values[0]);
      for (int k = 1; k < std::ssize(values); ++k) {
        value = Halide::select(i[0] == k, wide(values[k]), value);
      }
      return value;
    });
  }
};

const Op<Extents> extents_op{
    {.name = "extents", .examples = {{{}, {{"values", Shape{3, -1, 0}}}}}}};

struct Arange {
  Dim count;
  void attributes(Attributes& a) { a.dim("count", count); }

  [[nodiscard]] Tensor algorithm() const {
    return compute("y", {count}, [](const Index& i) { return cast(DType::i64, i[0]); });
  }
};

const Op<Arange> arange_op{{.name = "arange", .examples = {{{}, {{"count", 37}}}}}};

}  // namespace

Value arange(Graph& graph, const Dim& count) {
  return graph.apply(arange_op.def(), {}, {{"count", Shape{count}}})[0];
}

Value scalar(Graph& graph, const Dim& value, DType dtype) {
  if (!value.is_constant()) return reshape(cast(extents(graph, {value}), dtype), {});
  Array array({dtype, {}});
  array.set_integer(0, value.value());
  return graph.constant(array);
}

Value extents(Graph& graph, const Shape& values) {
  return graph.apply(extents_op.def(), {}, {{"values", values}})[0];
}

}  // namespace fusewright
