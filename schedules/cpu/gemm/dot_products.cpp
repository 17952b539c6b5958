// out[m, n] = epilogue(sum over k of lhs[m, k] * rhs[n, k]). The rhs is read once, where it lies,
// and the vectors run along the depth.
//
//   stage the lhs
//   item (parallel): one matrix of the batch, and a group of columns
//     column tile, row tile: accumulate a vector of partial sums for each element, in registers
//     row: add up the lanes of each, run the epilogue, and store
#include <fusewright/schedules/cpu/gemm/dot_products.h>

#include <map>

#include <fusewright/dsl/math.h>
#include <fusewright/schedules/cpu/gemm/tiling.h>
#include <fusewright/schedules/cpu/loop_nest.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

/// With more, it pays to transpose the rhs into panels.
constexpr int max_rows = 16;
/// So it does with less depth than this for each row, since every element ends in a tree of adds.
constexpr int depth_for_a_row = 16;

Dim depth_of(const Stage& stage) { return stage.reduction.value().extents().back(); }

class DotProducts {
 public:
  DotProducts(Kernel& k, const Shape& shape, const Contraction& form)
      : k_(k),
        shape_(shape),
        form_(form),
        matrices_(product(only(shape, form.batch))),
        rows_(product(only(shape, form.rows))),
        columns_(shape[form.column]),
        lanes_(k.lanes()),
        height_(at_most(4, rows_)),
        width_(k.isa() >= Isa::avx512 ? 4 : 3),
        groups_(ceil_div(columns_, width_ * lanes_)),
        loops_{matrices_ * groups_,
               lanes_,
               ceil_div(min(rows_, max_rows), height_),
               height_,
               width_,
               lanes_} {}

  void schedule(const std::vector<const Stage*>& stages) {
    Halide::RDom all = domain({lanes_, width_, rows_, loops_[item]});
    const Expr place = all.y * lanes_ + all.x;
    const Expr column = first_column(all.w) + place;
    if (!has_a_whole_group()) all.where(is_below(column, columns_));
    Halide::LoopLevel item_level;
    Halide::LoopLevel row_level;
    std::map<const Stage*, Expr> values;
    Dim work = 0;
    for (const Stage* stage : stages) {
      const Tensor totals = add_lanes(partial_sums(*stage, item_level), row_level);
      values[stage] = totals({all.w, all.z, place});
      work = work + depth_of(*stage);
    }
    Halide::Stage update = k_.write(form_.element(shape_, matrix_of(all.w), all.z, column), values);
    update.vectorize(all.x).never_partition_all();
    item_level.set({k_.output(), parallelize(update, {all.w}, {work, width_, lanes_})});
    row_level.set({k_.output(), all.z});
  }

 private:
  /// The axes of a tile's stages, outermost first.
  enum Loop : uint8_t { item, tile, row_tile, row, column, lane, loop_count };

  [[nodiscard]] Expr matrix_of(const Expr& which) const {
    return unravel(which, {matrices_, groups_})[0];
  }
  [[nodiscard]] bool has_a_whole_group() const {
    return (columns_ - width_ * lanes_).is_nonnegative();
  }
  /// The last group is then shifted inwards.
  [[nodiscard]] Expr first_column(const Expr& which) const {
    const Expr first = unravel(which, {matrices_, groups_})[1] * width_ * lanes_;
    return has_a_whole_group() ? Halide::min(first, columns_ - width_ * lanes_) : first;
  }

  /// Any other axes of the depth have one step, as the taps of a pointwise convolution do.
  [[nodiscard]] std::pair<Expr, Expr> factors(const Stage& stage, const Index& at,
                                              const Expr& position) const {
    const Index others(stage.reduction.value().axes.size() - 1, 0);
    return gemm::own_form(stage, form_).factors(stage, at, joined(others, {position}));
  }

  /// The lhs as [matrix, row, step, lane]. Spare rows repeat the last, and the last step is shifted
  /// inwards.
  [[nodiscard]] Tensor staged_lhs(const Stage& stage) const {
    const Dim depth = depth_of(stage);
    const Shape shape{matrices_, loops_[row_tile] * height_, ceil_div(depth, lanes_), lanes_};
    Tensor lhs = compute("lhs", shape, [&](const Index& i) {
      const Index at = form_.element(shape_, i[0], Halide::min(i[1], rows_ - 1), 0);
      const Expr position = Halide::min(i[2] * lanes_, depth - lanes_) + i[3];
      return factors(stage, at, position).first;
    });
    Halide::Func func = lhs.func().compute_root();
    for (int axis = 0; axis < lhs.rank(); ++axis) func.bound(axis_var(axis), 0, shape[axis]);
    func.bound_storage(axis_var(2), odd(shape[2])).vectorize(axis_var(3)).never_partition_all();
    parallelize_axes(func, {0, 1}, shape, {depth});
    return lhs;
  }

  /// The main loop. The last row tile may have few rows, so there is a loop for half its height.
  [[nodiscard]] Tensor accumulate(const Stage& product) const {
    const Dim depth = depth_of(product);
    const Tensor lhs = staged_lhs(product);
    const Index i = axis_vars(loop_count);
    Tensor sums(stage("accumulator"), {DType::f32, loops_});
    Halide::Func func = sums.func();
    func(halide_order(i)) = literal(DType::f32, 0);
    func.vectorize(axis_var(lane)).unroll(axis_var(column)).unroll(axis_var(row));

    const Expr which =
        Halide::min(first_column(i[item]) + i[tile] * width_ + i[column], columns_ - 1);
    const Index element = form_.element(shape_, matrix_of(i[item]), 0, which);
    // The first lanes of a shifted step have been added already.
    const auto add = [&](int height, const Expr& condition, const Dim& first, const Dim& steps,
                         const Dim& shift = 0) {
      Halide::RDom loop = domain({height, steps});
      loop.where(condition);
      const Index at = with(i, row, loop.x);
      const Expr position = (first + loop.y) * lanes_ - shift + i[lane];
      const Expr rhs = factors(product, element, position).second;
      const Expr sum = chained_mul_add(
          lhs({matrix_of(i[item]), i[row_tile] * height_ + loop.x, first + loop.y, i[lane]}), rhs,
          sums(at));
      func(halide_order(at)) = shift == 0 ? sum : Halide::select(i[lane] < shift, sums(at), sum);
      last_update(func)
          .reorder(axis_var(lane), axis_var(column), loop.x, loop.y)
          .vectorize(axis_var(lane))
          .unroll(axis_var(column))
          .unroll(loop.x);
    };
    const Expr always = Halide::cast<bool>(1);
    const bool may_end_low = height_ == 4 && rows_ % 4 != 0 && rows_ % 4 != 3;
    const Expr is_low = Expr(rows_) - i[row_tile] * height_ <= 2;
    add(height_, may_end_low ? !is_low : always, 0, depth / lanes_);
    if (may_end_low) add(2, is_low, 0, depth / lanes_);
    if (const Dim rest = depth % lanes_; rest != 0)
      add(height_, always, depth / lanes_, min(rest, 1), lanes_ - rest);
    return sums;
  }

  /// That of the stages which have so many `partials` side by side for each column of a group.
  [[nodiscard]] Shape shape_of(int partials) const {
    return {loops_[item], loops_[row_tile] * height_, partials * width_ * lanes_};
  }

  [[nodiscard]] Tensor partial_sums(const Stage& product, const Halide::LoopLevel& level) const {
    const Tensor sums = accumulate(product);
    Tensor stored = compute("partial_sums", shape_of(lanes_), [&](const Index& i) {
      const Index place = unravel(i[2], {lanes_, width_, lanes_});
      return may_be_nan(sums({i[0], place[0], i[1] / height_, i[1] % height_, place[1], place[2]}));
    });
    const Halide::Var y = axis_var(1);
    const Halide::Var x = axis_var(2);
    const Halide::Var in_row("in_row");
    const Halide::Var in_column("in_column");
    Halide::Func func = stored.func().compute_at(level);
    func.bound(y, 0, stored.extent(1)).bound(x, 0, stored.extent(2));
    func.tile(x, y, in_row, in_column, width_ * lanes_, height_, Halide::TailStrategy::RoundUp)
        .reorder(y, x);
    func.vectorize(in_row, lanes_).unroll(in_row).unroll(in_column).never_partition_all();
    sums.func().compute_at(func, y);
    for (const int axis : {row, column, lane}) sums.func().bound(axis_var(axis), 0, loops_[axis]);
    return stored;
  }

  /// Each level of the tree adds neighbours, for all columns at once.
  [[nodiscard]] Tensor add_lanes(Tensor sums, const Halide::LoopLevel& level) const {
    for (int count = lanes_ / 2; count > 0; count /= 2) {
      const Tensor pairs = sums;
      sums = compute("pairs", shape_of(count), [&](const Index& i) {
        return combine(Combiner::sum, pairs(with(i, 2, i[2] * 2)), pairs(with(i, 2, i[2] * 2 + 1)));
      });
      vectorize_axis(sums.func().compute_at(level).bound(axis_var(2), 0, sums.extent(2)), 2,
                     sums.extent(2), lanes_);
    }
    return sums;
  }

  Kernel& k_;
  const Shape& shape_;
  const Contraction& form_;
  Dim matrices_, rows_, columns_;
  int lanes_;
  int height_, width_;  // of a tile, in rows and in columns
  Dim groups_;   // Each has a tile for each lane, and so a whole number of vectors of columns.
  Shape loops_;  // the extents of each `Loop`
};

}  // namespace

bool try_dot_products(Kernel& k, const std::vector<const Stage*>& stages, const Contraction& form) {
  constexpr int least_columns = 48;  // Fewer would leave much of a group spare.
  const Shape& shape = stages[0]->type.shape;
  Dim most_rows = max_rows;
  for (const Stage* stage : stages) {
    if (!(k.lanes() * max_f32_chain - depth_of(*stage)).is_nonnegative()) return false;
    most_rows = min(most_rows, depth_of(*stage) / depth_for_a_row);
  }
  if (stages[0]->type.dtype != DType::f32 || typical_value(shape[form.column]) < least_columns ||
      !when_at_most(k, product(only(shape, form.rows)), most_rows)) {
    return false;
  }
  DotProducts(k, shape, form).schedule(stages);
  return true;
}

}  // namespace fusewright
