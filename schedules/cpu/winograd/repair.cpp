#include <fusewright/schedules/cpu/winograd/repair.h>

#include <algorithm>
#include <bit>

#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright::winograd {
namespace {

// These are bits of magnitudes.
constexpr uint32_t widest_range = 6 << 23;  // a factor of 64
constexpr auto largest_input = std::bit_cast<uint32_t>(0x1p60F);

class Repair : Problem {
 public:
  Repair(const Problem& problem, Expr is_padding)
      : Problem(problem),
        is_padding_(std::move(is_padding)),
        window_(sizes(&Axis::taps)),
        tiles_(product(grid)) {}

  void schedule(const Filters& weights) {
    const Tensor spoiled = find_spoiled(peaks(), weights.are_huge);
    const Tensor any = reduce("any_spoiled", Combiner::max, {tiles_, groups}, {0, 1}, spoiled);
    any.func().compute_root();
    write(spoiled, ir::skip_loops_unless(any({}) != 0), weights.taps);
  }

 private:
  /// The largest magnitude among the channels of each group of each pixel.
  [[nodiscard]] Tensor peaks() const {
    const Shape shape = joined(joined(Shape{grid[0]}, sizes(&Axis::pixels)), {groups});
    const int group = static_cast<int>(shape.size()) - 1;
    const Tensor largest =
        reduce("peaks", Combiner::max, joined(shape, {channels}), {group + 1}, [&](const Index& i) {
          return magnitude_bits(input(only(i, axis_range(0, group)), i[group], i.back()));
        });
    Tensor pixels = compute("pixels", shape, largest);
    Halide::Func func = pixels.func().compute_root();
    Shape extents = shape;
    Axes shared = axis_range(0, group - 1);
    Dim run = shape[group - 1];
    if (axes.size() == 1) {
      // The threads share the one line of a signal.
      run = 256;
      func.split(axis_var(1), axis_var(1), Halide::Var("in_run"), run,
                 Halide::TailStrategy::GuardWithIf);
      extents[1] = ceil_div(shape[1], run);
      shared.push_back(1);
    }
    parallelize_axes(func, shared, extents, {run, groups, channels});
    reduce_across_lanes(k, *k.trace().find_stage(largest.func().name()), {func, axis_var(group)},
                        k.lanes());
    return pixels;
  }

  /// Computes a reduction inside the loop over the groups of `spoiled`.
  void place_in(const Tensor& spoiled, const Tensor& inner, const Dim& innermost) const {
    Halide::Func func = inner.func().compute_at(spoiled.func(), axis_var(1));
    constexpr int max_unrolled = 12;
    if (innermost.value() <= max_unrolled) func.update().unroll(func.rvars()[0]);
    if (groups == 1) return;
    const int lanes = fit_width(k.lanes(), groups);
    func.bound_extent(axis_var(1), lanes).vectorize(axis_var(1));
    const std::vector<Halide::RVar> loops = func.rvars();
    func.update()
        .reorder(joined(std::vector<Halide::VarOrRVar>{axis_var(1)}, {loops.begin(), loops.end()}))
        .vectorize(axis_var(1));
  }

  /// [tile, group, y, x]: the magnitude that an output's error is measured against. It is that of
  /// the centre of the window. But the few channels of a group are often all zero in one pixel, and
  /// the centre of a causal window may lie on the padding. There the whole window counts.
  [[nodiscard]] Tensor held_by_windows(const Tensor& pixels) const {
    const Index i = axis_vars(4);
    const Position own = output(i[0], i[2], i[3]);
    const auto peak = [&](const Position& at) { return pixels(joined(at, {i[1]})); };
    const Shape middle = sizes([](const Axis& axis) { return axis.taps / 2; });
    const Index middle_taps(middle.begin(), middle.end());
    const Position centre = pixel(own, middle_taps);
    Tensor held(stage("held"), {pixels.dtype(), joined(Shape{tiles_, groups}, outputs)});
    held.func()(halide_order(i)) = peak(centre);
    Halide::RDom taps = domain(halide_order({window_.begin(), window_.end()}));
    if (groups == 1) {
      const auto is_padding = [&](const Position& at) {
        return ir::expand(ir::substitute(is_padding_, axis_vars(k.rank() - 1), at));
      };
      // With the usual padding no centre lies on it, not even at the corners.
      Position last = {0};
      for (const Axis& axis : axes) last.emplace_back(axis.extent - 1);
      const Expr at_corners = is_padding(pixel(Position(last.size(), 0), middle_taps)) ||
                              is_padding(pixel(last, middle_taps));
      if (ir::is_never(ir::simplified(at_corners))) return held;
      taps.where(ir::skip_loops_unless(is_padding(centre)));
    }
    held.func()(halide_order(i)) =
        Halide::max(held(i), peak(pixel(own, halide_order(variables_of(taps)))));
    return held;
  }

  [[nodiscard]] Tensor find_spoiled(const Tensor& pixels, const Expr& has_huge_weight) const {
    const Tensor largest = reduce(
        "largest", Combiner::max, joined(Shape{tiles_, groups, pieces}, points), {2, 3, 4},
        [&](const Index& i) { return pixels(joined(pixel(i[0], i[2], i[3], i[4]), {i[1]})); });
    const Tensor held = held_by_windows(pixels);
    const Tensor least = reduce("least", Combiner::min, held.shape(), {2, 3}, held);
    Tensor spoiled = compute("spoiled", {tiles_, groups}, [&](const Index& i) {
      const Expr limit = Halide::min(least(i) + Expr(widest_range), Expr(largest_input));
      return cast(DType::i32, has_huge_weight || largest(i) > limit);
    });

    Halide::Func func = spoiled.func().compute_root().bound(axis_var(1), 0, groups);
    if (groups != 1) vectorize_axis(func, 1, groups, k.lanes());
    parallelize(func, {axis_var(0)}, {pieces, product(points), groups});
    place_in(spoiled, largest, points[1]);
    place_in(spoiled, least, outputs[1]);
    if (held.func().has_update_definition()) place_in(spoiled, held, window_.back());
    return spoiled;
  }

  void write(const Tensor& spoiled, const Expr& any, const Tensor& packed) {
    const int lanes = k.lanes();
    const int per_panel = line_floats / lanes;
    const Dim vectors = ceil_div(filters, lanes);  // of a group
    const Shape shape{tiles_, groups * vectors, outputs[0], outputs[1], lanes};
    const Tensor direct(stage("direct"), f32(shape));
    Halide::Func func = direct.func();
    const Index i = axis_vars(5);
    const Halide::RDom depth =
        domain(halide_order(joined(Index(window_.begin(), window_.end()), {channels})));
    Index taps = halide_order(variables_of(depth));
    taps.pop_back();
    func(halide_order(i)) = 0.0F;
    const Index own = unravel(i[1], {groups, vectors});
    const Index panel{own[0], 0, own[1] / per_panel};
    const Index tap = joined(joined(panel, taps), {depth.x, own[1] % per_panel * lanes + i[4]});
    func(halide_order(i)) = chained_mul_add(
        input(pixel(output(i[0], i[2], i[3]), taps), own[0], depth.x), packed(tap), direct(i));

    Halide::RDom loops = domain(halide_order({shape.begin(), shape.end()}));
    const Index j = halide_order(variables_of(loops));
    const Index place = unravel(j[1], {groups, vectors});
    const Expr filter = place[1] * lanes + j[4];
    const Index at = joined(output(j[0], j[2], j[3]), {place[0] * filters + filter});
    loops.where(any);
    loops.where(ir::skip_loops_unless(spoiled({j[0], place[0]}) != 0));
    skip_past_ends(loops, at);
    if (filters % lanes != 0) loops.where(filter < filters);
    const Halide::RVar task("task");
    const Halide::RVar tile("tile");
    k.write(at, {{&sums, may_be_nan(direct(j))}})
        .vectorize(loops[0])
        .split(loops[4], task, tile, max(parts_of(tiles_, k.threads()), 1),
               Halide::TailStrategy::GuardWithIf)
        .parallel(task)
        .never_partition_all();

    const Halide::Var x = axis_var(3);
    const Halide::Var lane = axis_var(4);
    func.compute_at(k.output(), loops[2]).bound(x, 0, outputs[1]).bound(lane, 0, lanes);
    func.vectorize(lane).unroll(x);
    func.update().reorder(joined(std::vector<Halide::VarOrRVar>{lane}, inside(x, depth)));
    func.update().vectorize(lane).unroll(x).never_partition_all();
  }

  Expr is_padding_;
  Shape window_;
  Dim tiles_;
};

}  // namespace

void repair_tiles(const Problem& problem, const Filters& filters, const Expr& is_padding) {
  Repair(problem, is_padding).schedule(filters);
}

}  // namespace fusewright::winograd
