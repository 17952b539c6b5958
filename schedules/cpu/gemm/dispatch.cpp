// Chooses the CPU's schedule for a contraction: a microkernel of 8 or 16 bits, a streamed rhs, dot
// products, or else the GEMM of main_loop.cpp.
#include <algorithm>

#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/gemm/dot_products.h>
#include <fusewright/schedules/cpu/gemm/main_loop.h>
#include <fusewright/schedules/cpu/narrow_contraction.h>
#include <fusewright/schedules/cpu/streamed_contraction.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/loops.h>
#include <fusewright/schedules/products.h>

namespace fusewright {
namespace {

/// Whether the lhs is just `image`, as [image, y, x, channel], through the window.
bool reads_channels_last(const Stage& sums, const Stage& image, const Contraction& form) {
  const Index at = axis_vars(4);
  const Index taps = sums.reduction.value().variables();
  if (sums.type.rank() != 4 || image.type.rank() != 4 || taps.size() != 3) return false;
  const Index index = window_index(sums, image, at, taps);
  for (int axis = 0; axis < 4; ++axis) {
    const std::set<std::string> used = ir::variables_in(ir::expand(index[axis]));
    for (const Expr& along_x : {at[2], taps[1]}) {
      if (used.contains(ir::as_variable(along_x)) != (axis == 2)) return false;
    }
  }
  return ir::same_index({form.factors(sums, at, taps).first}, {ir::expand(image.tensor()(index))});
}

/// Whether a convolution is best computed one line of its output at a time. That spares it a padded
/// copy of an image that the L2 cache does not hold. Each line reads all the weights, which it
/// must.
bool suits_lines(Kernel& k, const Stage& sums, const Stage& image, const Contraction& form,
                 int64_t groups) {
  constexpr int max_pixels = 1024;  // The windows of a line stay in the cache too.
  const Shape& shape = sums.type.shape;
  const Shape depth = sums.reduction.value().extents();
  if (!reads_channels_last(sums, image, form) || sums.type.dtype != DType::f32 ||
      k.precision_of(sums) >= Precision::bf16 || depth[0] * depth[1] == 1 || product(shape) == 0) {
    return false;
  }
  const int floats = l2_bytes(k.isa()) / 2 / size_of(DType::f32);
  // A shallow tile would spend much of its time on finding its pixels, but short lines waste tiles.
  const bool is_shallow = (160 - product(depth)).is_nonnegative();
  const bool is_large = (product(without(image.type.shape, {0})) - floats).is_nonnegative();
  const bool suits_image =
      shape[2].is_constant()
          ? shape[2].value() <= max_pixels && (is_large || (is_shallow && shape[2].value() >= 24))
          : is_shallow;
  if (!suits_image || !(floats - product(depth) * shape[3]).is_nonnegative()) return false;
  const gemm::Product weights(k, &sums, form, groups);
  return weights.is_constant && !weights.narrow;
}

/// One column would fill one lane. The positions along a signal fill them all, and so do the terms
/// of a dot product.
bool has_one_column(Kernel& k, const std::vector<const Stage*>& stages, const Contraction& form) {
  const Shape& shape = stages[0]->type.shape;
  if (shape[form.column] != 1) return false;
  if (form.windowed && form.column + 1 < std::ssize(shape)) return true;
  return std::ranges::all_of(stages, [&](const Stage* stage) {
    return (!form.windowed || runs_along_memory(*stage)) && !gemm::Product(k, stage, form).narrow;
  });
}

/// Whether each rhs is no constant, and has columns that are runs of at least that length in
/// memory.
bool has_columns_in_memory(Kernel& k, const std::vector<const Stage*>& stages,
                           const Contraction& form, int least) {
  return std::ranges::all_of(stages, [&](const Stage* stage) {
    const Shape depth = stage->reduction.value().extents();
    return product(depth) == depth.back() && (depth.back() - least).is_nonnegative() &&
           gemm::is_transposed(*stage, gemm::own_form(*stage, form)) &&
           !gemm::Product(k, stage, form).is_constant;
  });
}

/// One row uses each element of the rhs once, so to pack that would cost more than the products.
bool is_gemv(Kernel& k, const std::vector<const Stage*>& stages, const Contraction& form) {
  const Dim rows = product(only(stages[0]->type.shape, form.rows));
  if (!form.windowed && has_columns_in_memory(k, stages, form, 256))
    return when_at_most(k, rows, 1);
  const auto is_unpacked = [&](const Stage* stage) {
    const gemm::Product product(k, stage, form);
    return !product.is_constant && !product.narrow;
  };
  return rows == 1 && !form.windowed && has_total_for_each_column(k) &&
         std::ranges::all_of(stages, is_unpacked);
}

/// A shallow convolution into planes would spend its time on scattering the filters of each pixel.
/// So its filters become the rows, and the pixels of a line the columns, as with im2col.
std::optional<Contraction> as_im2col(const Stage& sums, const Contraction& form) {
  constexpr int max_depth = 128;
  constexpr int least_pixels = 32;
  const int x = sums.type.rank() - 1;
  if (!form.windowed || form.column == x || typical_value(sums.type.shape[x]) < least_pixels ||
      !(max_depth - product(sums.reduction.value().extents())).is_nonnegative()) {
    return std::nullopt;
  }
  return Contraction{.column = x,
                     .batch = without(axis_range(0, x), {form.column}),
                     .rows = {form.column},
                     .lhs_first = !form.lhs_first};
}

}  // namespace

Tensor rhs_of(const Stage& stage, const Contraction& form) {
  const Shape& shape = stage.type.shape;
  const Shape depth = stage.reduction.value().extents();
  const Contraction own = gemm::own_form(stage, form);
  return compute(
      "rhs", joined(joined(Shape{product(only(shape, form.batch))}, depth), {shape[form.column]}),
      [&](const Index& i) {
        const Index at = form.element(shape, i[0], 0, i.back());
        return own.factors(stage, at, {i.begin() + 1, i.end() - 1}).second;
      });
}

void schedule_products(Kernel& k, const std::vector<const Stage*>& stages,
                       const Contraction& form) {
  if (try_narrow_contraction(k, stages, form)) return;
  if (has_one_column(k, stages, form)) return schedule_reductions(k);
  if (stages.size() == 1) {
    if (const std::optional<Contraction> im2col = as_im2col(*stages[0], form))
      return gemm::schedule(k, {stages, *im2col});
    if (try_streamed_contraction(k, *stages[0], form)) return;
  }
  if (is_gemv(k, stages, form)) return schedule_reductions(k);
  if (has_columns_in_memory(k, stages, form, 32) && try_dot_products(k, stages, form)) return;
  gemm::schedule(k, {stages, form});
}

void schedule_convolution(Kernel& k, const Stage& sums, int64_t groups) {
  const int last = sums.type.rank() - 1;
  const Contraction form{.column = last, .rows = axis_range(0, last), .windowed = true};
  const Stage* image = find_windowed(sums);
  if (image != nullptr && reductions_in(k).size() == 1 &&
      suits_lines(k, sums, *image, form, groups)) {
    gemm::schedule(k, {.stages = {&sums}, .form = form, .groups = groups, .image = image});
  } else if (groups > 1) {
    if (image != nullptr) stage_operand(k, *image);
    gemm::schedule(k, {.stages = {&sums}, .form = form, .groups = groups});
  } else {
    schedule_family(k, Family::contraction);
  }
}

void schedule_contraction(Kernel& k, const Stage& stage, const std::optional<RowBlocks>& rows) {
  const std::optional<Contraction> form = as_contraction(stage);
  if (!form) fail("stage {:?} is no matrix product", stage.name);
  if (try_streamed_contraction(k, stage, *form, rows)) return;
  gemm::schedule(k, {{&stage}, *form, rows});
}

}  // namespace fusewright
