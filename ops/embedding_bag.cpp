#include <algorithm>

#include <fusewright/ops/ids.h>
#include <fusewright/ops/nn.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

struct EmbeddingBag : IdPolicy {
  std::string mode = "sum";
  bool include_last_offset = false;  // the last offset is the end of the last bag
  void attributes(Attributes& a) {
    IdPolicy::attributes(a);
    a.choice("mode", mode, {"sum", "mean", "max"});
    a.flag("include_last_offset", include_last_offset);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& table, const Tensor& ids, const Tensor& offsets,
                                 const std::optional<Tensor>& weights) const {
    require_dtypes({table, weights.value_or(table)}, Takes::floats);
    require(table.rank() == 2 && ids.rank() == 1 && offsets.rank() == 1 &&
                weights.value_or(ids).rank() == 1,
            "takes a matrix and vectors, not {}, {} and {}", table.shape(), ids.shape(),
            offsets.shape());
    const Dim& count = ids.extent(0);
    require_equal(weights.value_or(ids).extent(0), count, "each id needs one weight");
    enforce(ids, table, 0);
    check_offsets(offsets, count);

    const Dim& starts = offsets.extent(0);
    const auto start = [&](const Expr& bag) {
      const Expr offset = cast(DType::i32, offsets({Halide::clamp(bag, 0, max(starts - 1, 0))}));
      return Halide::select(bag < starts, offset, count);
    };
    const auto span = [&](const Index& i) { return Span{start(i[0]), start(i[0] + 1)}; };
    const Shape shape{include_last_offset ? starts - 1 : starts, table.extent(1)};
    const Tensor pooled = reduce_spans(
        "pooled", mode == "max" ? Combiner::max : Combiner::sum, shape, count, span,
        [&](const Index& i, const Expr& j) {
          const Expr row = look_up(ids({j}), table.extent(0),
                                   [&](const Expr& r) { return widen(table({r, i[1]})); });
          return weights ? row * widen((*weights)({j})) : row;
        });
    return compute("y", shape, [&](const Index& i) {
      if (mode == "sum") return cast(table.dtype(), pooled(i));
      const Expr size = span(i).last - span(i).first;
      const Expr value = mode == "mean" ? pooled(i) / cast(pooled.dtype(), size) : pooled(i);
      return cast(table.dtype(), Halide::select(size > 0, value, 0));
    });
  }

  [[nodiscard]] Value sharded(const std::vector<Shard>& operands) const;

  static void check_offsets(const Tensor& offsets, const Dim& count) {
    require_ids(offsets);
    const auto valid = [&](const Index& i) {
      const Expr previous = offsets({Halide::max(i[0] - 1, 0)});
      return offsets(i) >= Halide::max(previous, 0) && cast(DType::i64, offsets(i)) <= count;
    };
    require_each(
        offsets, valid,
        {"offset ", " at position ",
         fmt::format(" does not lie between the one before it and {}, the number of ids", count)});
  }

  std::optional<Array> draw(int operand, std::span<const TensorType> types, Random& random) const {
    if (operand == 1) return draw_ids(types[1], {types[0].shape[0]}, random);
    if (operand != 2) return std::nullopt;
    std::vector<double> offsets = draw_ids(types[2], {types[1].shape[0] + 1}, random).numbers();
    std::ranges::sort(offsets);
    return Array(types[2], offsets);
  }
};

const Op<EmbeddingBag> embedding_bag_op{
    {.name = "embedding_bag",
     .operands = {"input", "ids", "offsets", "weights"},
     .sharded_rules = {"S(0), R, ... -> P(sum) WHEN mode != 'max'"},
     .examples = {
         {{f32({11, 37}), i64({"n"}), i64({"m"}), f32({"n"})}},
         {{f16({11, 5}), i32({"n"}), i32({9})}, {{"mode", "mean"}, {"include_last_offset", 1}}},
         {{f32({11, 16}), i64({20}), i64({"m"})}, {{"mode", "max"}}}}}};

Value EmbeddingBag::sharded(const std::vector<Shard>& operands) const {
  std::vector<Value> local;
  std::ranges::transform(operands, std::back_inserter(local), &Shard::value);
  local[1] = shifted(local[1], operands[0], 0);
  return embedding_bag_op.all({{name_of(BadIds::zeros)}, mode, include_last_offset}, local)[0];
}

}  // namespace

Value embedding_bag(Value table, Value ids, Value offsets, std::string mode,
                    std::optional<Value> weights, BadIds bad_ids) {
  return embedding_bag_op.all({{name_of(bad_ids)}, std::move(mode)},
                              with_optional({table, ids, offsets}, weights))[0];
}

}  // namespace fusewright
