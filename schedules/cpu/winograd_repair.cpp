#include <fusewright/schedules/cpu/winograd_repair.h>

#include <algorithm>
#include <bit>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright::winograd {
namespace {

// Magnitudes are compared by their bits, which puts infinity and NaN above all numbers.
constexpr int widest_range = 6 << 23;  // a factor of 64
constexpr auto largest_input = std::bit_cast<int32_t>(0x1p60F);

class Repair : Problem {
 public:
  explicit Repair(const Problem& problem)
      : Problem(problem), side_(transforms.outputs), tiles_(product(grid)) {}

  void schedule(const Tensor& weights) {
    const Tensor pixels = compute("pixels", joined(padded_shape(), {groups}), peaks());
    const Tensor spoiled = find_spoiled(pixels);
    const Tensor any = reduce("any_spoiled", Combiner::max, {tiles_, groups}, {0, 1}, spoiled);
    any.func().compute_root();
    const Expr is_needed = ir::skip_loops_unless(any({}) != 0);
    write(spoiled, is_needed, recover_taps(weights, is_needed));

    Halide::Func func = pixels.func().compute_root();
    parallelize(func, {axis_var(1), axis_var(0)}, {padded_shape()[2], groups, channels});
    reduce_across_lanes(k, *peaks_, {func, axis_var(3)}, k.lanes());
  }

 private:
  [[nodiscard]] Shape padded_shape() const {
    return {k.shape()[0], k.shape()[1] + 2, k.shape()[2] + 2};
  }

  /// Output [y, x] of a tile, as [image, y, x]. With `nearest`, one past an end is the last.
  [[nodiscard]] Index output(const Expr& tile, const Expr& y, const Expr& x, bool nearest) const {
    Index at = unravel(tile, grid);
    for (const int axis : {1, 2}) {
      const Dim& extent = k.shape()[axis];
      at[axis] = at[axis] * side_ + (axis == 1 ? y : x);
      if (nearest && extent % side_ != 0) at[axis] = Halide::min(at[axis], extent - 1);
    }
    return at;
  }

  /// The largest magnitude among the channels of each group of each pixel.
  Tensor peaks() {
    const Shape shape = joined(padded_shape(), {groups, channels});
    Tensor result = reduce("peaks", Combiner::max, shape, {4}, [&](const Index& i) {
      return Halide::reinterpret<int32_t>(input(without(i, {3, 4}), i[3], i[4])) & 0x7fffffff;
    });
    peaks_ = k.trace().find_stage(result.func().name());
    return result;
  }

  [[nodiscard]] Tensor find_spoiled(const Tensor& pixels) const {
    // A pixel of a tile's input is read as one of the window of the nearest output.
    const auto pixel = [&](const Index& i, int y, int x) {
      const int output_y = std::clamp(y - 1, 0, side_ - 1);
      const int output_x = std::clamp(x - 1, 0, side_ - 1);
      const Index at = output(i[0], output_y, output_x, true);
      return pixels({at[0], at[1] + (y - output_y), at[2] + (x - output_x), i[1]});
    };
    // The few channels of a group are often all zero in one pixel, so its whole window counts.
    const int reach = groups == 1 ? 0 : 1;
    Tensor spoiled = compute("spoiled", {tiles_, groups}, [&](const Index& i) {
      const auto peak_of = [&](int first_y, int first_x, int side) {
        Expr peak = 0;
        for (int y = first_y; y < first_y + side; ++y) {
          for (int x = first_x; x < first_x + side; ++x) peak = Halide::max(peak, pixel(i, y, x));
        }
        return peak;
      };
      const Expr largest = peak_of(0, 0, side_ + 2);
      Expr least = INT32_MAX;
      for (int y = 1; y <= side_; ++y) {
        for (int x = 1; x <= side_; ++x)
          least = Halide::min(least, peak_of(y - reach, x - reach, 2 * reach + 1));
      }
      return cast(DType::i32, largest > largest_input || largest - least > widest_range);
    });
    Halide::Func func = spoiled.func().compute_root().bound(axis_var(1), 0, groups);
    if (groups != 1) vectorize_axis(func, 1, groups, k.lanes());
    parallelize(func, {axis_var(0)}, {(side_ + 2) * (side_ + 2), groups});
    return spoiled;
  }

  /// [panel, y, x, channel, filter]. The weights hold only the transform, from which a tap comes
  /// back to within the rounding of its filter's largest. One that is zero comes back as zero.
  [[nodiscard]] Tensor recover_taps(const Tensor& weights, const Expr& is_needed) const {
    const Shape shape = with(with(weights.shape(), 1, 3), 2, 3);
    const Tensor value = compute("recovered_tap", shape, [&](const Index& i) {
      Expr tap = literal(DType::f64, 0);
      Expr magnitude = tap;
      for (const auto& [y, y_factor] : transforms.terms_of_tap(i[1])) {
        for (const auto& [x, x_factor] : transforms.terms_of_tap(i[2])) {
          const Expr term =
              cast(DType::f64, weights({i[0], y, x, i[3], i[4]})) * (y_factor * x_factor);
          tap += term;
          magnitude += Halide::abs(term);
        }
      }
      return Halide::select(Halide::abs(tap) <= magnitude * Expr(0x1p-24), 0,
                            cast(DType::f32, tap));
    });
    Tensor taps(stage("recovered_taps"), value.type());
    Halide::Func func = taps.func();
    const Index i = axis_vars(5);
    Halide::RDom once = domain({1});
    once.where(is_needed);
    func(halide_order(i)) = Halide::undef<float>();
    func(halide_order(i)) = ir::depending_on(once.x, value(i));
    func.compute_root().update().vectorize(axis_var(4), k.lanes(), Halide::TailStrategy::RoundUp);
    return taps;
  }

  void write(const Tensor& spoiled, const Expr& any, const Tensor& taps) {
    const int lanes = k.lanes();
    const int per_panel = panel_width / lanes;
    const Dim vectors = ceil_div(filters, lanes);  // of a group
    const Shape shape{tiles_, groups * vectors, side_, side_, lanes};
    const Tensor direct(stage("direct"), f32(shape));
    Halide::Func func = direct.func();
    const Index i = axis_vars(5);
    const Halide::RDom tap = domain({channels, 3, 3});
    const Index pixel = output(i[0], i[2], i[3], true);
    func(halide_order(i)) = 0.0F;
    const Index own = unravel(i[1], {groups, vectors});
    const Expr panel = own[0] * panels + own[1] / per_panel;
    func(halide_order(i)) = chained_mul_add(
        input({pixel[0], pixel[1] + tap.z, pixel[2] + tap.y}, own[0], tap.x),
        taps({panel, tap.z, tap.y, tap.x, own[1] % per_panel * lanes + i[4]}), direct(i));

    Halide::RDom loops = domain(halide_order({shape.begin(), shape.end()}));
    const Index j = halide_order(variables_of(loops));
    const Index place = unravel(j[1], {groups, vectors});
    const Expr filter = place[1] * lanes + j[4];
    const Index at = joined(output(j[0], j[2], j[3], false), {place[0] * filters + filter});
    loops.where(any);
    loops.where(ir::skip_loops_unless(spoiled({j[0], place[0]}) != 0));
    for (const int axis : {1, 2}) {
      if (k.shape()[axis] % side_ != 0) loops.where(at[axis] < k.shape()[axis]);
    }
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
    func.compute_at(k.output(), loops[2]).bound(x, 0, side_).bound(lane, 0, lanes);
    func.vectorize(lane).unroll(x);
    func.update().reorder(lane, x, tap.x, tap.y, tap.z).vectorize(lane).unroll(x);
    func.update().never_partition_all();
  }

  int side_;  // of a tile of outputs
  Dim tiles_;
  const Stage* peaks_ = nullptr;
};

}  // namespace

void repair_tiles(const Problem& problem, const Tensor& weights) {
  Repair(problem).schedule(weights);
}

}  // namespace fusewright::winograd
