// Instantiates generators/gpu/templates/flash*.h. Whatever lies between the first product and the
// softmax becomes the functors `score` and `masked`, as in FlexAttention, and interval analysis of
// the mask finds the blocks of keys that need no work or no test.
#include <algorithm>
#include <bit>
#include <numeric>

#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/gpu/grid.h>
#include <fusewright/schedules/gpu/templates/operand.h>
#include <fusewright/schedules/gpu/templates/templates.h>
#include <fusewright/schedules/softmax_attention.h>

namespace fusewright::gpu {
namespace {

// With fewer keys, a launch that looks for empty blocks of a mask in memory costs more than it
// saves.
constexpr int min_keys_for_block_mask = 1024;
// With one query, each block of threads has so many keys.
constexpr int split_keys = 256;
constexpr int widest_head = 256;
constexpr int widest_symbolic_head = 128;

struct FlashConfig {
  bool wgmma = false;
  int block_m = 64, block_keys = 64;
  int threads = 0;
  int shared_bytes = 0;
  int producer_registers = 0;
};

/// Attention as the templates see it: a batch of matrices, with a row for each query.
class Attention {
 public:
  /// With one query, the heads that share their keys and values are the rows of one matrix.
  Attention(const Kernel& k, const Stage& first, const Stage& second, const SoftmaxAttention& form,
            bool has_one_query)
      : k_(k),
        first_(first),
        second_(second),
        form_(form),
        last_(k.rank() - 1),
        has_one_query_(has_one_query),
        heads_(has_one_query ? std::gcd(count_shared_heads(first), count_shared_heads(second))
                             : 1) {}

  [[nodiscard]] bool has_plain_operands() const {
    const auto is_plain = [&](const Expr& value) {
      return reads_only_arguments(k_.trace(), value);
    };
    return std::ranges::all_of(samples(), is_plain) && has_plain_epilogue(k_, {&second_});
  }

  [[nodiscard]] bool has_one_query() const { return has_one_query_; }
  [[nodiscard]] Shape batch_shape() const {
    Shape shape = only(k_.shape(), axis_range(0, last_ - 1));
    if (heads_ > 1) shape.back() = shape.back() / heads_;
    return shape;
  }
  [[nodiscard]] Dim queries() const { return has_one_query_ ? heads_ : k_.shape()[last_ - 1]; }
  [[nodiscard]] const Dim& keys() const { return first_.type.shape[last_]; }
  [[nodiscard]] const Dim& width() const { return k_.shape()[last_]; }
  [[nodiscard]] Dim depth() const { return depth_of(first_); }

  [[nodiscard]] Index element(const Expr& batch, const Expr& m, const Expr& n) const {
    Index at = locate(batch, batch_shape());
    if (heads_ > 1) at.back() = at.back() * heads_ + m;
    return joined(at, {has_one_query_ ? 0 : m, n});
  }

  /// Q, K and V, with the scales of the first two left to the score.
  [[nodiscard]] std::vector<Operand::Setup> operands() const {
    const Dim batches = product(batch_shape());
    const auto query = [this](const Expr& batch, const Expr& m, const Expr& d) {
      return scaled(true, element(batch, m, 0), d).rest;
    };
    const auto key = [this](const Expr& batch, const Expr& n, const Expr& d) {
      return scaled(false, element(batch, 0, n), d).rest;
    };
    const auto value = [this](const Expr& batch, const Expr& n, const Expr& position) {
      return operand_of(second_, false, element(batch, 0, n), position);
    };
    const Shape extents{keys()};
    return {{query, batches, queries(), depth(), extents, lies_along(first_, true, {last_ - 1})},
            {key, batches, keys(), depth(), extents, lies_along(first_, false, {last_})},
            {value, batches, width(), keys(), extents, lies_along(second_, false, {last_})}};
  }

  [[nodiscard]] std::vector<Expr> samples() const {
    std::vector<Expr> values;
    for (const Operand::Setup& each : operands())
      values.push_back(each.value(axis_var(0), axis_var(1), axis_var(2)));
    return values;
  }

  [[nodiscard]] Logit logit(const Index& at) const {
    Expr product = SoftmaxAttention::product_value();
    for (const bool lhs : {true, false})
      product = product * scaled(lhs, axis_vars(k_.rank()), axis_var(k_.rank())).scale;
    return form_.logit(at, product);
  }
  [[nodiscard]] Logit logit(const Expr& batch, const Expr& m, const Expr& key) const {
    return logit(element(batch, m, key));
  }

  [[nodiscard]] const SoftmaxAttention& form() const { return form_; }
  [[nodiscard]] const Stage& result() const { return second_; }

 private:
  /// A scale stays with its operand if that would otherwise need a wider type.
  [[nodiscard]] Scaled scaled(bool lhs, const Index& at, const Expr& d) const {
    const Expr whole = operand_of(first_, lhs, at, d);
    Scaled parts = split_scale(whole);
    if (element_for(k_, {parts.rest}) == element_for(k_, {whole})) return parts;
    return {whole, literal(DType::f32, 1)};
  }

  const Kernel& k_;
  const Stage& first_;
  const Stage& second_;
  const SoftmaxAttention& form_;
  int last_;
  bool has_one_query_;
  int heads_;
};

class Flash {
 public:
  Flash(Kernel& k, const Attention& attention, Element element)
      : k_(k),
        gpu_(k.processor().gpu.value()),
        attention_(attention),
        element_(element),
        bytes_(size_of(stored_type(element))),
        batches_(product(attention.batch_shape())),
        block_depth_(padded(attention.depth(), 32)),
        block_n_(static_cast<int>(std::bit_ceil<unsigned>(padded(attention.width(), 32)))) {}

  /// Whether the smallest tiles fit in shared memory.
  [[nodiscard]] bool fits() const { return multistage(16).shared_bytes <= gpu_.max_shared_bytes(); }

  void schedule() {
    for (Operand::Setup& setup : attention_.operands()) {
      setup.may_pack = false;
      operands_.emplace_back(k_, std::move(setup), element_);
    }
    Divisibility divisibility;
    Problem trial(k_, divisibility);
    for (Operand& operand : operands_) operand.analyze(trial);
    build(trial, {});
    k_.trace().allow_predicates(1);
    divisibility.settle(k_.trace());

    Problem problem(k_, divisibility);
    for (Operand& operand : operands_) operand.analyze(problem);
    build(problem, choose());
    problem.finish();
  }

 private:
  [[nodiscard]] int padded(const Dim& head, int step) const {
    const Dim size = k_.trace().resolved(head);
    return size.is_constant() ? static_cast<int>(ceil_div(max(size, 1), step).value()) * step
                              : widest_symbolic_head;
  }

  [[nodiscard]] Operand::Tiling tiling(int operand, const FlashConfig& config) const {
    const Copy best = config.wgmma ? Copy::tma : Copy::async;
    if (operand == 2) return {block_n_, config.block_keys, best};
    return {operand == 0 ? config.block_m : config.block_keys, block_depth_, best};
  }

  [[nodiscard]] int tile_bytes(const FlashConfig& config) const {
    return (config.block_m * block_depth_ + 2 * config.block_keys * (block_depth_ + block_n_)) *
           bytes_;
  }

  [[nodiscard]] FlashConfig multistage(int block_keys) const {
    FlashConfig config{false, 64, block_keys, 4 * gpu_.warp()};
    config.shared_bytes = std::max(tile_bytes(config), 4 * staging_bytes);
    return config;
  }

  [[nodiscard]] FlashConfig specialized(int block_m, int block_keys) const {
    const int consumers = block_m / 64;
    FlashConfig config{true, block_m, block_keys, 128 * (consumers + 1)};
    config.shared_bytes = tile_bytes(config) + 4 * consumers * staging_bytes + 256;
    const auto by_tma = [](const Operand& each) {
      return each.copy({.best = Copy::tma}) == Copy::tma;
    };
    const bool only_tma = std::ranges::all_of(operands_, by_tma);
    // The producer also reads which blocks a mask in memory rules out.
    const int with_tma = score_reads_memory() ? 56 : 40;
    if (consumers > 1) config.producer_registers = consumers == 3 ? 32 : only_tma ? with_tma : 88;
    return config;
  }

  [[nodiscard]] bool score_reads_memory() const {
    const Logit sample = attention_.logit(axis_var(0), axis_var(1), axis_var(2));
    return !ir::reads_in(sample.masked).empty() || !ir::reads_in(sample.score).empty();
  }

  FlashConfig choose() {
    const Trace& trace = k_.trace();
    const auto at_most = [&](const Dim& size, int limit) {
      return (limit - trace.resolved(size)).is_nonnegative();
    };
    const auto is_staged = [&](int operand) {
      return operands_[operand].copy({}) == Copy::registers;
    };
    const bool suits_wgmma = gpu_.has_wgmma() && bytes_ == 2 && !attention_.has_one_query() &&
                             !is_staged(1) && !is_staged(2);
    const bool is_long = !at_most(attention_.queries(), 32);
    if (suits_wgmma && knob_from(k_, "wgmma", is_long ? 1 : 0, {0, 1}) == 1) {
      const Dim tiles = batches_ * ceil_div(attention_.queries(), 128);
      const bool is_small =
          at_most(attention_.queries(), 64) || at_most(tiles, gpu_.multiprocessors() / 2);
      int block_m = knob_from(k_, "block_queries", is_small ? 64 : 128, {64, 128, 192});
      // The loads of a mask or a bias need registers beside the scores.
      const bool is_short = at_most(attention_.keys(), 64) || score_reads_memory();
      int block_keys = knob_from(k_, "block_keys", is_short ? 64 : 128, {16, 32, 64, 128});
      if (block_n_ > 64 || specialized(128, 64).producer_registers > 40)
        block_m = std::min(block_m, 128);
      block_keys = std::clamp(block_keys, 32, block_n_ > 128 ? 64 : 128);
      while (specialized(block_m, block_keys).shared_bytes > gpu_.max_shared_bytes())
        block_keys /= 2;
      return specialized(block_m, block_keys);
    }

    // Keys that pass through registers must leave room there for the accumulators.
    const bool stages_keys = is_staged(1) || is_staged(2) || gpu_.mma() != Gpu::Mma::mma_sync;
    // So must the high and the low parts of 3xTF32.
    const bool is_split = element_ == Element::f32 && gpu_.mma() == Gpu::Mma::mma_sync;
    const int most = is_split ? 56 : stages_keys ? 112 : 144;
    const auto is_roomy = [&](int block_keys) {
      const FlashConfig config = multistage(block_keys);
      const int staged = block_keys * (block_depth_ + block_n_) * bytes_ / config.threads / 4;
      const int accumulators = (block_keys + block_n_) * 16 / gpu_.warp();
      return config.shared_bytes <= std::min(gpu_.max_shared_bytes(), 113 << 10) &&
             accumulators + (stages_keys ? staged : 0) <= most &&
             !at_most(attention_.keys(), block_keys / 2);
    };
    int block_keys = knob_from(k_, "block_keys", 64, {16, 32, 64, 128});
    while (block_keys > 16 && !is_roomy(block_keys)) block_keys /= 2;
    return multistage(block_keys);
  }

  void build(Problem& problem, const FlashConfig& config) {
    declare_element(problem, element_);
    for (const auto& [name, value] : {std::pair("block_m", config.block_m),
                                      {"block_n", block_n_},
                                      {"block_keys", config.block_keys},
                                      {"block_depth", block_depth_},
                                      {"stages", 2},
                                      {"threads", config.threads},
                                      {"shared_bytes", config.shared_bytes}}) {
      problem.constant(name, value);
    }
    if (config.wgmma) declare_warpgroups(problem, config.block_m / 64, config.producer_registers);
    for (int i = 0; i < 3; ++i) {
      problem.alias(std::string(1, "QKV"[i]), operands_[i].define(problem, i, tiling(i, config)));
    }
    problem.add("batches", batches_);
    problem.add("m", attention_.queries());
    problem.add("n", attention_.width());
    problem.add("keys", attention_.keys());
    problem.add("depth", attention_.depth());
    problem.add_epilogue({{&attention_.result()},
                          std::bind_front(&Attention::element, &attention_),
                          attention_.queries(),
                          attention_.width(),
                          config.block_m,
                          block_n_,
                          problem.lanes_for(attention_.width())});
    add_score(problem, config);
    const bool skips = add_block_tests(problem, config);

    const Dim tiles = ceil_div(attention_.queries(), config.block_m);
    const Dim pieces =
        attention_.has_one_query() ? max(ceil_div(attention_.keys(), split_keys), 1) : 1;
    problem.constant("piece_keys", attention_.has_one_query() ? split_keys : 0);
    problem.add("pieces", pieces);
    const Dim together =
        skips ? min(max(batches_ * tiles / (2 * gpu_.multiprocessors()) + 1, 1), 2) : 1;
    problem.add("paired", dim_as(DType::i64, together) == 2);
    Template& instance = problem.instance();
    instance.instruction = matrix_instruction(gpu_, element_, config.wgmma);
    instance.accumulator_bytes = (block_n_ + config.block_keys) * 16 * 4 / gpu_.warp();
    const bool is_small =
        config.wgmma && config.block_m == 64 && block_n_ + config.block_keys <= 96;
    instance.launches.push_back({config.wgmma ? "fw_flash_wgmma" : "fw_flash_multistage",
                                 blocks_for(batches_ * pieces * ceil_div(tiles, together)),
                                 config.threads, config.shared_bytes, is_small ? 2 : 1,
                                 config.wgmma});
    if (!attention_.has_one_query()) return;
    const Dim rows = batches_ * attention_.queries();
    problem.add_scratch("workspace", f32({rows, pieces, attention_.width() + 2}));
    const int lanes = problem.lanes_for(attention_.width());
    instance.launches.push_back(
        {"fw_flash_merge", blocks_for(rows * attention_.width(), 128 * lanes), 128});
  }

  void add_score(Problem& problem, const FlashConfig& config) const {
    const bool reads = score_reads_memory();
    const bool ragged_keys = attention_.keys() % config.block_keys != 0;
    FunctorLowering lowering = problem.lowering(1, {attention_.keys()}, "key");
    const Expr batch = lowering.coordinate("batch", 0, false);
    const Expr m = lowering.coordinate("m", attention_.queries(),
                                       reads && attention_.queries() % config.block_m != 0);
    const Logit logit = attention_.logit(
        batch, m, lowering.coordinate("key", attention_.keys(), reads && ragged_keys));

    const std::optional<double> scale =
        constant_scale(logit.score, SoftmaxAttention::product_value());
    problem.constant("only_scales", scale.has_value());
    problem.constant("scale", fmt::format("f32({:a})", scale.value_or(1)));
    const Functor::Parameter product{"product", Halide::Float(32)};
    problem.add({"score",
                 {{"batch"}, {"m"}, {"key"}, product},
                 Functor::scalar,
                 {scale ? SoftmaxAttention::product_value() : lowering.lower(logit.score)[0]}});
    const Expr masked = lowering.lower(logit.masked)[0];
    problem.add("masked", ragged_keys ? masked || parameter("key") >= attention_.keys() : masked,
                {"batch", "m", "key"});
    FunctorLowering by_row = problem.lowering();
    const Expr matrix = by_row.coordinate("batch", 0, false);
    const Index row =
        attention_.element(matrix, by_row.coordinate("m", attention_.queries(), true), 0);
    const std::optional<Expr> sink = attention_.form().sink(without(row, {k_.rank() - 1}));
    problem.constant("has_sink", sink.has_value());
    if (sink) problem.add("sink", by_row.lower(*sink)[0], {"batch", "m"});
    problem.add({"is_empty",
                 {{"total", Halide::Float(32)}},
                 Functor::scalar,
                 {attention_.form().is_empty(ir::placeholder(DType::f32, "total"))}});
  }

  /// Adds `skips` and `unmasked`. Returns whether any block might be skipped.
  bool add_block_tests(Problem& problem, const FlashConfig& config) const {
    FunctorLowering lowering = problem.lowering(1, {attention_.keys()});
    const Expr batch = lowering.coordinate("batch", 0, false);
    const Expr masked = attention_.logit(batch, parameter("any_m"), parameter("any_key")).masked;
    const auto range = [](const char* name, int block, const Dim& extent) {
      const Expr end = parameter(name) + block;
      return Span{parameter(name), extent % block == 0 ? end : Halide::min(end, extent)};
    };
    const std::map<std::string, Span> block{
        {"any_m", range("m", config.block_m, attention_.queries())},
        {"any_key", range("key", config.block_keys, attention_.keys())}};
    Expr skips = ir::holds_throughout(masked, block);
    Expr unmasked = ir::holds_throughout(!masked, block);

    const Dim enough_keys = attention_.keys() - min_keys_for_block_mask;
    if (!ir::reads_in(masked).empty() && !attention_.has_one_query() &&
        !k_.trace().resolved(enough_keys).is_negative()) {
      const Dim is_used = min(max(enough_keys + 1, 0), 1);
      const Expr seen = add_block_mask(problem, config, is_used, batch);
      skips = ir::branch(Expr(is_used) == 1, seen == 1, skips);
      unmasked = ir::branch(Expr(is_used) == 1, seen == 2, unmasked);
    }
    problem.add("skips", lowering.lower(skips)[0], {"batch", "m", "key"});
    problem.add("unmasked", lowering.lower(unmasked)[0], {"batch", "m", "key"});
    return !ir::is_never(skips);
  }

  /// Adds the launch that fills the block mask, and returns the entry for the block at hand.
  Expr add_block_mask(Problem& problem, const FlashConfig& config, const Dim& is_used,
                      const Expr& batch) const {
    const Shape batch_shape = attention_.batch_shape();
    const int rank = static_cast<int>(batch_shape.size());
    const Axes own = axes_in(attention_.logit(axis_vars(rank + 2)).masked, rank);
    const Shape own_shape = only(batch_shape, own);
    const Shape shape =
        joined(own_shape, {ceil_div(attention_.queries(), config.block_m),
                           is_used * ceil_div(attention_.keys(), config.block_keys)});
    const Tensor seen = problem.add_scratch("block_mask", u8(shape));

    const Index in_mask = unravel(parameter("which"), own_shape);
    Expr first = 0;
    for (int axis = 0, next = 0; axis < rank; ++axis) {
      first = first * batch_shape[axis] + (std::ranges::count(own, axis) > 0 ? in_mask[next++] : 0);
    }
    problem.add("mask_batches", product(own_shape));
    problem.add("batch_of_mask", first, {"which"});
    problem.instance().launches.push_back(
        {"fw_flash_block_mask", blocks_for(product(shape)), block_threads, 64});
    return ir::expand(
        seen(joined(only(unravel(batch, batch_shape), own),
                    {parameter("m") / config.block_m, parameter("key") / config.block_keys})));
  }

  Kernel& k_;
  const Gpu& gpu_;
  const Attention& attention_;
  Element element_;
  int bytes_;
  Dim batches_;
  int block_depth_, block_n_;
  std::vector<Operand> operands_;
};

}  // namespace

bool try_flash_attention(Kernel& k, const Stage& first, const Stage& second) {
  const std::optional<SoftmaxAttention> form = SoftmaxAttention::match(k, first, second);
  if (!form) return false;
  // Self-attention over one token is too little work to deserve a kernel of its own.
  const Dim& queries = k.shape()[k.rank() - 2];
  const bool may_decode = !(queries - first.type.shape.back()).is_nonnegative();
  const Attention attention(k, first, second, *form,
                            may_decode && k.trace().always_specialize(1 - queries));
  if (!attention.has_plain_operands()) return false;
  const Element element = element_for(k, attention.samples());
  if (!uses_tensor_cores(k, element)) return false;

  Dim slack = 0;
  for (const Dim& head :
       {k.trace().resolved(attention.depth()), k.trace().resolved(attention.width())}) {
    slack =
        min(min(slack, head - 1), (head.is_constant() ? widest_head : widest_symbolic_head) - head);
  }
  Flash flash(k, attention, element);
  k.trace().allow_predicates(1);
  if (!flash.fits() || !k.trace().when(slack)) return false;
  flash.schedule();
  return true;
}

}  // namespace fusewright::gpu
