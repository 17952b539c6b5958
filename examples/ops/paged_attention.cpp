// Paged attention, as in vLLM. The cache is a pool of pages, [pages, slots, heads, width]. Each
// sequence has a length, and a row of the block table that lists its pages. Its queries are its
// last tokens, and each sees the keys up to its own.
#include <fusewright/dsl/op.h>

namespace fusewright {
namespace {

struct PagedAttention {
  [[nodiscard]] Tensor algorithm(const Tensor& q, const Tensor& k, const Tensor& v,
                                 const Tensor& table, const Tensor& lengths) const {
    require(q.rank() == 4 && k.rank() == 4 && table.rank() == 2,
            "takes queries[batch, heads, tokens, width], pages and a table[batch, pages]");
    require_shape(k, {k.extent(0), k.extent(1), q.extent(1), q.extent(3)},
                  "the pages must be [pages, slots, heads, width]");
    require_shape(v, k.shape(), "the values must have the shape of the keys");
    require_equal(table.extent(0), q.extent(0), "the table needs a row for each sequence");
    require_shape(lengths, {q.extent(0)}, "each sequence needs a length");
    require_at_least(k.extent(0), 1, "there are no pages");
    const Dim slots = max(k.extent(1), 1);
    const Dim keys = table.extent(1) * k.extent(1);
    const Shape pairs = with(q.shape(), 3, keys);

    // A page that is out of range is reported before the kernel runs.
    const auto cached = [&](const Tensor& pages, const Index& i, const Expr& key, const Expr& d) {
      return widen(pages({cast(DType::i32, table({i[0], key / slots})), key % slots, i[1], d}));
    };
    const Tensor scores = sum("scores", joined(pairs, {q.extent(3)}), {4}, [&](const Index& i) {
      return widen(q({i[0], i[1], i[2], i[4]})) * cached(k, i, i[3], i[4]);
    });
    const Tensor logits = compute("logits", pairs, [&](const Index& i) {
      const Expr is_visible = i[3] - i[2] + q.extent(2) <= cast(DType::i32, lengths({i[0]}));
      const Expr scale = 1 / Halide::sqrt(cast(scores.dtype(), q.extent(3)));
      return Halide::select(is_visible, scores(i) * scale, literal(scores.dtype(), -INFINITY));
    });
    const Tensor weights = softmax("weights", logits, {.zero_if_masked = true});
    const Tensor y = sum("attended", joined(q.shape(), {keys}), {4}, [&](const Index& i) {
      return weights({i[0], i[1], i[2], i[4]}) * cached(v, i, i[4], i[3]);
    });
    return compute("y", q.shape(), [&](const Index& i) { return cast(q.dtype(), y(i)); });
  }

  /// Tests and benchmarks need pages that exist, and lengths that fill most of them.
  std::optional<Array> draw(int operand, std::span<const TensorType> types, Random& random) const {
    if (operand < 3) return std::nullopt;
    const int64_t pages = types[1].shape[0].value();
    const int64_t keys = (types[3].shape[1] * types[1].shape[1]).value();
    Array values(types[operand]);
    for (int64_t i = 0; i < values.size(); ++i) {
      const auto any = static_cast<int64_t>(random() >> 1U);
      values.set_integer(i, operand == 3 ? any % pages : keys - any % (keys / 4 + 1));
    }
    return values;
  }
};

const Op<PagedAttention> paged_attention{
    {.name = "paged_attention",
     .onnx = "example::PagedAttention",
     .operands = {"queries", "keys", "values", "table", "lengths"},
     .examples = {{{f32({2, 3, "t", 16}), f32({9, 4, 3, 16}), f32({9, 4, 3, 16}), i32({2, "p"}),
                    i32({2})}}}}};

}  // namespace
}  // namespace fusewright
