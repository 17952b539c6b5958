// Contractions in 8 and 16 bits: out[m, n] = epilogue(sum over k of lhs[m, k] * rhs[k, n]), where a
// microkernel does the sum and all else is generated.
//
//   task (parallel): one matrix of the batch, one group of column tiles, one chunk of row blocks
//     pack the group's columns into panels of words, unless that was done at compile time
//     row block
//       stage its rows, with any prologue and any window (im2col), and quantize them if need be
//       column tile: call the microkernel, then run the epilogue and store
//
// Row blocks depend on the sizes alone, so no result depends on the number of threads.
#include <fusewright/schedules/cpu/narrow_contraction.h>

#include <fusewright/schedules/cpu/loop_nest.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/loops.h>
#include <fusewright/schedules/packed_operand.h>

namespace fusewright {
namespace {

using Halide::TailStrategy;
using microkernels::block_size;
using microkernels::panel_columns;
using microkernels::tile_columns;
using microkernels::tile_panels;

constexpr int block_rows = 64;
constexpr int64_t multiply_adds_per_task = 1 << 17;
constexpr int64_t group_bytes = 1 << 19;  // of panels, which should stay in the L2 cache

enum Loop : uint8_t {
  item,  ///< A matrix, a group and a chunk. Halide loses the bounds of loops that it fuses itself.
  block_in_chunk,
  tile_in_group,
  vector,
  row,
  lane,
  loop_count
};

struct Microkernel {
  const char* function;
  DType lhs, rhs;  ///< As the table of instructions has them.
  DType staged;    ///< The type in which the lhs is staged.

  bool operator==(const Microkernel& other) const { return lhs == other.lhs; }
};

constexpr Microkernel integers{"fusewright_gemm_u8s8", DType::u8, DType::i8, DType::u8};
constexpr Microkernel bf16_pairs{"fusewright_gemm_bf16", DType::bf16, DType::bf16, DType::bf16};
constexpr Microkernel block_scaled{"fusewright_gemm_block_scaled", DType::i8, DType::u8,
                                   DType::f32};

struct Product {
  Product(Kernel& k, const Stage& stage, const Contraction& common)
      : stage(&stage),
        form(as_contraction(stage).value()),
        extents(stage.reduction.value().extents()),
        depth(product(extents)),
        rhs(rhs_of(stage, common)),
        packed(PackedOperand::of(k, rhs, k.precision_of(stage))),
        microkernel(choose(k)) {}

  /// Whether its panels are in the weights as the microkernel takes them.
  [[nodiscard]] bool is_stored() const {
    return packed && (microkernel == block_scaled || packed->is_bf16_words());
  }
  [[nodiscard]] int rhs_bits() const {
    return microkernel == block_scaled
               ? packed->decoding().parts()[packed->affine().value().level].bits
               : 8 * size_of(microkernel.value().rhs);
  }
  /// The depth, with the zeros that fill its last word or block.
  [[nodiscard]] Dim padded_depth() const {
    const int multiple = microkernel == block_scaled ? block_size : 32 / rhs_bits();
    return max(ceil_div(depth, multiple), 1) * multiple;
  }
  [[nodiscard]] Dim words() const { return padded_depth() / (32 / rhs_bits()); }

  const Stage* stage;
  Contraction form;
  Shape extents;
  Dim depth;
  Tensor rhs;
  std::optional<PackedOperand> packed;
  std::optional<Microkernel> microkernel;

 private:
  [[nodiscard]] std::optional<Microkernel> choose(const Kernel& k) const {
    if (stage->type.dtype == DType::i32) {
      const auto [a, b] =
          form.factors(*stage, axis_vars(stage->type.rank()), stage->reduction.value().variables());
      const bool fits = range_of(a).value().fits(DType::u8) && range_of(b).value().fits(DType::i8);
      return fits ? std::optional(integers) : std::nullopt;
    }
    if (stage->type.dtype != DType::f32) return std::nullopt;
    if (packed && packed->affine()) return block_scaled;
    // Weights that are narrow in another way would have to be decoded and packed again.
    const bool rounds = k.precision_of(*stage) == Precision::bf16;
    return rounds && (!packed || packed->is_bf16_words()) ? std::optional(bf16_pairs)
                                                          : std::nullopt;
  }
};

class NarrowProducts {
 public:
  NarrowProducts(Kernel& k, std::vector<Product> products, Contraction form)
      : k_(k),
        products_(std::move(products)),
        microkernel_(products_[0].microkernel.value()),
        type_(products_[0].stage->type),
        form_(std::move(form)),
        rows_(product(only(type_.shape, form_.rows))),
        columns_(type_.shape[form_.column]),
        panel_count_(ceil_div(columns_, panel_columns)),
        block_size_(parts_of(rows_, 2 * ceil_div(rows_, block_rows)) * 2) {}

  void schedule() {
    k_.set_instruction(find_instruction(host_features(), microkernel_.lhs, microkernel_.rhs)->name);
    // AMX leaves a block of very few rows to vector instructions, which round otherwise.
    if (microkernel_ == bf16_pairs) k_.forgo_batch_invariance();
    choose_loops();
    store();
  }

 private:
  /// Several vectors at a time share the instructions that pack narrow results.
  [[nodiscard]] int epilogue_width() {
    const bool stores_bytes = size_of(k_.results()[0].dtype()) == 1;
    const Expr epilogue = ir::expand(k_.results()[0](axis_vars(k_.rank())));
    const bool is_long = ir::count_operations(epilogue) > 200;
    const std::vector<int> counts = is_long        ? std::vector{1, 2, 4}
                                    : stores_bytes ? std::vector{4, 2, 1}
                                                   : std::vector{2, 4, 1};
    for (int width = k_.lanes() * k_.knob("vectors", counts); width >= 8; width /= 2) {
      if (columns_ % width == 0) return width;
    }
    return k_.lanes();
  }

  void choose_loops() {
    matrices_ = product(only(type_.shape, form_.batch));
    const Dim tiles = ceil_div(columns_, tile_columns);
    const Dim blocks = ceil_div(rows_, block_rows);
    const bool prepacked =
        std::ranges::all_of(products_, [&](const Product& each) { return is_prepacked(each); });
    // Each group stages its rows again, and each chunk packs its columns, so both are split only as
    // far as the threads and the cache need. With one block, no panel is read twice.
    const Dim tasks = parts_of(wanted_tasks(k_), matrices_);
    const Dim cached = max(group_bytes / (products_[0].words() * tile_columns * 4), 4);
    const Dim limit = prepacked ? max(cached, (2 - min(blocks, 2)) * tiles) : cached;
    const Dim groups = max(parts_of(tasks, blocks), parts_of(tiles, limit));
    const Dim group_tiles = max(parts_of(tiles, groups), 1);
    const Dim chunk_blocks = prepacked ? Dim(1) : parts_of(blocks, parts_of(tasks, groups));
    const int width = epilogue_width();
    groups_ = parts_of(tiles, group_tiles);
    chunks_ = parts_of(blocks, chunk_blocks);
    loops_ = {matrices_ * groups_ * chunks_,
              chunk_blocks,
              group_tiles,
              at_most(tile_columns / width, ceil_div(columns_, width)),
              block_size_,
              width};
  }

  [[nodiscard]] Shape items() const { return {matrices_, groups_, chunks_}; }

  // Where an index over the loops points.
  [[nodiscard]] Expr matrix_at(const Index& i) const { return unravel(i[item], items())[0]; }
  [[nodiscard]] Expr group_at(const Index& i) const { return unravel(i[item], items())[1]; }
  [[nodiscard]] Expr chunk_at(const Index& i) const { return unravel(i[item], items())[2]; }
  [[nodiscard]] Expr first_row_at(const Index& i) const {
    return (chunk_at(i) * loops_[block_in_chunk] + i[block_in_chunk]) * block_size_;
  }
  [[nodiscard]] Expr rows_at(const Index& i) const {
    return Halide::clamp(Expr(rows_) - first_row_at(i), 0, block_size_);
  }
  [[nodiscard]] Expr first_panel_at(const Index& i) const {
    return (group_at(i) * loops_[tile_in_group] + i[tile_in_group]) * tile_panels;
  }

  /// A stage over the first `outer` loops and then `inner`, which its updates or a call will write.
  [[nodiscard]] Tensor scratch(const std::string& name, DType dtype, int outer, const Shape& inner,
                               const Halide::LoopLevel& level) const {
    Tensor tensor(stage(name), {dtype, joined(only(loops_, axis_range(0, outer)), inner)});
    Halide::Func func = tensor.func();
    func(halide_order(axis_vars(tensor.rank()))) = Halide::undef(halide_type(dtype));
    for (int axis = outer; axis < tensor.rank(); ++axis)
      func.bound(axis_var(axis), 0, tensor.extent(axis));
    func.compute_at(level);
    return tensor;
  }

  /// The bytes between the rows that a microkernel reads.
  [[nodiscard]] Dim lhs_stride(const Product& product) const {
    const Dim bytes =
        microkernel_ == block_scaled
            ? product.padded_depth() / block_size * sizeof(microkernels::QuantizedBlock) + 1
            : product.words() * 4;
    return odd(ceil_div(bytes, line_bytes)) * line_bytes;
  }

  /// A few channels make short vectors, so they are copied together with the axis before them.
  [[nodiscard]] static Shape copied_extents(Shape extents) {
    while (extents.size() > 1 && is_constant(extents) &&
           (extents.back().value() < 16 || extents[extents.size() - 2] == 1)) {
      const Dim last = extents.back();
      const bool merges_window = extents[extents.size() - 2] != 1;
      extents.pop_back();
      extents.back() = extents.back() * last;
      if (merges_window) break;
    }
    return extents;
  }

  /// Writes `rows` rows of the lhs to `staged`, whose last axis is k. With one row, it is the axis
  /// before that; with more, the updates loop over them.
  void copy_rows(const Product& product, const Tensor& staged, bool is_one_row) const {
    const Index i = axis_vars(staged.rank());
    const int row_axis = staged.rank() - 2;
    const Shape extents = copied_extents(product.extents);
    const int last = static_cast<int>(extents.size()) - 1;
    Halide::Func func = staged.func();

    const auto add_update = [&](const Shape& counts, int width, const auto& place,
                                const auto& value) {
      LoopNest nest(joined(Shape{is_one_row ? Dim(1) : block_size_}, counts),
                    axis_range(0, static_cast<int>(counts.size()) + 1));
      const Expr in_block = is_one_row ? i[row_axis] : nest.index[0];
      if (!is_one_row) nest.loops.where(is_below(in_block, rows_at(i)));
      const Index at = without(nest.index, {0});
      func(halide_order(with(with(i, row_axis, in_block), row_axis + 1, place(at)))) =
          value(first_row_at(i) + in_block, at);
      const Halide::RVar innermost = nest[static_cast<int>(counts.size())];
      const Halide::RVar in_vector("in_vector");
      last_update(func)
          .allow_race_conditions()
          .split(innermost, innermost, in_vector, width, TailStrategy::GuardWithIf)
          .vectorize(in_vector);
    };
    const auto copy = [&](const Dim& first, const Dim& count, int width) {
      if (count == 0) return;
      const auto position = [&](const Index& at) {
        Expr flat = 0;
        for (int axis = 0; axis <= last; ++axis) flat = flat * extents[axis] + at[axis];
        return flat + first;
      };
      add_update(with(extents, last, count), width, position, [&](const Expr& m, const Index& at) {
        const Shape merged(product.extents.begin() + last, product.extents.end());
        const Index depth = joined(without(at, {last}), unravel(at[last] + first, merged));
        const auto lhs = [&](const Expr& which) {
          const Index element = form_.element(type_.shape, matrix_at(i), which, 0);
          return product.form.factors(*product.stage, element, depth).first;
        };
        Expr value = cast(staged.dtype(), lhs(m));
        // The rows of the next block arrive while this one is multiplied.
        if (const auto read = ir::as_read(ir::as_conversion(lhs(m), DType::u8).value_or(lhs(m)));
            read && may_be_large(k_, *read) && product.depth == product.extents.back()) {
          value = with_prefetch(k_, *read, block_size_ * product.depth, value);
        }
        return value;
      });
    };

    // AVX2 has no masked moves of bytes, so a fixed remainder is a vector of its own length.
    const int width = k_.lanes(staged.dtype());
    const Dim& length = extents.back();
    const int rest = length.is_constant() ? static_cast<int>(length.value() % width) : 0;
    copy(0, length - rest, width);
    copy(length - rest, rest, std::max(rest, 1));
    // The rhs has zeros past the depth, but a NaN times zero is none.
    const Dim padding = product.padded_depth() - product.depth;
    if (microkernel_ == integers || padding == 0) return;
    add_update(
        {padding}, 1, [&](const Index& at) { return at[0] + product.depth; },
        [&](const Expr&, const Index&) { return literal(staged.dtype(), 0); });
  }

  /// The rows of a block as the microkernel takes them.
  [[nodiscard]] Tensor stage_lhs(const Product& product) const {
    const bool quantizes = microkernel_ == block_scaled;
    const DType dtype = quantizes ? DType::u8 : microkernel_.staged;
    const Dim stride = lhs_stride(product) / size_of(dtype);
    Tensor lines = scratch("lines", dtype, tile_in_group, {padded_rows(), stride}, block_level_);
    if (!quantizes) {
      copy_rows(product, lines, false);
      return lines;
    }

    const Index i = axis_vars(tile_in_group);
    Halide::RDom rows = domain({block_size_});
    rows.where(is_below(rows.x, rows_at(i)));
    const Tensor values(
        stage("row"), {DType::f32, with(lines.shape(), lines.rank() - 1, product.padded_depth())});
    values.func()(halide_order(axis_vars(values.rank()))) = Halide::undef<float>();
    copy_rows(product, values, true);
    const Index start = joined(i, {rows.x, 0});
    lines.func()(halide_order(joined(i, {rows.x, stride - 1}))) =
        cast(dtype, ir::call_runtime("fusewright_quantize_blocks",
                                     {ir::address_of(lines(start)), ir::address_of(values(start)),
                                      product.padded_depth() / block_size, product.rhs_bits()}));
    values.func()
        .bound(axis_var(values.rank() - 1), 0, values.extent(-1))
        .compute_at(lines.func(), rows.x);
    return lines;
  }

  /// AMX reads and writes whole tiles of 16 rows.
  [[nodiscard]] Dim padded_rows() const {
    return block_size_.is_constant() ? ceil_div(block_size_, 16) * 16 : Dim(block_rows);
  }

  /// Four-bit integers stay so in the weights, and become bytes for one group at a time.
  [[nodiscard]] bool is_prepacked(const Product& product) const {
    if (product.is_stored()) return true;
    const auto is_narrower = [](const Decoding::Part& part) { return part.bits < 8; };
    return k_.is_constant(product.rhs) &&
           !(product.packed &&
             std::ranges::any_of(product.packed->decoding().parts(), is_narrower));
  }

  /// The address of the first panel of the tile at `i`.
  [[nodiscard]] Expr panels_at(const Product& product, const Index& i) {
    if (product.is_stored()) {
      const PackedOperand& packed = product.packed.value();
      const Tensor& stored = packed.stored(packed.affine() ? packed.affine()->level : 0);
      return ir::address_of(stored({matrix_at(i), first_panel_at(i), 0, 0}));
    }
    const bool prepacked = is_prepacked(product);
    const auto word = [&](const Expr& which, const Expr& panel, const Expr& position,
                          const Expr& in_panel) {
      const Expr last = Halide::min(panel, panel_count_ - 1);
      const Expr column = last * panel_columns + in_panel;
      return pack_word(product.rhs_bits(), position, product.depth, [&](const Expr& k) {
        const Expr own = columns_ % panel_columns == 0 ? column : Halide::min(column, columns_ - 1);
        const Expr value =
            !prepacked && product.packed
                ? product.packed->at(which, k, last, in_panel)
                : product.rhs(joined(joined(Index{which}, unravel(k, product.extents)), {own}));
        return Halide::reinterpret(Halide::UInt(product.rhs_bits()), cast(microkernel_.rhs, value));
      });
    };
    if (prepacked) {
      const Tensor panels =
          compute("panels", {matrices_, panel_count_, product.words(), panel_columns},
                  [&](const Index& at) { return word(at[0], at[1], at[2], at[3]); });
      return ir::address_of(k_.precompute(panels)({matrix_at(i), first_panel_at(i), 0, 0}));
    }
    const Dim count = loops_[tile_in_group] * tile_panels;
    const Tensor panels =
        compute("panels", {loops_[item], min(count, panel_count_), product.words(), panel_columns},
                [&](const Index& at) {
                  return word(matrix_at(at), group_at(at) * count + at[1], at[2], at[3]);
                });
    Halide::Func func = panels.func().compute_at(task_level_);
    for (const int axis : {1, 2, 3}) func.bound(axis_var(axis), 0, panels.extent(axis));
    func.reorder(axis_var(3), axis_var(1), axis_var(2)).vectorize(axis_var(3));
    return ir::address_of(panels({i[item], i[tile_in_group] * tile_panels, 0, 0}));
  }

  /// The address of a scale or an offset of the weights, decoded for each block of the tile at `i`.
  [[nodiscard]] Expr block_values_at(const Product& product, const Index& i,
                                     const Expr& formula) const {
    if (!formula.defined()) return literal(DType::u64, 0);
    const PackedOperand& packed = product.packed.value();
    const Shape shape = joined(only(loops_, axis_range(0, vector)),
                               {product.padded_depth() / block_size, tile_panels, panel_columns});
    const Tensor values = compute("block_values", shape, [&](const Index& at) {
      const Expr panel = Halide::min(first_panel_at(at) + at[vector + 1], panel_count_ - 1);
      Expr value = packed.at(matrix_at(at), at[vector] * block_size, panel, at.back(), formula);
      for (const ir::Read& read : ir::reads_in(ir::expand(value))) {
        if (!may_be_large(k_, read) || read.index.size() != 4) continue;
        const Tensor& stored = k_.trace().arguments.at(read.source);
        value = with_prefetch(k_, read, stored.extent(2) * tile_columns, value);
      }
      return value;
    });
    Halide::Func func = values.func().compute_at(tile_level_);
    for (int axis = vector; axis < values.rank(); ++axis)
      func.bound(axis_var(axis), 0, shape[axis]);
    func.vectorize(axis_var(vector + 2)).unroll(axis_var(vector + 1));
    return ir::address_of(values(joined(i, {0, 0, 0})));
  }

  /// The bits of the sums of one tile, as [loops…, row, column].
  [[nodiscard]] Tensor multiply(const Product& product, const Tensor& lines) {
    // The call must be the value of an element, so there is a spare row for it.
    Tensor tile =
        scratch("tile", DType::i32, vector, {padded_rows() + 1, tile_columns}, tile_level_);
    tile.func().store_in(Halide::MemoryType::Stack);
    const Index i = axis_vars(vector);
    Index arguments{ir::address_of(tile(joined(i, {0, 0}))),
                    ir::address_of(lines(joined(without(i, {tile_in_group}), {0, 0}))),
                    lhs_stride(product),
                    panels_at(product, i),
                    rows_at(i),
                    Halide::min(Expr(panel_count_) - first_panel_at(i), tile_panels),
                    product.words()};
    if (microkernel_ == block_scaled) {
      const Decoding::Affine& affine = product.packed.value().affine().value();
      arguments = joined(arguments, {product.rhs_bits(), block_values_at(product, i, affine.scale),
                                     block_values_at(product, i, affine.offset)});
    }
    tile.func()(halide_order(joined(i, {padded_rows(), 0}))) =
        ir::call_runtime(microkernel_.function, arguments);
    tile.func().update().unscheduled();
    return tile;
  }

  [[nodiscard]] bool have_one_lhs(const Product& a, const Product& b) const {
    if (a.extents != b.extents || a.rhs_bits() != b.rhs_bits()) return false;
    const Index depth = a.stage->reduction.value().variables();
    const auto lhs = [&](const Product& product) {
      return product.form.factors(*product.stage, axis_vars(type_.rank()), depth).first;
    };
    return ir::same_index({lhs(a)}, {lhs(b)});
  }

  void store() {
    LoopNest nest(loops_, axis_range(0, loop_count));
    const Index& i = nest.index;
    const Expr in_tile = i[vector] * loops_[lane] + i[lane];
    const Expr first_column = first_panel_at(i) * panel_columns;
    nest.loops.where(is_below(first_row_at(i), rows_));
    nest.loops.where(is_below(first_panel_at(i), panel_count_));
    if (columns_ % loops_[lane] != 0) {
      nest.loops.where(is_below(first_column + in_tile, columns_));
    } else if (columns_ % tile_columns != 0) {
      nest.loops.where(is_below(first_column + i[vector] * loops_[lane], columns_));
    }
    nest.loops.where(is_below(i[row], rows_at(i)));

    const auto element = [&](const Expr& in_block, const Expr& lanes) {
      const Expr column = first_column + i[vector] * loops_[lane] + lanes;
      return form_.element(type_.shape, matrix_at(i), first_row_at(i) + in_block, column);
    };
    const Tensor shared = stage_lhs(products_[0]);
    std::map<const Stage*, Expr> values;
    for (const Product& each : products_) {
      const Tensor tile =
          multiply(each, have_one_lhs(products_[0], each) ? shared : stage_lhs(each));
      Expr bits = tile(joined(only(i, axis_range(0, vector)), {i[row], in_tile}));
      const int line = line_bytes / size_of(k_.results()[0].dtype());
      const bool has_next = values.empty() && !(block_rows - rows_).is_nonnegative();
      for (int lanes = 0; has_next && lanes < loops_[lane].value(); lanes += line)
        bits = prefetch_epilogue(k_, element(i[row] + block_size_, lanes), bits);
      values[each.stage] = Halide::reinterpret(halide_type(type_.dtype), bits);
    }
    Halide::Stage update = k_.write(element(i[row], i[lane]), values);
    update.vectorize(nest[lane]).never_partition_all();
    const Shape work{products_[0].depth + block_size, loops_[block_in_chunk], block_size_,
                     loops_[tile_in_group], tile_columns};
    const Halide::VarOrRVar task = parallelize(update, {nest[item]}, work, multiply_adds_per_task);
    task_level_.set({k_.output(), task});
    block_level_.set({k_.output(), nest[block_in_chunk]});
    tile_level_.set({k_.output(), nest[tile_in_group]});
  }

  Kernel& k_;
  std::vector<Product> products_;
  Microkernel microkernel_;
  TensorType type_;
  Contraction form_;
  Dim rows_, columns_, panel_count_;
  Dim matrices_, groups_, chunks_;
  Dim block_size_;  // Blocks are about equal, and no larger than `block_rows`.
  Shape loops_;     // their extents
  Halide::LoopLevel task_level_, block_level_, tile_level_;
};

}  // namespace

bool try_narrow_contraction(Kernel& k, const std::vector<const Stage*>& stages,
                            const Contraction& form) {
  std::vector<Product> products;
  for (const Stage* stage : stages) {
    if (stage->type.dtype != DType::i32 && k.precision_of(*stage) < Precision::bf16) return false;
    const Product& added = products.emplace_back(k, *stage, form);
    if (!added.microkernel || added.microkernel != products[0].microkernel || added.depth == 0)
      return false;
  }
  NarrowProducts(k, std::move(products), form).schedule();
  return true;
}

}  // namespace fusewright
