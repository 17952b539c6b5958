#include <fusewright/schedules/gpu/templates/operand.h>

#include <algorithm>
#include <array>

#include <fusewright/dsl/math.h>
#include <fusewright/schedules/packed_operand.h>

namespace fusewright::gpu {
namespace {

constexpr std::array element_names{"f16", "bf16", "tf32", "f32", "i8"};
constexpr std::array copy_names{"fw_registers", "fw_async", "fw_tma"};

const char* name_of(Element element) { return element_names.at(static_cast<size_t>(element)); }

Expr as_stored(const Expr& value, Element element) {
  const DType dtype = stored_type(element);
  return ir::as_conversion(value, dtype).value_or(cast(dtype, value));
}

}  // namespace

Element element_for(const Kernel& k, const std::vector<Expr>& values, Precision precision) {
  for (const Element narrow : {Element::f16, Element::bf16}) {
    const auto is_widened = [&](const Expr& value) {
      return ir::as_conversion(value, stored_type(narrow)).has_value();
    };
    if (std::ranges::all_of(values, is_widened)) return narrow;
  }
  const bool has_tf32 = k.processor().gpu.value().mma() == Gpu::Mma::mma_sync;
  if (precision == Precision::bf16) return Element::bf16;
  return precision == Precision::tf32 && has_tf32 ? Element::tf32 : Element::f32;
}

DType stored_type(Element element) {
  constexpr std::array types{DType::f16, DType::bf16, DType::f32, DType::f32, DType::i8};
  return types.at(static_cast<size_t>(element));
}

std::string matrix_instruction(const Gpu& gpu, Element element, bool wgmma) {
  const Features features = wgmma ? gpu.features() : gpu.features() - Features{Feature::wgmma};
  const Instruction* found = find_instruction(features, stored_type(element), stored_type(element));
  return found == nullptr ? "" : found->name;
}

void declare_element(Problem& problem, Element element) {
  problem.constant("element_type", fmt::format("fw_{}", name_of(element)));
}

bool uses_tensor_cores(Kernel& k, Element element) {
  return !matrix_instruction(k.processor().gpu.value(), element, false).empty() &&
         k.knob("tensor_cores", {1, 0}) == 1;
}

void declare_warpgroups(Problem& problem, int consumers, int producer_registers) {
  // A block is launched with the same multiple of 8 for every thread, out of 65,536.
  const int all = 512 / (consumers + 1) / 8 * 8 * (consumers + 1);
  problem.constant("consumers", consumers);
  problem.constant("producer_registers", producer_registers);
  problem.constant("consumer_registers", (all - producer_registers) / consumers / 8 * 8);
}

Operand::Operand(Kernel& k, Setup setup, Element element)
    : setup_(std::move(setup)), element_(element) {
  if (setup_.may_pack && !setup_.row && is_constant(Shape{setup_.mn, setup_.k})) pack(k);
}

bool Operand::keep_narrow(Kernel& k, const Dim& batches) {
  const Tensor operand = compute("operand", {batches, setup_.k, setup_.mn},
                                 [&](const Index& i) { return setup_.value(i[0], i[2], i[1]); });
  const std::optional<PackedOperand> packed = PackedOperand::of(k, operand, Precision::f32);
  if (!packed || packed->bits() >= 8 * size_of(stored_type(element_))) return false;
  // A matrix of 16-bit floats is as good where it lies.
  if (!packed->has_levels() && setup_.extents.size() == 1) return true;
  setup_.value = [=](const Expr& batch, const Expr& mn, const Expr& position) {
    return ir::expand(packed->at(batches == 1 ? 0 : batch, position, mn));
  };
  setup_.along_mn = false;
  return true;
}

void Operand::pack(Kernel& k) {
  const Expr sample = setup_.value(axis_var(0), axis_var(1), axis_var(2));
  const bool is_batched = ir::variables_in(sample).contains(axis_var(0).name());
  const Dim depth = setup_.k;
  const Shape shape{is_batched ? setup_.batches : 1, setup_.mn, ceil_div(depth, lanes()) * lanes()};
  if (product(shape) == 0 || keep_narrow(k, shape[0])) return;
  const Tensor packed = compute("packed", shape, [&](const Index& i) {
    const Expr value = as_stored(setup_.value(i[0], i[1], Halide::min(i[2], depth - 1)), element_);
    return shape[2] == depth ? value : Halide::select(i[2] < depth, value, number(value, 0));
  });
  Divisibility divisibility;
  Problem trial(k, divisibility);
  if (!k.is_constant(packed) || direct_copy(trial, true)) return;

  const Tensor weights = k.precompute(packed);
  setup_.value = [=](const Expr& batch, const Expr& mn, const Expr& position) {
    return Halide::cast(sample.type(), ir::expand(weights({is_batched ? batch : 0, mn, position})));
  };
  setup_.k = shape[2];
  setup_.along_mn = false;
}

Expr Operand::access(FunctorLowering& lowering, bool k_major, bool clamps_mn, bool clamps_k) const {
  const Expr batch = lowering.coordinate("batch", 0, false);
  const Expr mn = lowering.coordinate("mn", setup_.mn, clamps_mn && !setup_.row, !k_major);
  const Expr k = lowering.coordinate("k", setup_.k, clamps_k, k_major);
  if (!setup_.row) return as_stored(setup_.value(batch, mn, k), element_);
  const Expr value =
      as_stored(setup_.value(batch, lowering.coordinate(setup_.row(mn)), k), element_);
  return Halide::select(setup_.exists(mn), value, number(value, 0));
}

std::optional<Copy> Operand::direct_copy(Problem& problem, bool k_major) const {
  if (setup_.row && !k_major) return std::nullopt;
  // The buffers that an analysis touches are no arguments of the problem.
  const auto buffers = problem.instance().buffers;
  FunctorLowering lowering = problem.lowering(lanes(), setup_.extents);
  auto source = lowering.source_of(access(lowering, k_major, false, false));
  problem.instance().buffers = buffers;
  if (!source) return std::nullopt;

  const std::optional<Dim> stride =
      lowering.row_stride(*source, k_major ? "k" : "mn", k_major ? "mn" : "k");
  return stride ? Copy::tma : Copy::async;
}

void Operand::analyze(Problem& problem) {
  k_major_ = setup_.row || !setup_.along_mn;
  copy_ = Copy::registers;
  for (const bool k_major : {k_major_, !k_major_}) {
    if (const std::optional<Copy> copy = direct_copy(problem, k_major)) {
      copy_ = *copy;
      k_major_ = k_major;
      return;
    }
  }
}

Copy Operand::copy(const Tiling& tiling) const {
  const bool changes = tiling.split || (tiling.k_major_only && !k_major_);
  return changes ? Copy::registers : std::min(copy_, tiling.best);
}

std::string Operand::define(Problem& problem, int index, const Tiling& tiling) const {
  const bool k_major = k_major_ || tiling.k_major_only;
  copy(tiling) == Copy::tma ? define_tma(problem, index, tiling)
                            : define_chunks(problem, index, tiling, k_major);
  if (element_ == Element::f32) {
    FunctorLowering lowering = problem.lowering(1, setup_.extents);
    const Expr value = lowering.lower(access(lowering, true, false, false))[0];
    problem.add({"element", {{"batch"}, {"mn"}, {"k"}}, Functor::scalar, {value}, {}, index});
  }
  return fmt::format("FwOperand<{}, {}, FwTile<FwStored<element_type>, {}, {}, {}>, {}, {}>", index,
                     copy_names.at(static_cast<size_t>(copy(tiling))), tiling.mn, tiling.k, k_major,
                     k_major != k_major_, tiling.split);
}

void Operand::define_tma(Problem& problem, int index, const Tiling& tiling) const {
  FunctorLowering lowering = problem.lowering(lanes(), setup_.extents);
  FunctorLowering::Source source =
      lowering.source_of(access(lowering, k_major_, false, false)).value();
  const Dim stride =
      lowering.row_stride(source, k_major_ ? "k" : "mn", k_major_ ? "mn" : "k").value();
  const int bytes = size_of(stored_type(element_));
  problem.add({"origin",
               {{"batch"}},
               Functor::scalar,
               {lowering.expression(source.offset * bytes)},
               {},
               index});
  problem.add({"prepare", {{"batch"}, {"mn"}}, Functor::record, {}, {}, index});

  // A box is one panel of `FwTile`.
  const int width = (k_major_ ? tiling.k : tiling.mn) * bytes;
  const int panel_width = width % 128 == 0 ? 128 : width % 64 == 0 ? 64 : 32;
  problem.instance().tensor_maps.push_back(
      {index, source.buffer, element_ == Element::tf32, k_major_ ? setup_.k : setup_.mn,
       k_major_ ? setup_.mn : setup_.k, dim_as(DType::i64, stride * bytes), panel_width / bytes,
       k_major_ ? tiling.mn : tiling.k});
}

void Operand::define_chunks(Problem& problem, int index, const Tiling& tiling, bool k_major) const {
  const bool ragged_mn = !setup_.row && setup_.mn % tiling.mn != 0;
  const bool ragged_k = setup_.k % tiling.k != 0;
  const std::vector<Functor::Parameter> place{{"batch"}, {"mn"}, {"k"}, held_parameter()};
  FunctorLowering lowering = problem.lowering(lanes(), setup_.extents, "k");
  std::vector<Functor> functors;

  if (copy(tiling) == Copy::async) {
    // An address out of bounds is harmless, because it is not valid, unless it takes a lookup.
    const Expr sample = setup_.value(axis_var(0), axis_var(1), axis_var(2));
    const bool looks_up = ir::reads_in(sample).size() > 1;
    const auto source =
        lowering.source_of(access(lowering, k_major, ragged_mn && looks_up, ragged_k && looks_up))
            .value();
    Expr valid = source.valid;
    if (ragged_mn) valid = valid && parameter("mn") < setup_.mn;
    if (ragged_k) valid = valid && parameter("k") < setup_.k;
    problem.add({"base", {}, Functor::scalar, {pointer_to(source.buffer)}, {}, index});
    functors = {{"offset", place, Functor::scalar, {lowering.expression(source.offset)}, {}, index},
                {"valid", place, Functor::scalar, {valid}, {}, index}};
  } else {
    Expr value = access(lowering, k_major, ragged_mn, ragged_k);
    if (ragged_k) {
      const bool by_lane = k_major && !problem.is_multiple(setup_.k, lanes());
      const Expr k = parameter("k") + (by_lane ? IndexAlgebra::lane() : 0);
      value = Halide::select(k < setup_.k, value, number(value, 0));
    }
    functors = {{"load", place, Functor::lanes, lowering.lower(value), {}, index}};
  }

  std::vector<Functor*> users;
  users.reserve(functors.size());
  for (Functor& functor : functors) users.push_back(&functor);
  problem.add(
      {"prepare", {{"batch"}, {"mn"}}, Functor::record, hoist_loads(users, "k"), {}, index});
  for (Functor& functor : functors) problem.add(std::move(functor));
}

}  // namespace fusewright::gpu
