// Winograd's algorithm: Y = At ((G g Gt) * (Bt d B)) A, for a tile d of the input and a filter g.
//
//   pack and transform the filters, unless that was done at compile time
//   task (parallel): one block of tiles of one group, one chunk of its panels
//     transform the block's input
//     panel of filters
//       one matrix product for each point, in register tiles
//       tile: transform back, run the epilogue and store
#include <fusewright/schedules/cpu/winograd/loops.h>

#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/cpu/winograd/filters.h>
#include <fusewright/schedules/cpu/winograd/repair.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>
#include <fusewright/schedules/products.h>

namespace fusewright::winograd {
namespace {

class Loops : Problem {
 public:
  explicit Loops(const Problem& problem)
      : Problem(problem), lanes_(k.lanes()), height_(choose_height()) {
    const Dim row_tiles = ceil_div(product(grid), height_);
    const int block = choose_block_tiles() / height_;
    // One block, or an even number of equal ones. There are more if the filters are too few to
    // share.
    const Dim pairs = ceil_div(row_tiles, 2 * block);
    const Dim cached = min(2 * pairs, ceil_div(row_tiles, block) * 2 - 1);
    block_row_tiles_ = parts_of(row_tiles, max(cached, parts_of(k.threads(), groups * panels)));
    blocks_ = parts_of(row_tiles, block_row_tiles_) * groups;
  }

  void schedule() {
    // A staged image no longer shows where its padding is.
    const Expr is_padding = ir::when_filled(ir::expand(input(axis_vars(k.rank() - 1), 0, 0)));
    stage_slow_prologue();
    const Filters weights = prepare_filters(*this, panel_level_);
    store(multiply(transform_input(), weights.transformed));
    repair_tiles(*this, weights, is_padding);
  }

 private:
  /// The tiles and their pieces overlap, and the search for spoiled ones reads each pixel too.
  void stage_slow_prologue() const {
    constexpr int operations_per_copy = 16;
    const Stage* image = find_windowed(sums);
    if (image == nullptr) return;
    const double repeats = typical_value(pieces * product(points)) /
                           typical_value(product(outputs) * product(sizes(&Axis::stride)));
    const Expr value = ir::expand(image->tensor()(axis_vars(image->type.rank())));
    if (repeats * (ir::count_operations(value) - 1) > operations_per_copy ||
        comes_from_planes(k, image->tensor())) {
      stage_operand(k, *image);
    }
  }

  /// The one that leaves fewest rows spare in the tiles of an image.
  int choose_height() {
    const std::vector heights =
        k.isa() >= Isa::avx512 ? std::vector{8, 7, 10} : std::vector{6, 5, 4};
    return k.knob("tile_rows", by_waste(heights, product(without(grid, {0})), 20));
  }

  /// Each block reads all the filters. If those stay in the L2 cache, its own transformed input
  /// should too. Otherwise blocks are large, so that the filters come from memory less often.
  int choose_block_tiles() {
    std::vector sizes =
        k.isa() >= Isa::avx512 ? std::vector{128, 64, 32, 16} : std::vector{64, 32, 16, 128};
    const double tile_bytes =
        typical_value(product(points) * pieces * channels) * size_of(DType::f32);
    const double cache = l2_bytes(k.isa());
    if (tile_bytes * typical_value(groups * panels) * panel_width < 0.75 * cache)
      std::ranges::stable_partition(sizes, [&](int size) { return size * tile_bytes < cache / 3; });
    return k.knob("block_tiles", sizes);
  }

  [[nodiscard]] Dim block_tiles() const { return block_row_tiles_ * height_; }

  [[nodiscard]] Expr group_of(const Expr& block) const { return block % groups; }
  [[nodiscard]] Expr first_tile(const Expr& block) const { return block / groups * block_tiles(); }

  /// For a stage that ends in [y, x, channels].
  static Halide::Func unrolled(const Tensor& tile) {
    Halide::Func func = tile.func();
    for (const int axis : {tile.rank() - 3, tile.rank() - 2}) {
      func.bound(axis_var(axis), 0, tile.extent(axis)).unroll(axis_var(axis));
    }
    return func;
  }

  /// [block, tile, piece, y, x, channel]. A tile past the end repeats the last.
  [[nodiscard]] Tensor transform_input() const {
    const Shape shape{blocks_, block_tiles(), pieces, points[0], points[1], channels};
    const Tensor patch = compute("patch", shape, [&](const Index& i) {
      const Expr tile = Halide::min(first_tile(i[0]) + i[1], product(grid) - 1);
      return input(pixel(tile, i[2], i[3], i[4]), group_of(i[0]), i[5]);
    });
    const auto transform = &Transforms::of_input;
    const Tensor half = transformed("half_input", patch, 3, points[0], transforms[0], transform);
    Tensor whole = transformed("input", half, 4, points[1], transforms[1], transform);

    const Halide::Var tile = axis_var(1);
    const Halide::Var piece = axis_var(2);
    const Halide::Var y = axis_var(3);
    const Halide::Var x = axis_var(4);
    const Halide::Var channel = axis_var(5);
    const Halide::Var lane("lane");
    unrolled(whole)
        .compute_at(block_level_)
        .bound(tile, 0, block_tiles())
        .bound(channel, 0, shape.back())
        .bound(piece, 0, pieces)
        .reorder_storage(channel, piece, tile, x, y)
        .bound_storage(tile, odd(block_tiles()))
        .bound_storage(channel, odd(ceil_div(channels, 16)) * 16);
    vectorize_axis(whole.func(), 5, channels, lanes_);
    whole.func().reorder(lane, x, y, channel).never_partition_all();
    unrolled(half)
        .compute_at(whole.func(), channel)
        .reorder(channel, y, x)
        .vectorize(channel, fit_width(lanes_, channels), Halide::TailStrategy::GuardWithIf);
    return whole;
  }

  /// Those of a register tile.
  [[nodiscard]] int tile_vectors() const { return std::min(panel_width / lanes_, 2); }

  /// [block, panel, y, x, part of the panel, tile, vector, lane].
  [[nodiscard]] Tensor multiply(const Tensor& inputs, const Tensor& weights) const {
    const int vectors = tile_vectors();
    const int parts = panel_width / (vectors * lanes_);
    const Shape shape{blocks_, panels, points[0], points[1], parts, block_tiles(), vectors, lanes_};
    const auto factors = [&](const Index& i, const Halide::RDom& loop) {
      const Index depth = halide_order(variables_of(loop));
      const Expr panel = group_of(i[0]) * panels + i[1];
      const Expr a = inputs({i[0], i[5], depth[0], i[2], i[3], depth[1]});
      const Expr b = weights({panel, i[2], i[3], depth[0] * channels + depth[1],
                              (i[4] * vectors + i[6]) * lanes_ + i[7]});
      // The tiles of one point fetch the filters of the next, at an even pace.
      const auto here = ir::as_read(ir::expand(weights({panel, i[2], i[3], 0, 0})));
      if (!here || !here->from_buffer) return std::pair(a, b);
      const Expr pass = (i[4] * block_row_tiles_ + i[5] / height_) * pieces + depth[0];
      const Expr step = cast(DType::i64, pass * channels) + cast(DType::i64, depth[1]);
      const Dim pace = min(parts_of(panel_width / parts, block_row_tiles_), 16);
      const Expr fetching =
          with_prefetch(k, *here, step * pace + pieces * channels * panel_width, b);
      return std::pair(a, ir::branch(i[5] % height_ == 0 && i[6] == 0, fetching, b));
    };
    Tensor products = sum_in_registers("products", shape, height_, {pieces, channels}, factors);
    products.func()
        .compute_at(panel_level_)
        .bound(axis_var(5), 0, block_tiles())
        .bound_storage(axis_var(5), odd(block_tiles()));
    return products;
  }

  void store(const Tensor& products) {
    const int vectors = panel_width / lanes_;
    const Shape shape{blocks_, panels, block_tiles(), vectors, points[0], points[1], lanes_};
    const Tensor patch = compute("product_patch", shape, [&](const Index& i) {
      Expr part = i[3] / tile_vectors();
      // The parts of the last panel that hold no filter are then not computed.
      if (const int width = tile_vectors() * lanes_;
          ceil_div(filters, width) * width != panels * panel_width)
        part = Halide::min(part, (Expr(filters - 1) - i[1] * panel_width) / width);
      return products({i[0], i[1], i[4], i[5], part, i[2], i[3] % tile_vectors(), i[6]});
    });
    const auto transform = &Transforms::of_products;
    const Tensor half = transformed("half_tile", patch, 4, outputs[0], transforms[0], transform);
    const Tensor whole = transformed("whole_tile", half, 5, outputs[1], transforms[1], transform);
    const auto filter_at = [&](const Index& i) { return i[1] * panel_width + i[3] * lanes_; };
    const auto output_at = [&](const Index& i, const Expr& tile) {
      return joined(output(first_tile(i[0]) + tile, i[4], i[5]),
                    {group_of(i[0]) * filters + filter_at(i) + i[6]});
    };
    const Tensor tile = compute("tile", whole.shape(), [&](const Index& i) {
      return prefetch_epilogue(k, output_at(i, i[2] + 1), may_be_nan(whole(i)));
    });

    Halide::RDom loops = domain(halide_order({tile.shape().begin(), tile.shape().end()}));
    const Index i = halide_order(variables_of(loops));
    const Expr number = first_tile(i[0]) + i[2];
    const Index at = output_at(i, i[2]);
    loops.where(number < product(grid));
    skip_past_ends(loops, at);
    if (filters % panel_width != 0) loops.where(filter_at(i) + i[6] < filters);
    // Each chunk transforms the input again, which costs less than passing it between cores. So
    // filters are split only as far as the threads need.
    const Dim chunks = parts_of(k.threads(), blocks_);
    const Halide::RVar chunk("chunk");
    const Halide::RVar panel("panel");
    const Halide::RVar task("task");
    k.write(at, {{&sums, tile(i)}})
        .vectorize(loops[0])
        .split(loops[5], chunk, panel, max(parts_of(panels, chunks), 1),
               Halide::TailStrategy::GuardWithIf)
        .fuse(chunk, loops[6], task)
        .parallel(task)
        .never_partition_all();
    if (gains_by_interleaving(ir::expand(k.results()[0](axis_vars(k.rank())))))
      last_update(k.output()).unroll(loops[1]);
    block_level_.set({k.output(), task});
    panel_level_.set({k.output(), panel});
    for (const Tensor& each : {half, tile}) {
      unrolled(each)
          .compute_at(k.output(), loops[3])
          .bound(axis_var(6), 0, lanes_)
          .vectorize(axis_var(6));
    }
    half.func().reorder(axis_var(4), axis_var(5));
  }

  int lanes_, height_;
  Dim block_row_tiles_;
  Dim blocks_;  // of all groups, which take turns on the same tiles
  Halide::LoopLevel block_level_, panel_level_;
};

}  // namespace

void schedule(const Problem& problem) { Loops(problem).schedule(); }

}  // namespace fusewright::winograd
