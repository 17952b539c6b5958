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

}  // namespace

Value extents(Graph& graph, const Shape& values) {
  return graph.apply(extents_op.def(), {}, {{"values", values}})[0];
}

}  // namespace fusewright
