#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

/// All but the last two axes.
Shape batch_of(const Shape& shape) {
  return only(shape, axis_range(0, static_cast<int>(shape.size()) - 2));
}

Shape matrix_of(const Shape& shape) { return {shape.end() - 2, shape.end()}; }

/// On two stacks of matrices with the same batch axes.
struct BatchMatmul {
  Multiplicands wide;
  Precision precision = Precision::f32;

  [[nodiscard]] Tensor algorithm(const Tensor& a, const Tensor& b) const {
    wide.check(a, b);
    const std::string mismatch = fmt::format("cannot multiply {} by {}", a.shape(), b.shape());
    require(a.rank() >= 2 && b.rank() == a.rank(), "{}", mismatch);
    require_shape(b, joined(batch_of(a.shape()), matrix_of(b.shape())), mismatch);
    require_equal(a.extent(-1), b.extent(-2), mismatch);

    // The terms are indexed [batch…, row, column, depth].
    const int depth = a.rank();
    const Shape shape = with(a.shape(), depth - 1, b.extent(-1));
    const Tensor sums = sum("sums", joined(shape, {a.extent(-1)}), {depth}, [&](const Index& i) {
      return wide(a(without(i, {depth - 1}))) *
             wide(b(with(without(i, {depth}), depth - 2, i[depth])));
    });
    allow_precision(sums, precision);
    return compute("y", shape, [&](const Index& i) { return cast(wide.result(a), sums(i)); });
  }
};

const Op<BatchMatmul> batch_matmul_op{{.name = "batch_matmul",
                                       .examples = {{{f32({"m", "k"}), f32({"k", "n"})}},
                                                    {{f16({2, 7, 19}), f16({2, 19, 70})}},
                                                    {{f64({"m", 5}), f64({5, 9})}},
                                                    {{i32({3, 5}), i32({5, 1})}}}}};

const Op<BatchMatmul> integer_batch_matmul_op{
    {.name = "integer_batch_matmul",
     .examples = {{{u8({"m", "k"}), i8({"k", "n"})}}, {{i8({2, 7, 19}), i8({2, 19, 70})}}}},
    {.wide = {.of_bytes = true}}};

/// If its rhs is quantized weights, it may quantize its lhs whatever the options say.
const Op<BatchMatmul> quantizing_batch_matmul_op{
    {.name = "quantizing_batch_matmul", .examples = {{{f32({"m", 19}), f32({19, 21})}}}},
    {.precision = Precision::int8}};

/// The matrix itself. A lookup in it reads the weights that are packed for a product with its
/// transpose, which is `quantizing` or not.
struct TiedTable {
  bool quantizing = false;
  void attributes(Attributes& a) { a.flag("quantizing", quantizing); }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    Tensor table = compute("table", x.shape(), x);
    declare_tied(table);
    if (quantizing) allow_precision(table, Precision::int8);
    return table;
  }
};

const Op<TiedTable> tied_table_op{{.name = "tied_table", .examples = {{{f32({"n", 19})}}}}};

/// NumPy's: batch axes broadcast, and a vector is a matrix whose other axis is dropped again.
struct Matmul {
  [[nodiscard]] Value lower(Value a, Value b) const {
    require(a.rank() > 0 && b.rank() > 0, "cannot multiply {} by {}", a.shape(), b.shape());
    Value left = a.rank() == 1 ? reshape(a, {1, a.shape()[0]}) : a;
    Value right = b.rank() == 1 ? reshape(b, {b.shape()[0], 1}) : b;
    const Shape batch = broadcast_shapes(batch_of(left.shape()), batch_of(right.shape()));
    left = broadcast_to(left, joined(batch, matrix_of(left.shape())));
    right = broadcast_to(right, joined(batch, matrix_of(right.shape())));
    const Value result = batch_matmul_op(left, right);

    Axes added;
    if (a.rank() == 1) added.push_back(result.rank() - 2);
    if (b.rank() == 1) added.push_back(result.rank() - 1);
    return reshape(result, without(result.shape(), added));
  }
};

const Op<Matmul> matmul_op{{.name = "matmul",
                            .onnx = "MatMul",
                            .examples = {{{f32({2, "m", 13}), f32({13, 70})}},
                                         {{f32({2, 1, 5, 3}), f32({3, 3, "n"})}},
                                         {{f32({"n"}), f32({"n"})}}}}};

struct Gemm {
  double alpha = 1;
  double beta = 1;
  bool transpose_a = false;
  bool transpose_b = false;
  void attributes(Attributes& a) {
    a.number("alpha", alpha);
    a.number("beta", beta);
    a.flag("transA", transpose_a);
    a.flag("transB", transpose_b);
  }

  /// In 16 bits the product must not be rounded before it is scaled and added to.
  [[nodiscard]] Tensor algorithm(const Tensor& a, const Tensor& b,
                                 const std::optional<Tensor>& c) const {
    require_dtypes({a, b, c.value_or(a)}, Takes::numbers);
    require(b.rank() == 2, "the second operand is {} but must be a matrix", b.shape());
    const std::string mismatch = fmt::format("cannot multiply {} by {}", a.shape(), b.shape());
    require(a.rank() > 0, "{}", mismatch);
    const int a_depth = a.rank() - (transpose_a && a.rank() > 1 ? 2 : 1);
    require_equal(a.extent(a_depth), b.extent(transpose_b ? 1 : 0), mismatch);

    // The terms are indexed [row…, column, depth].
    const Shape shape = joined(without(a.shape(), {a_depth}), {b.extent(transpose_b ? 0 : 1)});
    const int depth = a.rank();
    const Tensor sums =
        sum("sums", joined(shape, {a.extent(a_depth)}), {depth}, [&](const Index& i) {
          Index row = without(i, {depth - 1, depth});
          row.insert(row.begin() + a_depth, i[depth]);
          const Index column{i[depth], i[depth - 1]};
          return widen(a(row)) * widen(b(transpose_b ? Index{column[1], column[0]} : column));
        });
    const auto times = [](const Expr& x, double factor) {
      return factor == 1 ? x : x * number(x, factor);
    };
    return compute("y", shape, [&](const Index& i) {
      const Expr y = times(sums(i), alpha);
      if (!c || beta == 0) return cast(a.dtype(), y);
      return cast(a.dtype(), y + times(widen(broadcast(*c, shape)(i)), beta));
    });
  }

  [[nodiscard]] std::optional<Value> lower(Value a, Value b, std::optional<Value> c) const {
    require(b.rank() == 2, "the second operand is {} but must be a matrix", b.shape());
    const bool adds = c && beta != 0;
    if (widen(a.dtype()) != a.dtype() && (alpha != 1 || adds)) return std::nullopt;
    Value y = matmul(transpose_a && a.rank() > 1 ? moveaxis(a, -1, -2) : a,
                     transpose_b ? transpose(b) : b);
    if (alpha != 1) y = y * alpha;
    return adds ? y + broadcast_to(beta == 1 ? *c : *c * beta, y.shape()) : y;
  }
};

const Op<Gemm> gemm_op{
    {.name = "gemm",
     .onnx = "Gemm",
     .operands = {"input", "other", "bias"},
     .examples = {{{f32({"m", 13}), f32({37, 13}), f32({37})}, {{"transB", 1}}},
                  {{f32({5, "m"}), f32({5, 3})}, {{"transA", 1}, {"alpha", 0.5}}},
                  {{f16({"m", 13}), f16({13, 37}), f16({37})}, {{"beta", 0.5}}}}}};

}  // namespace

Value matmul(Value a, Value b) { return matmul_op(a, b); }

}  // namespace fusewright
