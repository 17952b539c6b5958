// Instantiates generators/gpu/templates/gemm*.h. The group's prologues become the loads of A and B,
// and its epilogue the stores. A convolution is the same with a window in A: an implicit GEMM.
#include <algorithm>

#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/gpu/grid.h>
#include <fusewright/schedules/gpu/templates/gemm_config.h>
#include <fusewright/schedules/gpu/templates/templates.h>
#include <fusewright/schedules/packed_operand.h>
#include <fusewright/schedules/products.h>

namespace fusewright::gpu {
namespace {

constexpr size_t max_products = 4;

/// The chosen rows, counted so that each tile has those of one block. A block that holds more than
/// a tile's worth has further tiles. Those are usually empty, and come last.
class RowList {
 public:
  RowList(const GatheredRows& rows, const Dim& extent, int block_m)
      : chosen_(rows.blocks(block_m)), block_m_(block_m), blocks_(ceil_div(extent, chosen_.size)) {}

  [[nodiscard]] Dim extent() const { return blocks_ * ceil_div(chosen_.size, block_m_) * block_m_; }
  [[nodiscard]] int block_rows() const { return chosen_.size; }
  [[nodiscard]] Expr block(const Expr& m) const { return m / block_m_ % max(blocks_, 1); }
  [[nodiscard]] Expr position(const Expr& m) const {
    return m / block_m_ / max(blocks_, 1) * block_m_ + m % block_m_;
  }
  [[nodiscard]] Expr exists(const Expr& m) const { return position(m) < chosen_.count(block(m)); }
  /// Past the end of a block's list it is the last, which may be read but must not be written.
  [[nodiscard]] Expr row(const Expr& m) const {
    return chosen_.row(block(m), Halide::min(position(m), chosen_.count(block(m)) - 1));
  }

 private:
  RowBlocks chosen_;
  int block_m_;
  Dim blocks_;
};

class Gemm {
 public:
  Gemm(Kernel& k, const std::vector<const Stage*>& products, const MatrixView& view,
       const std::optional<GatheredRows>& rows, Element element)
      : k_(k),
        products_(products),
        view_(view),
        gathered_(rows),
        shape_{view.count(view.batch),
               view.count(view.rows),
               view.count(view.columns),
               depth_of(*products[0]),
               element,
               &operands_,
               !rows} {
    if (rows) list_.emplace(*rows, shape_.m, 64);
    add_operand(*products[0], true);
    for (const Stage* product : products) add_operand(*product, false);
  }

  void schedule() {
    Divisibility divisibility;
    Problem trial(k_, divisibility);
    for (Operand& operand : operands_) operand.analyze(trial);
    build(trial, {.block_m = 64, .block_n = 64, .block_k = 64});
    k_.trace().allow_predicates(1);
    divisibility.settle(k_.trace());

    Problem problem(k_, divisibility);
    for (Operand& operand : operands_) operand.analyze(problem);
    const GemmConfig config = choose_gemm_config(k_, shape_);
    build(problem, config);
    add_launches(problem, config);
    problem.finish();
  }

 private:
  void add_operand(const Stage& stage, bool is_a) {
    const bool lhs = is_a != view_.swapped;
    Operand::Setup setup{
        .value =
            [this, &stage, lhs, is_a](const Expr& batch, const Expr& mn, const Expr& k) {
              return operand_of(stage, lhs, view_.element(batch, is_a ? mn : 0, is_a ? 0 : mn), k);
            },
        .batches = shape_.batches,
        .mn = is_a ? shape_.m : shape_.n,
        .k = shape_.k,
        .extents = stage.reduction.value().extents(),
        .along_mn = lies_along(stage, lhs, is_a ? view_.rows : view_.columns),
        // Packing the windows of a constant image would store each element many times.
        .may_pack = !lhs || !as_contraction(stage).value().windowed};
    if (is_a && list_) {
      setup.exists = [this](const Expr& m) { return list_->exists(m); };
      setup.row = [this](const Expr& m) { return list_->row(m); };
    }
    operands_.emplace_back(k_, std::move(setup), shape_.element);
  }

  void build(Problem& problem, const GemmConfig& config) {
    if (gathered_) list_.emplace(*gathered_, shape_.m, config.block_m);
    declare_element(problem, shape_.element);
    for (const auto& [name, value] : {std::pair("block_m", config.block_m),
                                      {"block_n", config.block_n},
                                      {"block_k", config.block_k},
                                      {"stages", config.stages},
                                      {"threads", config.threads},
                                      {"shared_bytes", config.shared_bytes}}) {
      problem.constant(name, value);
    }
    config.wgmma ? declare_warpgroups(problem, config.block_m / 64, config.producer_registers)
                 : problem.constant("slices", config.slices);

    std::vector<std::string> types;
    types.reserve(operands_.size());
    for (int i = 0; i < std::ssize(operands_); ++i) {
      types.push_back(operands_[i].define(problem, i, config.tiling(i, shape_.element)));
    }
    problem.alias("A", std::exchange(types[0], "A"));
    problem.alias("Stage", fmt::format("FwStage<{}>", fmt::join(types, ", ")));

    problem.add("batches", shape_.batches);
    problem.add("m", rows());
    problem.add("n", shape_.n);
    problem.add("k", shape_.k);
    problem.add("splits", cast(DType::i32, dim_as(DType::i64, config.splits)));
    problem.constant("splits_k", config.splits != 1);

    Epilogue epilogue{products_,
                      std::bind_front(&MatrixView::element, &view_),
                      shape_.m,
                      shape_.n,
                      config.block_m,
                      config.block_n,
                      problem.lanes_for(shape_.n)};
    if (list_) {
      epilogue.exists = std::bind_front(&RowList::exists, *list_);
      epilogue.row = std::bind_front(&RowList::row, *list_);
      add_fill(problem, epilogue.lanes);
    }
    problem.add_epilogue(epilogue);
    problem.constant("fill_rows", list_ ? list_->block_rows() : 0);
    FunctorLowering lowering = problem.lowering();
    const Expr first = lowering.coordinate("m", 0, false);
    problem.add("skips",
                list_ ? !lowering.lower(list_->exists(first))[0] : literal(DType::boolean, 0),
                {"m"});
    add_discards(problem, config);
  }

  void add_discards(Problem& problem, const GemmConfig& config) const {
    FunctorLowering lowering = problem.lowering();
    const Index at = view_.element(lowering.coordinate("batch", 0, false), parameter("any_m"),
                                   parameter("any_n"));
    const Expr discards =
        ir::holds_throughout(list_ ? literal(DType::boolean, 0) : !when_needed(k_, products_, at),
                             {{"any_m", {parameter("m"), parameter("m") + config.block_m}},
                              {"any_n", {parameter("n"), parameter("n") + config.block_n}}});
    problem.add("discards", lowering.lower(discards)[0], {"batch", "m", "n"});
  }

  /// The first tile of each block of rows writes those that are not chosen.
  void add_fill(Problem& problem, int lanes) const {
    FunctorLowering lowering = problem.lowering(lanes);
    const Expr m = lowering.coordinate("m", 0, false);
    const Expr row = lowering.coordinate(list_->block(m) * list_->block_rows() +
                                         lowering.coordinate("i", 0, false));
    const Expr exists = list_->position(m) == 0 && row < shape_.m && parameter("n") < shape_.n;
    const Expr is_left_out =
        ir::branch(exists, !ir::expand(gathered_->is_chosen(row)), literal(DType::boolean, 0));
    const Expr batch = lowering.coordinate("batch", 0, false);
    const Index at = view_.element(batch, row, lowering.coordinate("n", shape_.n, false, true));
    problem.add({"fill",
                 {{"batch"}, {"m"}, {"i"}, {"n"}},
                 Functor::effect,
                 {lowering.lower(is_left_out)[0]},
                 problem.stores(lowering, at, {{products_[0], literal(DType::f32, 0)}})});
  }

  void add_launches(Problem& problem, const GemmConfig& config) const {
    Template& instance = problem.instance();
    const int products = static_cast<int>(products_.size());
    instance.instruction =
        matrix_instruction(k_.processor().gpu.value(), shape_.element, config.wgmma);
    instance.accumulator_bytes = products * config.block_m * config.block_n * config.slices * 4 /
                                 (config.wgmma ? config.block_m * 2 : config.threads);
    const Dim tiles =
        shape_.batches * ceil_div(rows(), config.block_m) * ceil_div(shape_.n, config.block_n);
    instance.launches.push_back({config.wgmma ? "fw_gemm_wgmma" : "fw_gemm_multistage",
                                 blocks_for(tiles * config.splits), config.threads,
                                 config.shared_bytes, config.blocks_per_sm, config.wgmma});
    if (config.splits == 1) return;

    // Both are empty at sizes where K is not split.
    constexpr int threads = 128;
    const Dim outputs = min(config.splits - 1, 1) * shape_.batches * shape_.m * shape_.n;
    problem.add_scratch("workspace",
                        {products_[0]->type.dtype, {config.splits * products * outputs}});
    instance.launches.push_back(
        {"fw_gemm_reduce", blocks_for(outputs, threads * problem.lanes_for(shape_.n)), threads});
  }

  [[nodiscard]] Dim rows() const { return list_ ? list_->extent() : shape_.m; }

  Kernel& k_;
  std::vector<const Stage*> products_;
  MatrixView view_;
  std::optional<GatheredRows> gathered_;
  std::optional<RowList> list_;
  std::vector<Operand> operands_;
  GemmShape shape_;
};

/// Where activations may be quantized to 8 bits, bf16 is more accurate and needs no block scales.
Precision precision_for(Kernel& k, const Stage& product) {
  const Precision allowed = k.precision_of(product);
  if (allowed != Precision::int8) return allowed;
  const auto packed =
      PackedOperand::of(k, rhs_of(product, as_contraction(product).value()), allowed);
  return packed && packed->affine() ? Precision::bf16 : k.precision();
}

}  // namespace

bool try_gemm(Kernel& k, const std::vector<const Stage*>& products, const MatrixView& view,
              const std::optional<GatheredRows>& rows) {
  if (products.size() > max_products || !has_plain_epilogue(k, products)) return false;
  const DType dtype = products[0]->type.dtype;
  const Index at = axis_vars(k.rank());
  const Expr position = axis_var(k.rank());
  std::vector<Expr> values{operand_of(*products[0], !view.swapped, at, position)};
  for (const Stage* product : products) {
    if (product->type.dtype != dtype || depth_of(*product) != depth_of(*products[0]) ||
        !ir::same_index({operand_of(*product, !view.swapped, at, position)}, {values[0]})) {
      return false;
    }
    values.push_back(operand_of(*product, view.swapped, at, position));
  }
  const auto is_plain = [&](const Expr& value) { return reads_only_arguments(k.trace(), value); };
  const auto is_byte = [](const Expr& value) { return range_of(value).value().fits(DType::i8); };
  const bool is_integer = dtype == DType::i32 && !rows && std::ranges::all_of(values, is_byte);
  if ((dtype != DType::f32 && !is_integer) || !std::ranges::all_of(values, is_plain)) return false;
  const Element element =
      is_integer ? Element::i8 : element_for(k, values, precision_for(k, *products[0]));
  if (!uses_tensor_cores(k, element)) return false;
  Gemm(k, products, view, rows, element).schedule();
  return true;
}

}  // namespace fusewright::gpu
