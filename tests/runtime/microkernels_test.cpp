// Every microkernel that this CPU can run, and AMX's on a model of its instructions, against plain
// sums.
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include <fusewright/runtime/cpu/microkernels/amx.h>

#include "support.h"

namespace fusewright::test {
namespace {

using namespace microkernels;

float from_bf16(const char* address) {
  uint16_t bits = 0;
  std::memcpy(&bits, address, sizeof bits);
  return std::bit_cast<float>(uint32_t{bits} << 16U);
}

/// One word of the lhs times one of the rhs.
double dot(bool is_bf16, const char* a, const char* b) {
  if (is_bf16)
    return double{from_bf16(a)} * from_bf16(b) + double{from_bf16(a + 2)} * from_bf16(b + 2);
  double sum = 0;
  for (int i = 0; i < 4; ++i) sum += static_cast<uint8_t>(a[i]) * static_cast<int8_t>(b[i]);
  return sum;
}

/// The tile instructions, after the pseudocode in Intel's manual.
template <bool IsBf16>
class AmxModel {
 public:
  void configure(const AmxConfig& config) {
    REQUIRE(config.palette == 1);
    config_ = config;
    tiles_ = {};
  }
  void release() { config_.reset(); }

  template <int T>
  void zero() {
    REQUIRE(config_.has_value());
    tiles_[T] = {};
  }
  template <int T>
  void load(const char* start, int64_t stride) {
    for (int row = 0; row < rows(T); ++row)
      std::memcpy(at(T, row, 0), start + row * stride, bytes(T));
  }
  template <int T>
  void store(char* start, int64_t stride) {
    for (int row = 0; row < rows(T); ++row)
      std::memcpy(start + row * stride, at(T, row, 0), bytes(T));
  }
  template <int C, int A, int B>
  void multiply() {
    static_assert(C != A && C != B && A != B);
    REQUIRE((rows(C) == rows(A) && bytes(C) == bytes(B) && bytes(A) == 4 * rows(B)));
    using Sum = std::conditional_t<IsBf16, float, int32_t>;
    for (int m = 0; m < rows(C); ++m) {
      for (int n = 0; n < bytes(C) / 4; ++n) {
        Sum sum{};
        std::memcpy(&sum, at(C, m, n), sizeof sum);
        for (int k = 0; k < rows(B); ++k)
          sum += static_cast<Sum>(dot(IsBf16, at(A, m, k), at(B, k, n)));
        std::memcpy(at(C, m, n), &sum, sizeof sum);
      }
    }
  }

 private:
  [[nodiscard]] int rows(int tile) const { return config_.value().rows[tile]; }
  [[nodiscard]] int bytes(int tile) const { return config_.value().row_bytes[tile]; }
  char* at(int tile, int row, int64_t word) { return &tiles_.at(tile).at(row).at(4 * word); }

  std::optional<AmxConfig> config_;
  std::array<std::array<std::array<char, 64>, 16>, 8> tiles_{};
};

template <typename Function>
using Candidates = std::vector<std::tuple<const char*, Feature, Function*>>;

/// Buffers of exactly the sizes that a tile may touch.
struct Operands {
  Operands(int rows, int panels, int words, int lhs_bytes)
      : stride((lhs_bytes + 63) / 64 * 64),
        out(static_cast<size_t>((rows + 15) / 16 * 16) * tile_columns),
        lhs((rows + 15) / 16 * 16 * stride),
        rhs(static_cast<size_t>(panels) * words * 64),
        tile{out.data(), lhs.data(), stride, rhs.data(), rows, panels, words} {}

  [[nodiscard]] const char* word(int64_t k, int64_t n) const {
    return &rhs[((n / 16 * tile.words + k) * 16 + n % 16) * 4];
  }

  int64_t stride;
  std::vector<int32_t> out;
  std::vector<char> lhs, rhs;
  Tile tile;
};

/// Small whole numbers in bf16, so that every sum is exact. Bytes are mostly at their extremes.
void fill(std::vector<char>& bytes, bool is_bf16, std::mt19937& random) {
  for (size_t i = 0; i < bytes.size(); i += 2) {
    constexpr std::array<uint32_t, 3> extremes{0xffff, 0x8080, 0x7f7f};
    const auto number = static_cast<float>(static_cast<int>(random() % 17) - 8);
    const uint32_t bits = is_bf16             ? std::bit_cast<uint32_t>(number) >> 16U
                          : random() % 4 == 0 ? random()
                                              : extremes.at(random() % 3);
    std::memcpy(&bytes[i], &bits, 2);
  }
}

void check_gemms(bool is_bf16, const Candidates<void(const Tile&)>& candidates) {
  std::mt19937 random;
  for (const auto [rows, panels, words] : std::vector<std::array<int, 3>>{
           {1, 4, 33}, {3, 1, 1}, {5, 3, 16}, {17, 2, 300}, {35, 3, 49}, {64, 4, 32}}) {
    Operands x(rows, panels, words, 4 * words);
    fill(x.lhs, is_bf16, random);
    fill(x.rhs, is_bf16, random);
    std::vector<double> expected;
    for (int m = 0; m < rows; ++m) {
      for (int n = 0; n < 16 * panels; ++n) {
        double& sum = expected.emplace_back();
        for (int64_t k = 0; k < words; ++k)
          sum += dot(is_bf16, &x.lhs[m * x.stride + 4 * k], x.word(k, n));
      }
    }
    for (const auto& [name, feature, multiply] : candidates) {
      if (!host_features().has(feature) || (feature == Feature::amx && !request_amx())) continue;
      std::ranges::fill(x.out, -1);
      multiply(x.tile);
      std::vector<double> got;
      for (size_t i = 0; i < expected.size(); ++i) {
        const size_t columns = size_t{16} * panels;
        const int32_t bits = x.out[i / columns * tile_columns + i % columns];
        got.push_back(is_bf16 ? double{std::bit_cast<float>(bits)} : bits);
      }
      const std::string where = fmt::format("{}, {} x {} x {}", name, rows, panels, words);
      CHECK_MESSAGE(got == expected, where);
    }
  }
}

TEST_SUITE("runtime") {
  using enum Feature;

  TEST_CASE("products of bytes are exact, and never saturate") {
    const auto modelled = [](const Tile& tile) { amx_gemm(AmxModel<false>(), tile, u8s8_sse2); };
    check_gemms(false, {{"a model of AMX", sse2, modelled},
                        {"AMX", amx, u8s8_amx},
                        {"AVX-512 VNNI", avx512_vnni, u8s8_avx512_vnni},
                        {"AVX-VNNI", avx_vnni, u8s8_avx_vnni},
                        {"AVX-512", avx512, u8s8_avx512},
                        {"AVX2", avx2, u8s8_avx2},
                        {"SSE2", sse2, u8s8_sse2}});
  }

  TEST_CASE("products of bf16") {
    const auto modelled = [](const Tile& tile) { amx_gemm(AmxModel<true>(), tile, bf16_sse2); };
    check_gemms(true, {{"a model of AMX", sse2, modelled},
                       {"AMX", amx, bf16_amx},
                       {"AVX512-BF16", avx512_bf16, bf16_avx512_bf16},
                       {"AVX-512", avx512, bf16_avx512},
                       {"AVX2", avx2, bf16_avx2},
                       {"SSE2", sse2, bf16_sse2}});
  }

  TEST_CASE("block-scaled products, at the extremes of both operands") {
    const Candidates<void(const Tile&, const BlockScales&)> candidates{
        {"AVX-512 VNNI", avx512_vnni, block_scaled_avx512_vnni},
        {"AVX-VNNI", avx_vnni, block_scaled_avx_vnni},
        {"AVX-512", avx512, block_scaled_avx512},
        {"AVX2", avx2, block_scaled_avx2},
        {"SSE2", sse2, block_scaled_sse2}};
    constexpr int rows = 7;
    constexpr int blocks = 3;
    constexpr int64_t depth = int64_t{blocks} * block_size;
    std::mt19937 random;
    std::vector<float> values(rows * depth);
    for (int64_t i = 0; i < rows * depth; ++i) {
      values[i] = i < depth || i % block_size == 0 ? 127
                  : i < 2 * depth                  ? -127
                                                   : static_cast<int8_t>(random() | 1U);
    }
    std::vector<float> scales(size_t{blocks} * tile_columns);
    std::vector<float> offsets(scales.size());
    for (float& scale : scales) scale = static_cast<float>(random() % 4 + 1);
    for (float& offset : offsets) offset = static_cast<float>(random() % 5);

    for (const int bits : {4, 8}) {
      Operands x(rows, 3, blocks * bits, blocks * sizeof(QuantizedBlock));
      fill(x.rhs, false, random);
      for (int k = 0; k < x.tile.words; ++k) std::memset(const_cast<char*>(x.word(k, 0)), 0xff, 4);
      for (int m = 0; m < rows; ++m) {
        fusewright_quantize_blocks(reinterpret_cast<QuantizedBlock*>(&x.lhs[m * x.stride]),
                                   &values[m * depth], blocks, bits);
      }
      for (const auto& [name, feature, multiply] : candidates) {
        if (!host_features().has(feature)) continue;
        multiply(x.tile, {bits, scales.data(), offsets.data()});
        double worst = 0;
        for (int i = 0; i < rows * 48; ++i) {
          const auto [m, n] = std::div(i, 48);
          double sum = 0;
          for (int k = 0; k < depth; ++k) {
            const auto byte = static_cast<uint8_t>(x.word(k * bits / 32, n)[k % 4]);
            const int level = bits == 8 ? byte - 128 : (byte >> (k / 4 % 2 * 4) & 15) - 8;
            const int at = k / block_size * tile_columns + n;
            sum += values[m * depth + k] * (level * double{scales[at]} + offsets[at]);
          }
          worst =
              std::max(worst, std::abs(std::bit_cast<float>(x.out[m * tile_columns + n]) - sum));
        }
        const std::string where = fmt::format("{}, {} bits", name, bits);
        CHECK_MESSAGE(worst < 1, where);
      }
    }
  }

  TEST_CASE("a block of activations keeps its NaN, its zeros and its smallest numbers") {
    for (const auto& [name, feature, quantize] :
         Candidates<decltype(quantize_sse2)>{{"AVX-512", avx512, quantize_avx512},
                                             {"AVX2", avx2, quantize_avx2},
                                             {"SSE2", sse2, quantize_sse2}}) {
      if (!host_features().has(feature)) continue;
      std::array<std::array<float, block_size>, 5> values{};
      values[1][17] = NAN;
      values[2][31] = -INFINITY;
      values[3] = {1e-30F, -2.5e-31F};
      values[4] = {-3e38F, 1e38F};
      std::array<QuantizedBlock, 5> blocks{};
      quantize(blocks.data(), values[0].data(), 5, 4);
      CHECK((blocks[0].sum == 0 && blocks[0].levels[0] == 0 && std::isfinite(blocks[0].scale)));
      CHECK((std::isnan(blocks[1].scale) && std::isinf(blocks[2].scale)));
      CHECK((blocks[3].levels[0] == 127 && blocks[3].levels[1] == -32 &&
             blocks[3].correction == -8 * 95));
      CHECK((blocks[4].levels[0] == -127 && blocks[4].levels[1] == 42));
    }
  }
}

}  // namespace
}  // namespace fusewright::test
