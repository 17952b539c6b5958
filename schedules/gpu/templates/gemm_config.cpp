#include <fusewright/schedules/gpu/templates/gemm_config.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include <fusewright/runtime/gpu/limits.h>
#include <fusewright/schedules/gpu/grid.h>

namespace fusewright::gpu {
namespace {

constexpr int skinny_rows = 16;
constexpr int warpgroup = 128;
// Two blocks share a multiprocessor of an H100 if each has no more than this.
constexpr int half_of_shared_memory = 113 << 10;
// Splitting K any finer leaves a block too little to hide its own start behind.
constexpr int min_blocks_in_split = 3;

class Chooser {
 public:
  Chooser(Kernel& k, const GemmShape& shape)
      : k_(k),
        gpu_(k.processor().gpu.value()),
        shape_(shape),
        products_(static_cast<int>(shape.operands->size()) - 1),
        bytes_(size_of(stored_type(shape.element))),
        has_wgmma_(gpu_.has_wgmma() && shape.element != Element::i8) {
    for (Dim* size : {&shape_.batches, &shape_.m, &shape_.n, &shape_.k}) {
      *size = k.trace().resolved(*size);
    }
  }

  GemmConfig choose() {
    if (k_.style() == GpuStyle::portable_tiles) return portable();
    const GemmConfig usual = for_this_variant();
    const bool wgmma = has_wgmma_ && knob_from(k_, "wgmma", usual.wgmma ? 1 : 0, {0, 1}) == 1;
    const int block_m = knob_from(k_, "block_m", usual.block_m, {16, 32, 64, 128});
    int block_n = knob_from(k_, "block_n", usual.block_n, {16, 32, 64, 128, 256});
    const int stages = k_.knob("stages", {0, 2, 3, 4, 6});
    const int splits = shape_.may_split ? k_.knob("split_k", {0, 1, 2, 4, 8, 16}) : 1;

    // A choice that the other knobs rule out becomes the nearest that they allow.
    std::optional<GemmConfig> config;
    for (; !config && block_n >= 16; block_n /= 2) {
      config = wgmma && block_m >= 64 && block_n >= 32 ? specialized(block_m, block_n, stages)
                                                       : multistage(block_m, block_n, stages);
    }
    require(config.has_value(), "no tile of {} rows fits in shared memory", block_m);
    config->splits = splits > 0          ? Dim(splits)
                     : usual.splits == 1 ? Dim(1)
                                         : splits_to_fill(*config);
    return *config;
  }

 private:
  struct Sizes {
    double batches, m, n, k;
  };

  /// With every symbol at `size`.
  [[nodiscard]] Sizes sizes_at(int64_t size) const {
    const auto value = [&](const Dim& dim) {
      Dim::Bindings all;
      for (const std::string& symbol : dim.symbols()) all[symbol] = size;
      return std::max(typical_value(dim.substitute(all)), 1.0);
    };
    return {value(shape_.batches), value(shape_.m), value(shape_.n), value(shape_.k)};
  }

  /// The least sizes with about so many outputs.
  [[nodiscard]] Sizes sizes_for(double outputs) const {
    constexpr int64_t largest = 1 << 16;
    for (int64_t size = 1;; size *= 2) {
      const Sizes sizes = sizes_at(size);
      if (sizes.batches * sizes.m * sizes.n * products_ >= outputs || size == largest) return sizes;
    }
  }

  GemmConfig for_this_variant() {
    const int64_t one_wave = int64_t{gpu_.multiprocessors()} * 128 * 128;
    Trace& trace = k_.trace();
    trace.allow_predicates(2);
    if (sizes_at(1).m <= skinny_rows && trace.when(skinny_rows - shape_.m)) {
      Sizes sizes = sizes_at(4096);
      sizes.batches = sizes_at(1).batches;
      sizes.m = skinny_rows;
      return best_at(sizes);
    }
    Sizes some = sizes_for(static_cast<double>(one_wave) / 8);
    if (!shape_.m.is_constant()) some.m = std::max(some.m, 128.0);
    const GemmConfig few = best_at(some);
    const GemmConfig many = best_at(sizes_for(static_cast<double>(one_wave) * 8));
    const Dim outputs = shape_.batches * shape_.m * shape_.n * products_;
    return few == many || trace.when(outputs - one_wave) ? many : few;
  }

  [[nodiscard]] GemmConfig best_at(const Sizes& sizes) const {
    std::optional<std::pair<double, GemmConfig>> best;
    const auto consider = [&](std::optional<GemmConfig> config) {
      if (!config) return;
      for (const bool splits : {false, true}) {
        if (splits && !shape_.may_split) continue;
        config->splits = splits ? splits_to_fill(*config) : 1;
        const double time = cycles(*config, sizes, splits);
        if (!best || time < best->first) best = {time, *config};
      }
    };
    for (const int block_m : {128, 64, 32, 16}) {
      for (const int block_n : {256, 128, 64, 32, 16}) {
        if (has_wgmma_ && block_m >= 64 && block_n >= 32)
          consider(specialized(block_m, block_n, 0));
        consider(multistage(block_m, block_n, 0));
      }
    }
    return best.value().second;
  }

  [[nodiscard]] Dim splits_to_fill(const GemmConfig& config) const {
    const Dim tiles =
        shape_.batches * ceil_div(shape_.m, config.block_m) * ceil_div(shape_.n, config.block_n);
    return max(min(gpu_.multiprocessors() / max(tiles, 1),
                   shape_.k / (config.block_k * min_blocks_in_split)),
               1);
  }

  /// An estimate for the busiest multiprocessor. The constants are an H100's.
  [[nodiscard]] double cycles(const GemmConfig& config, const Sizes& sizes, bool may_split) const {
    constexpr double bytes_per_cycle = 56;  // from L2
    constexpr double latency = 700;
    constexpr double reduce_launch = 3500;
    const double wide_rate = shape_.element == Element::f32 ? 0.5 / 3 : 2.0 / bytes_;
    const double multiply_adds_per_cycle = (config.wgmma ? 2048 : 1100) * wide_rate;

    const double tiles =
        sizes.batches * std::ceil(sizes.m / config.block_m) * std::ceil(sizes.n / config.block_n);
    const double max_splits = std::floor(sizes.k / (config.block_k * min_blocks_in_split));
    const double splits =
        may_split ? std::max(std::min(std::floor(gpu_.multiprocessors() / tiles), max_splits), 1.0)
                  : 1;
    const double waves = std::ceil(tiles * splits / gpu_.multiprocessors());
    const double resident = std::min<double>(waves, config.blocks_per_sm);
    const double outputs = config.block_m * config.block_n * products_;

    const int lines = config.block_m + config.block_n * products_;
    const double in_flight = staged_bytes(config) > 0 ? resident : resident * (config.stages - 1);
    const double k_block = std::max({outputs * config.block_k / multiply_adds_per_cycle,
                                     lines * config.block_k * bytes_ / bytes_per_cycle,
                                     (latency + staged_bytes(config) / 32.0) / in_flight}) +
                           (config.wgmma ? 0 : 100 / resident);
    const double ends = (config.wgmma ? 400 : 2 * latency) / resident + outputs / 12;
    const double time = waves * (std::ceil(sizes.k / config.block_k / splits) * k_block + ends);
    // A small preference for larger tiles settles ties.
    return time * (1 + 1 / std::sqrt(outputs)) + (splits > 1 ? reduce_launch + 30 * splits : 0) +
           (may_split ? 1 : 0);
  }

  /// The bytes of one stage that pass through registers.
  [[nodiscard]] int staged_bytes(const GemmConfig& config) const {
    int total = 0;
    for (int i = 0; i <= products_; ++i) {
      const Operand::Tiling tiling = config.tiling(i, shape_.element);
      if ((*shape_.operands)[i].copy(tiling) == Copy::registers ||
          gpu_.mma() != Gpu::Mma::mma_sync) {
        total += tiling.mn * tiling.k * bytes_;
      }
    }
    return total;
  }

  [[nodiscard]] std::optional<GemmConfig> specialized(int block_m, int block_n, int stages) const {
    const int consumers = block_m / 64;
    const bool is_split = shape_.element == Element::f32;
    GemmConfig config{true, block_m, block_n, 128 / bytes_};
    config.threads = warpgroup * (consumers + 1);
    const int accumulators = products_ * block_n / 2 * (is_split ? 2 : 1);
    const int staged_registers = staged_bytes(config) / warpgroup / 4;
    if (accumulators > 128 || staged_registers > (consumers == 2 ? 32 : 64)) return std::nullopt;
    // Two consumers of 3xTF32 have no registers to spare for several products or for a window.
    const bool is_plain =
        products_ == 1 && (*shape_.operands)[0].copy(config.tiling(0, shape_.element)) == Copy::tma;
    if (is_split && consumers == 2 && accumulators > 64 && !is_plain) return std::nullopt;

    const bool is_small =
        consumers == 1 && accumulators <= (is_split ? 32 : 64) && staged_registers <= 32;
    const int stage_bytes = (block_m + products_ * block_n * (is_split ? 2 : 1)) * 128;
    const int other_bytes = 4 * consumers * staging_bytes + 256;
    const int room = (is_small ? half_of_shared_memory : gpu_.max_shared_bytes()) - other_bytes;
    config.stages = std::min(room / stage_bytes, stages > 0 ? stages : 6);
    config.shared_bytes = config.stages * stage_bytes + other_bytes;
    config.blocks_per_sm = is_small ? 2 : 1;
    if (consumers == 2) {
      bool only_tma = true;
      for (int i = 0; i <= products_; ++i) {
        only_tma =
            only_tma && (*shape_.operands)[i].copy(config.tiling(i, shape_.element)) == Copy::tma;
      }
      config.producer_registers = only_tma ? 40 : is_split ? 120 : 88;
    }
    return config.stages >= 2 ? std::optional(config) : std::nullopt;
  }

  [[nodiscard]] std::optional<GemmConfig> multistage(int block_m, int block_n, int stages) const {
    const bool has_ring = gpu_.mma() == Gpu::Mma::mma_sync;
    const int room = std::min(gpu_.max_shared_bytes(), half_of_shared_memory);
    const int atoms = block_m * block_n / 256;
    const int lines = block_m + products_ * block_n;
    const bool is_short = (128 / bytes_ - shape_.k).is_nonnegative();

    GemmConfig config{false, block_m, block_n};
    config.slices = atoms <= 4 && !is_short ? 4 : 1;
    int row_bytes = config.slices > 1 ? 256 : (64 / bytes_ - shape_.k).is_nonnegative() ? 64 : 128;
    // Without a ring all loads pass through registers, where a gathered byte takes a whole one.
    if (!has_ring && bytes_ == 1) row_bytes = std::min(row_bytes, 128);
    if (row_bytes == 128 && config.slices == 1 && lines * row_bytes * (has_ring ? 3 : 2) > room)
      row_bytes = 64;
    config.block_k = row_bytes / bytes_;
    int warps = config.slices > 1 ? 4 : std::min(atoms, 4);
    const auto accumulators = [&] {
      return products_ * block_m * block_n * config.slices / (warps * gpu_.warp());
    };
    const auto staged_registers = [&] { return staged_bytes(config) / (warps * gpu_.warp()) / 4; };
    const int max_accumulators = has_ring && bytes_ <= 2 && staged_bytes(config) == 0 ? 128 : 64;
    if (gpu_.warp() == 32 && atoms >= 8 &&
        (accumulators() > max_accumulators || staged_registers() >= 32)) {
      warps = 8;
    }
    if (accumulators() > max_accumulators || staged_registers() > 48) return std::nullopt;

    const int stage_bytes = lines * row_bytes;
    const int wanted = stages > 0 ? stages : staged_bytes(config) == stage_bytes ? 2 : 4;
    config.threads = warps * gpu_.warp();
    config.stages = std::min(room / stage_bytes, wanted);
    config.shared_bytes =
        std::max({config.stages * stage_bytes, warps / config.slices * staging_bytes,
                  (config.slices - 1) * products_ * block_m * block_n * 4});
    config.blocks_per_sm = std::clamp(
        std::min(gpu_.max_shared_bytes() / config.shared_bytes, 256 / config.threads), 1, 2);
    return config.stages >= 2 && config.shared_bytes <= room ? std::optional(config) : std::nullopt;
  }

  /// An operand that is not aligned gets a small tile, which keeps the library's code small.
  [[nodiscard]] GemmConfig portable() const {
    const int side = (*shape_.operands)[0].copy({}) == Copy::registers ? 64 : 128;
    return {.block_m = side,
            .block_n = side,
            .block_k = 64 / bytes_,
            .stages = 3,
            .threads = block_threads,
            .shared_bytes = runtime::portable_shared_bytes};
  }

  Kernel& k_;
  const Gpu& gpu_;
  GemmShape shape_;
  int products_;
  int bytes_;
  bool has_wgmma_;
};

}  // namespace

Operand::Tiling GemmConfig::tiling(int operand, Element element) const {
  const bool is_wide = stored_type(element) == DType::f32;
  const bool is_split = element == Element::f32;
  return {
      .mn = operand == 0 ? block_m : block_n,
      .k = block_k,
      .best = wgmma ? Copy::tma : Copy::async,
      .k_major_only = element == Element::i8 || (wgmma && is_wide && (operand > 0 || !is_split)),
      .split = wgmma && is_split && operand > 0};
}

GemmConfig choose_gemm_config(Kernel& k, const GemmShape& shape) {
  return Chooser(k, shape).choose();
}

}  // namespace fusewright::gpu
