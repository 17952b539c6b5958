#include <fusewright/schedules/cpu/ring_buffer.h>

#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

/// The element of a ring buffer at `axis_vars`.
Expr element_of(const Stage& image, const ir::Resolver& resolver = {}) {
  const Index i = axis_vars(4);
  const Expr x = Halide::clamp(i[2], 0, image.type.shape[2] - 1);
  return ir::expand(image.tensor()(with(i, 2, x)), resolver);
}

Tensor define_rows(const Stage& image, Expr value, const Dim& channels) {
  // A branch for each pixel costs less than a select for each vector.
  if (const Expr is_padding = ir::when_filled(value);
      !ir::is_never(is_padding) && std::ranges::count(axes_in(is_padding, 4), 3) == 0) {
    const std::vector<Expr> parts = ir::children_of(value);
    value = ir::branch(parts[0], parts[1], parts[2]);
  }
  Tensor rows = compute("rows", image.type.shape, [&](const Index&) { return value; });
  const int line = line_bytes / size_of(image.type.dtype);
  rows.func()
      .bound_storage(axis_var(3), odd(ceil_div(channels, line)) * line)
      .never_partition_all();
  return rows;
}

void vectorize_channels(const Kernel& k, const Stage& image, const Halide::Func& rows,
                        const Dim& channels) {
  const int lanes = k.lanes(image.type.dtype);
  const bool interleaves = gains_by_interleaving(element_of(image));
  vectorize_axis(rows, 3, channels,
                 interleaves ? lanes * vector_counts({4, 2}, lanes, channels)[0] : lanes);
}

/// A pointwise convolution in register tiles, each of which is a run of pixels of the ring buffer.
class Pointwise {
 public:
  Pointwise(Kernel& k, const Stage& image, const Stage& product)
      : k_(k), image_(image), product_(product), channels_(product.type.shape[3]) {
    const std::vector<ir::Read> reads = ir::reads_in(element_of(image));
    source_ = std::ranges::find(reads, product.func.name(), &ir::Read::source)->index;
    if (k.isa() >= Isa::avx512) {
      pixels_ = 8;
    } else if (channels_ % (3 * k.lanes()) == 0 &&
               by_waste({6, 4}, product.type.shape[2], 100)[0] == 4) {
      std::tie(pixels_, width_) = std::pair(4, 3 * k.lanes());
    }
    // The runs start where the padding ends.
    const Expr shift = ir::simplified(x_ - ir::unclamped(source_[2]));
    start_ = static_cast<int>(std::max<int64_t>(ir::as_integer(shift).value_or(0), 0) % pixels_);
  }

  Tensor rows() {
    Halide::Func sums = accumulate();
    const Tensor tile = compute("pointwise", image_.type.shape,
                                [&](const Index& i) { return may_be_nan(sums(halide_order(i))); });
    const auto from_tile = [&](const ir::Read& read) {
      return read.source == product_.func.name() ? tile(axis_vars(4)) : Expr();
    };
    Tensor rows = define_rows(image_, element_of(image_, from_tile), channels_);
    const Halide::Var pixel("pixel");
    const Halide::Var lane("lane");
    Halide::Func tiles = rows.func();
    tiles.bound(channel_, 0, channels_)
        .align_bounds(x_, pixels_, start_)
        .split(x_, x_, pixel, pixels_, Halide::TailStrategy::RoundUp);
    run_.set({tiles, x_});
    if (!gains_by_interleaving(element_of(image_)) && (channels_ - width_).is_nonnegative()) {
      // A short prologue takes the sums from their registers.
      tiles.split(channel_, channel_, lane, width_, Halide::TailStrategy::ShiftInwards)
          .reorder(lane, pixel, channel_)
          .unroll(pixel);
    } else {
      vectorize_channels(k_, image_, tiles, channels_);
      tiles = tile.func();
      tiles.compute_at(run_)
          .bound_extent(x_, pixels_)
          .bound(channel_, 0, ceil_div(channels_, width_) * width_)
          .split(channel_, channel_, lane, width_)
          .reorder(lane, x_, channel_)
          .unroll(x_);
    }
    tiles.vectorize(lane, k_.lanes()).unroll(lane);
    sums.compute_at(tiles, channel_);
    return rows;
  }

 private:
  /// Whether the run has a pixel that is no padding.
  [[nodiscard]] Expr is_needed() const {
    const Expr is_padding = ir::when_filled(ir::expand(image_.tensor()(axis_vars(4))));
    const Expr first = (x_ - start_) / pixels_ * pixels_ + start_;
    Expr any = Halide::cast<bool>(0);
    for (int j = 0; j < pixels_; ++j) any = any || !ir::substitute(is_padding, {x_}, {first + j});
    return any;
  }

  /// The sums that each element of the ring buffer needs.
  [[nodiscard]] Halide::Func accumulate() const {
    const Reduction& reduction = product_.reduction.value();
    const Dim depth = reduction.extents().back();
    const auto factors = [&](const Index& at, const Expr& d) {
      return ir::as_product(ir::expand(reduction.term(at, {0, 0, d}))).value();
    };
    // The padding is that of the widest tile, so that all instruction sets share the weights.
    const Tensor weights = k_.precompute(
        compute("weights", {depth, ceil_div(channels_, 32) * 32}, [&](const Index& i) {
          return factors({0, 0, 0, Halide::min(i[1], channels_ - 1)}, i[0]).second;
        }));
    const Tensor lhs = compute("lhs", with(image_.type.shape, 3, depth), [&](const Index& i) {
      return factors(with(source_, 3, 0), i[3]).first;
    });
    const Index i = axis_vars(4);
    if (!ir::as_read(ir::expand(lhs(i)))) vectorize_rows(k_, lhs.func().compute_at(run_), channel_);

    Halide::RDom d = domain({depth});
    d.where(is_needed());
    Halide::Func sums =
        accumulator_of("pointwise_accumulator", 4, lhs(with(i, 3, d.x)), weights({d.x, i[3]}));
    sums.bound_extent(x_, pixels_).bound_extent(channel_, width_);
    sums.update().reorder(channel_, x_, d.x);
    for (Halide::Stage stage : {Halide::Stage(sums), sums.update()})
      stage.vectorize(channel_, k_.lanes()).unroll(channel_).unroll(x_);
    return sums;
  }

  Kernel& k_;
  const Stage& image_;
  const Stage& product_;
  Dim channels_;
  Index source_;  // where the ring buffer's element at `axis_vars` reads the product
  int pixels_ = 6;
  int width_ = 2 * k_.lanes();  // of a tile, in channels
  int start_ = 0;               // the column at which the first whole run starts
  Halide::Var x_ = axis_var(2);
  Halide::Var channel_ = axis_var(3);
  Halide::LoopLevel run_;
};

}  // namespace

std::vector<int> vector_counts(const std::vector<int>& counts, int lanes, const Dim& channels) {
  return by_waste(counts, channels, 10,
                  [&](int count) { return at_most(count, channels / lanes) * lanes; });
}

Tensor stage_rows(const Kernel& k, const Stage& image, const Dim& channels) {
  Tensor rows = define_rows(image, element_of(image), channels);
  Halide::Func func = rows.func();
  const bool is_block = channels != image.type.shape[3];
  is_block ? func.bound_extent(axis_var(3), channels) : func.bound(axis_var(3), 0, channels);
  vectorize_channels(k, image, func, channels);
  if (comes_from_planes(k, image.tensor())) {
    func.reorder(axis_var(2), axis_var(3));
  } else if (is_block) {
    func.unroll(axis_var(3));
  }
  return rows;
}

Tensor compute_rows(Kernel& k, const Stage& image, const Stage& product) {
  return Pointwise(k, image, product).rows();
}

}  // namespace fusewright
