#include <fusewright/schedules/packed_operand.h>

#include <algorithm>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>

namespace fusewright {
namespace {

using microkernels::block_size;
using microkernels::panel_columns;

/// Where in its word the element `j` of it lies.
Expr shift_of(int bits, const Expr& j) {
  return cast(DType::u32, bits == 4 ? j % 4 * 8 + j / 4 * 4 : j * bits);
}

}  // namespace

Expr pack_word(int bits, const Expr& word, const Dim& depth,
               const std::function<Expr(const Expr& k)>& value) {
  const int count = 32 / bits;
  Expr all = literal(DType::u32, 0);
  for (int j = 0; j < count; ++j) {
    const Expr k = word * count + j;
    const Expr own = cast(DType::u32, value(Halide::clamp(k, 0, max(depth - 1, 0))));
    all = all | ir::branch(k < depth, own << shift_of(bits, j), literal(DType::u32, 0));
  }
  return all;
}

std::optional<PackedOperand> PackedOperand::of(Kernel& k, const Tensor& operand,
                                               Precision precision) {
  if (!k.is_constant(operand) || size_of(operand.dtype()) != 4) return std::nullopt;
  Decoding decoding(ir::expand(operand(axis_vars(operand.rank()))), operand.shape());
  if (!decoding.is_narrow()) return std::nullopt;
  return PackedOperand(k, std::move(decoding), operand.shape(), precision);
}

PackedOperand::PackedOperand(Kernel& k, Decoding decoding, const Shape& shape, Precision precision)
    : k_(&k),
      decoding_(std::move(decoding)),
      matrices_(shape[0]),
      depth_(product({shape.begin() + 1, shape.end() - 1})),
      columns_(shape.back()),
      stored_(decoding_.parts().size()) {
  if (precision == Precision::int8) affine_ = decoding_.as_affine(block_size);
  if (precision == Precision::bf16 && !k.processor().gpu && stored_.size() == 1) {
    Expr placeholder = ir::placeholder(DType::bf16, "stored");
    is_bf16_words_ =
        decoding_.parts()[0].value.type() == placeholder.type() && decoding_.parts()[0].run == 1 &&
        ir::same_index({ir::expand(decoding_.decode(0, 0, 0, [&](int) { return placeholder; }))},
                       {widen(placeholder)});
  }
}

int PackedOperand::k_pack(int part) const {
  const Decoding::Part& own = decoding_.parts()[part];
  const bool is_for_microkernel = is_bf16_words_ || (affine_ && !k_->processor().gpu);
  return own.run == 1 && (own.bits == 4 || (is_for_microkernel && own.bits < 32)) ? 32 / own.bits
                                                                                  : 1;
}

int PackedOperand::largest_part() const {
  const std::vector<Decoding::Part>& parts = decoding_.parts();
  const auto size = [](const Decoding::Part& part) { return (part.bits << 16) / part.run.value(); };
  return static_cast<int>(std::ranges::max_element(parts, {}, size) - parts.begin());
}

const Tensor& PackedOperand::stored(int part) const {
  std::optional<Tensor>& stored = stored_[part];
  if (stored) return *stored;
  const Decoding::Part& own = decoding_.parts()[part];
  const int pack = k_pack(part);
  const bool on_gpu = k_->processor().gpu.has_value();
  // The microkernel takes whole blocks, and a GPU whole vectors.
  const int multiple = own.run != 1 ? 1 : affine_ ? block_size : on_gpu ? 16 : pack;
  const Dim count = ceil_div(ceil_div(depth_, own.run), multiple) * multiple / pack;

  const auto element = [&](const Expr& matrix, const Expr& position, const Expr& column) {
    const auto value = [&](const Expr& k) { return decoding_.encode(part, matrix, k, column); };
    if (pack > 1) {
      return pack_word(own.bits, position, depth_, [&](const Expr& k) {
        return own.low ? value(k) : Halide::reinterpret<uint16_t>(value(k));
      });
    }
    Expr plain = value(Halide::min(position * own.run, depth_ - 1));
    if (!own.low) return plain;
    // A signed byte keeps its sign, so that one instruction loads and extends it.
    return own.low == INT8_MIN ? cast(DType::i8, cast(DType::i32, plain) + INT8_MIN)
                               : cast(DType::u8, plain);
  };
  const Tensor packed =
      on_gpu
          ? compute("packed", {matrices_, columns_, count},
                    [&](const Index& i) { return element(i[0], i[2], i[1]); })
          : compute("packed", {matrices_, ceil_div(columns_, panel_columns), count, panel_columns},
                    [&](const Index& i) {
                      const Expr column = i[1] * panel_columns + i[3];
                      return element(i[0], i[2], Halide::min(column, columns_ - 1));
                    });
  return stored.emplace(k_->precompute(packed));
}

Expr PackedOperand::load(int part, const Expr& k,
                         const std::function<Index(const Expr& k)>& place) const {
  const Decoding::Part& own = decoding_.parts()[part];
  const int pack = k_pack(part);
  const Expr element = stored(part)(place(own.run == depth_ ? 0 : k / (own.run * pack)));
  if (pack == 1 && own.low == INT8_MIN) return cast(DType::i32, element) - INT8_MIN;
  if (pack == 1) return own.low ? cast(DType::u32, element) : element;
  const Expr bits = element >> shift_of(own.bits, k % pack) & ((1 << own.bits) - 1);
  return own.low ? bits : Halide::reinterpret(own.value.type(), cast(DType::u16, bits));
}

Expr PackedOperand::at(const Expr& matrix, const Expr& k, const Expr& panel, const Expr& lane,
                       const Expr& formula) const {
  const auto place = [&](const Expr& position) { return Index{matrix, panel, position, lane}; };
  return decoding_.decode(
      matrix, k, Halide::min(panel * panel_columns + lane, columns_ - 1),
      [&](int part) { return load(part, k, place); }, formula);
}

Expr PackedOperand::at(const Expr& matrix, const Expr& k, const Expr& column) const {
  if (!k_->processor().gpu) return at(matrix, k, column / panel_columns, column % panel_columns);
  const auto place = [&](const Expr& position) { return Index{matrix, column, position}; };
  return decoding_.decode(matrix, k, column, [&](int part) { return load(part, k, place); });
}

namespace {

/// Element [n, k] of a table, if its contraction does not read it where it lies.
std::optional<Body> packed_form(Kernel& k, const Stage& stage) {
  const Tensor table = stage.tensor();
  const Dim& columns = table.extent(0);
  const Tensor rhs = compute("rhs", {1, table.extent(1), columns},
                             [&](const Index& i) { return widen(table({i[2], i[1]})); });
  if (const std::optional packed = PackedOperand::of(k, rhs, k.precision_of(stage))) {
    if (k.processor().gpu && !packed->has_levels()) return std::nullopt;
    return [packed](const Index& i) { return packed->at(0, i[1], i[0]); };
  }
  if (k.processor().gpu || !k.is_constant(rhs)) return std::nullopt;
  const Tensor panels = k.precompute(compute(
      "panels", {1, 1, ceil_div(columns, panel_columns), table.extent(1), panel_columns},
      [&](const Index& i) {
        const Expr column = i[2] * panel_columns + i[4];
        // The table itself is about to be redefined.
        return ir::expand(rhs(
            {0, i[3], columns % panel_columns == 0 ? column : Halide::min(column, columns - 1)}));
      }));
  return [panels](const Index& i) {
    return panels({0, 0, i[0] / panel_columns, i[1], i[0] % panel_columns});
  };
}

}  // namespace

void read_tied_tables_packed(Kernel& k) {
  // Packing adds stages.
  std::vector<const Stage*> tables;
  for (Stage& stage : k.trace().stages) {
    if (std::exchange(stage.is_tied, false)) tables.push_back(&stage);
  }
  for (const Stage* table : tables) {
    if (const std::optional<Body> element = packed_form(k, *table)) {
      Expr value = cast(table->type.dtype, (*element)(axis_vars(2)));
      ir::edit_first_value(table->func, [&](const Expr&) { return value; });
    }
  }
}

}  // namespace fusewright
