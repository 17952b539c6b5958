// Winograd's algorithm: Y = At ((G g Gt) * (Bt d B)) A, for a tile d of the input and a filter g.
//
//   task (parallel): one block of tiles, one chunk of the groups of filters
//     transform the block's input
//     group of filters
//       one matrix product for each point, in register tiles
//       tile: transform back, run the epilogue and store
#include <algorithm>

#include <fusewright/dsl/math.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/cpu/winograd_repair.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>
#include <fusewright/schedules/products.h>

namespace fusewright {
namespace {

using winograd::Line;
using winograd::Transforms;

Line line_of(int count, const std::function<Expr(int)>& element) {
  Line line;
  for (int i = 0; i < count; ++i) line.push_back(element(i));
  return line;
}

// So many filters lie side by side in the weights, on every instruction set.
constexpr int group_filters = 32;

class WinogradLoops {
 public:
  WinogradLoops(Kernel& k, const Stage& sums, const Contraction& form, int outputs)
      : k_(k),
        sums_(sums),
        form_(form),
        transforms_(outputs),
        grid_{k.shape()[0], ceil_div(k.shape()[1], outputs), ceil_div(k.shape()[2], outputs)},
        channels_(sums.reduction.value().extents()[2]),
        groups_(ceil_div(k.shape()[3], group_filters)),
        lanes_(k.lanes()),
        height_(choose_height()) {
    const Dim row_tiles = ceil_div(product(grid_), height_);
    const int block = choose_block_tiles() / height_;
    // One block, or an even number of equal ones.
    const Dim pairs = ceil_div(row_tiles, 2 * block);
    block_row_tiles_ = parts_of(row_tiles, min(2 * pairs, ceil_div(row_tiles, block) * 2 - 1));
    blocks_ = parts_of(row_tiles, block_row_tiles_);
  }

  void schedule() {
    const Tensor filters = transform_filters();
    store(multiply(transform_input(), filters));
    repair_tiles(k_, sums_, form_, transforms_, filters);
  }

 private:
  /// The one that leaves fewest rows spare in the tiles of an image.
  int choose_height() {
    std::vector<int> heights =
        k_.isa() >= Isa::avx512 ? std::vector{8, 7, 10} : std::vector{6, 5, 4};
    const auto tiles = static_cast<int64_t>(typical_value(grid_[1] * grid_[2]));
    std::ranges::stable_sort(heights, {}, [&](int h) {
      return ((tiles + h - 1) / h * h * 20) / std::max<int64_t>(tiles, 1);
    });
    return k_.knob("tile_rows", heights);
  }

  /// Each block reads all the filters. If those stay in the L2 cache, its own transformed input
  /// should too. Otherwise blocks are large, so that the filters come from memory less often.
  int choose_block_tiles() {
    std::vector sizes =
        k_.isa() >= Isa::avx512 ? std::vector{128, 64, 32, 16} : std::vector{64, 32, 16, 128};
    const double tile_bytes =
        transforms_.points * transforms_.points * typical_value(channels_) * size_of(DType::f32);
    const double cache = l2_bytes(k_.isa());
    if (tile_bytes * typical_value(groups_) * group_filters < 0.75 * cache)
      std::ranges::stable_partition(sizes, [&](int size) { return size * tile_bytes < cache / 3; });
    return k_.knob("block_tiles", sizes);
  }

  [[nodiscard]] Dim block_tiles() const { return block_row_tiles_ * height_; }

  /// The first output of a tile, as [image, y, x].
  [[nodiscard]] Index corner(const Expr& tile) const {
    const Index at = unravel(tile, grid_);
    return {at[0], at[1] * transforms_.outputs, at[2] * transforms_.outputs};
  }

  /// `source` transformed along `axis`, which gets `count` elements, all unrolled.
  static Tensor transformed(const std::string& name, const Tensor& source, int axis, int count,
                            const std::function<Line(const Line&)>& transform) {
    return compute(name, with(source.shape(), axis, count), [&](const Index& i) {
      const auto element = [&](int j) { return source(with(i, axis, j)); };
      return Halide::mux(
          i[axis], transform(line_of(static_cast<int>(source.extent(axis).value()), element)));
    });
  }

  /// For a stage that ends in [y, x, channels].
  static Halide::Func unrolled(const Tensor& tile) {
    Halide::Func func = tile.func();
    for (const int axis : {tile.rank() - 3, tile.rank() - 2}) {
      func.bound(axis_var(axis), 0, tile.extent(axis)).unroll(axis_var(axis));
    }
    return func;
  }

  /// [block, tile, y, x, channel]. What lies past an end repeats the last.
  [[nodiscard]] Tensor transform_input() const {
    const int points = transforms_.points;
    const Dim vectors = ceil_div(channels_, lanes_);
    const Shape shape{blocks_, block_tiles(), points, points, vectors * lanes_};
    const Tensor patch = compute("patch", shape, [&](const Index& i) {
      const Index at = corner(Halide::min(i[0] * block_tiles() + i[1], product(grid_) - 1));
      const auto within = [&](int axis) {
        const Expr place = at[axis] + i[axis + 1];
        const Dim& extent = k_.shape()[axis];
        return extent % transforms_.outputs == 0 ? place : Halide::min(place, extent + 1);
      };
      const Expr channel = channels_ % lanes_ == 0 ? i[4] : Halide::min(i[4], channels_ - 1);
      return form_.factors(sums_, {at[0], within(1), within(2), 0}, {0, 0, channel}).first;
    });
    const auto transform = [&](const Line& line) { return transforms_.of_input(line); };
    const Tensor half = transformed("half_input", patch, 2, points, transform);
    Tensor input = transformed("input", half, 3, points, transform);

    const Halide::Var tile = axis_var(1);
    const Halide::Var y = axis_var(2);
    const Halide::Var x = axis_var(3);
    const Halide::Var channel = axis_var(4);
    const Halide::Var lane("lane");
    unrolled(input)
        .compute_at(block_)
        .bound(tile, 0, block_tiles())
        .bound(channel, 0, shape.back())
        .reorder_storage(channel, tile, x, y)
        .bound_storage(tile, odd(block_tiles()))
        .bound_storage(channel, odd(ceil_div(channels_, 16)) * 16)
        .split(channel, channel, lane, lanes_, Halide::TailStrategy::RoundUp)
        .reorder(lane, x, y, channel)
        .vectorize(lane)
        .never_partition_all();
    unrolled(half)
        .compute_at(input.func(), channel)
        .reorder(channel, y, x)
        .vectorize(channel, lanes_);
    return input;
  }

  /// [group, y, x, channel, filter], worked out in f64.
  [[nodiscard]] Tensor transform_filters() {
    const Shape shape{groups_, 3, 3, channels_, group_filters};
    const Tensor taps = compute("taps", shape, [&](const Index& i) {
      const Expr filter = Halide::min(i[0] * group_filters + i[4], k_.shape()[3] - 1);
      return cast(DType::f64, form_.factors(sums_, {0, 0, 0, filter}, {i[1], i[2], i[3]}).second);
    });
    const auto transform = [&](const Line& line) { return transforms_.of_filter(line); };
    const Tensor half = transformed("half_filters", taps, 1, transforms_.points, transform);
    const Tensor wide = transformed("wide_filters", half, 2, transforms_.points, transform);
    Tensor filters =
        compute("filters", wide.shape(), [&](const Index& i) { return cast(DType::f32, wide(i)); });
    if (k_.is_constant(filters)) return k_.precompute(filters);
    filters.func().compute_root();
    return filters;
  }

  /// [block, group, y, x, part of the group, tile, vector, lane].
  [[nodiscard]] Tensor multiply(const Tensor& input, const Tensor& filters) const {
    const int points = transforms_.points;
    const int parts = group_filters / (2 * lanes_);
    const Shape shape{blocks_, groups_, points, points, parts, block_tiles(), 2, lanes_};
    const auto factors = [&](const Index& i, const Expr& c) {
      const Expr a = input({i[0], i[5], i[2], i[3], c});
      const Expr b = filters({i[1], i[2], i[3], c, (i[4] * 2 + i[6]) * lanes_ + i[7]});
      // The tiles of one point fetch the filters of the next, at an even pace.
      const auto here = ir::as_read(ir::expand(filters({i[1], i[2], i[3], 0, 0})));
      if (!here || !here->from_buffer) return std::pair(a, b);
      const Expr step = cast(DType::i64, (i[4] * block_row_tiles_ + i[5] / height_) * channels_) +
                        cast(DType::i64, c);
      const Dim pace = min(parts_of(group_filters / parts, block_row_tiles_), 16);
      const Expr fetching = with_prefetch(k_, *here, step * pace + channels_ * group_filters, b);
      return std::pair(a, ir::branch(i[5] % height_ == 0 && i[6] == 0, fetching, b));
    };
    Tensor products = sum_in_registers("products", shape, height_, channels_, factors);
    products.func()
        .compute_at(group_)
        .bound(axis_var(5), 0, block_tiles())
        .bound_storage(axis_var(5), odd(block_tiles()));
    return products;
  }

  void store(const Tensor& products) {
    const int outputs = transforms_.outputs;
    const int points = transforms_.points;
    const int vectors = group_filters / lanes_;
    const Shape shape{blocks_, groups_, block_tiles(), vectors, points, points, lanes_};
    const Tensor patch = compute("product_patch", shape, [&](const Index& i) {
      return products({i[0], i[1], i[4], i[5], i[3] / 2, i[2], i[3] % 2, i[6]});
    });
    const auto transform = [&](const Line& line) { return transforms_.of_products(line); };
    const Tensor half = transformed("half_tile", patch, 4, outputs, transform);
    const Tensor whole = transformed("whole_tile", half, 5, outputs, transform);
    const Tensor tile =
        compute("tile", whole.shape(), [&](const Index& i) { return may_be_nan(whole(i)); });

    Halide::RDom loops = domain(halide_order({tile.shape().begin(), tile.shape().end()}));
    const Index i = halide_order(variables_of(loops));
    const Expr number = i[0] * block_tiles() + i[2];
    const Index first = corner(number);
    const Index at{first[0], first[1] + i[4], first[2] + i[5],
                   i[1] * group_filters + i[3] * lanes_ + i[6]};
    loops.where(number < product(grid_));
    for (const int axis : {1, 2, 3}) {
      const int step = axis == 3 ? group_filters : outputs;
      if (k_.shape()[axis] % step != 0) loops.where(at[axis] < k_.shape()[axis]);
    }
    // Each chunk transforms the input again, which costs less than passing it between cores. So
    // filters are split only as far as the threads need.
    const Dim chunks = parts_of(k_.threads(), blocks_);
    const Halide::RVar chunk("chunk");
    const Halide::RVar group("group");
    const Halide::RVar task("task");
    k_.write(at, {{&sums_, tile(i)}})
        .vectorize(loops[0])
        .split(loops[5], chunk, group, max(parts_of(groups_, chunks), 1),
               Halide::TailStrategy::GuardWithIf)
        .fuse(chunk, loops[6], task)
        .parallel(task)
        .never_partition_all();
    block_.set({k_.output(), task});
    group_.set({k_.output(), group});
    for (const Tensor& each : {half, tile}) {
      unrolled(each)
          .compute_at(k_.output(), loops[3])
          .bound(axis_var(6), 0, lanes_)
          .vectorize(axis_var(6));
    }
    half.func().reorder(axis_var(4), axis_var(5));
  }

  Kernel& k_;
  const Stage& sums_;
  const Contraction& form_;
  Transforms transforms_;
  Shape grid_;  // of tiles: [image, y, x]
  Dim channels_, groups_;
  int lanes_, height_;
  Dim block_row_tiles_, blocks_;
  Halide::LoopLevel block_, group_;
};

}  // namespace

void schedule_winograd(Kernel& k, const Stage& sums) {
  const Contraction form = as_contraction(sums).value();
  // The larger tile takes four times the bytes of the filters, which few tiles do not repay.
  const bool is_small = typical_value(k.shape()[1] * k.shape()[2]) < 100;
  const int outputs =
      k.knob("winograd_tile", is_small ? std::vector{2, 4, 1} : std::vector{4, 2, 1});
  if (outputs == 1) return schedule_family(k, Family::contraction);
  WinogradLoops(k, sums, form, outputs).schedule();
}

}  // namespace fusewright
