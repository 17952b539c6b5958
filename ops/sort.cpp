#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>
#include <fusewright/schedules/gpu/families.h>

namespace fusewright {
namespace {

/// A bitonic network, which takes n log² n steps whatever the data. In this form every comparison
/// sends the earlier element down, so the length need not be a power of two.
struct Sort {
  int64_t axis = -1;
  bool descending = false;
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.flag("descending", descending);
  }

  /// Of two pairs of a value and its position.
  [[nodiscard]] Expr precedes(const Halide::Tuple& a, const Halide::Tuple& b) const {
    const auto below = [](const Expr& x, const Expr& y) { return x < y || (x == x && y != y); };
    const Expr& low = descending ? b[0] : a[0];
    const Expr& high = descending ? a[0] : b[0];
    return below(low, high) || (!below(high, low) && a[1] < b[1]);
  }

  [[nodiscard]] std::vector<Tensor> algorithm(const Tensor& x) const {
    require(x.dtype() != DType::boolean, "takes numbers, not bool");
    const int along = normalize_axis(axis, x.rank());
    const Expr length = x.extent(along);
    const Expr levels =
        32 - cast(DType::i32,
                  Halide::count_leading_zeros(cast(DType::u32, max(x.extent(along) - 1, 1))));

    // Each pass reads one of two copies, and writes the other.
    Halide::Func pairs = stage("pairs");
    const auto at = [&](const Index& i, const Expr& position, const Expr& copy) {
      return pairs(joined(Index{position, copy}, halide_order(without(i, {along}))));
    };
    const Index all = axis_vars(x.rank());
    at(all, all[along], Halide::Var("copy")) = Halide::Tuple(widen(x(all)), all[along]);

    Halide::RDom loop = domain({length, levels, levels});
    const Expr mine = loop.x;
    const Expr step = loop.y;
    const Expr level = loop.z;
    loop.where(step <= level);
    const Expr pass = level * (level + 1) / 2 + step;
    const Expr distance = Expr(1U) << cast(DType::u32, Halide::max(level - step, 0));
    const Expr partner = cast(
        DType::i32, cast(DType::u32, mine) ^ Halide::select(step == 0, 2 * distance - 1, distance));
    const Halide::Tuple own(at(all, mine, pass % 2));
    const Halide::Tuple other(at(all, Halide::clamp(partner, 0, length - 1), pass % 2));
    const Expr swap = partner < length && (mine < partner) == precedes(other, own);
    at(all, mine, 1 - pass % 2) = Halide::select(swap, other, own);

    const auto result = [&](const char* name, int field, DType dtype) {
      return compute(name, x.shape(), [&](const Index& i) {
        return cast(dtype, at(i, i[along], levels * (levels + 1) / 2 % 2)[field]);
      });
    };
    return {result("values", 0, x.dtype()), result("positions", 1, DType::i64)};
  }

  /// A pass is one launch, with a thread for each element. By default a row would have one.
  static void spread_passes(Halide::Func pairs) {
    gpu::spread_loops(pairs.compute_root(), ir::loops_of(pairs).independent);
    Halide::Stage passes = pairs.update().allow_race_conditions();
    const auto [rows, in_row] = ir::loops_of(passes);
    const auto elements = joined(only(in_row, {0}), rows);
    gpu::spread_loops(passes.reorder(joined(elements, without(in_row, {0}))), elements);
  }

  void gpu_schedule(Kernel& k) const {
    spread_passes(k.func("pairs"));
    gpu::schedule_elementwise(k);
  }
};

const Op<Sort> sort_op{
    {.name = "sort",
     .results = {"values", "indices"},
     .examples = {{{f32({"m", "n"})}}, {{i8({37, 3})}, {{"axis", 0}, {"descending", 1}}}}}};

struct TopK {
  Dim k = 1;
  int64_t axis = -1;
  bool largest = true;
  void attributes(Attributes& a) {
    a.dim("k", k);
    a.axis("axis", axis);
    a.flag("largest", largest);
  }

  [[nodiscard]] std::vector<Value> lower(Value x) const {
    const int along = normalize_axis(axis, x.rank());
    x.graph().add_guard({x.shape()[along] - k,
                         fmt::format("k is {} but axis {} of {} is shorter", k, along, x.shape())});
    const auto [values, positions] = sort(x, along, largest);
    return {slice(values, along, 0, k), slice(positions, along, 0, k)};
  }
};

const Op<TopK> top_k_op{{.name = "top_k",
                         .results = {"values", "indices"},
                         .examples = {{{f16({"n", 19})}, {{"k", 3}}}}}};

}  // namespace

Sorted sort(Value x, int axis, bool descending) {
  const std::vector<Value> results = sort_op.all({axis, descending}, {x});
  return {results[0], results[1]};
}

Sorted top_k(Value x, Dim k, int axis, bool largest) {
  const std::vector<Value> results = top_k_op.all({std::move(k), axis, largest}, {x});
  return {results[0], results[1]};
}

}  // namespace fusewright
