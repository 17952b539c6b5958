// The microkernel for activations and weights that are both quantized by blocks. With a and w for
// their levels, block b adds this to out[m, n]:
//
//   (sum over k of a[m, k] * w[k, n] + correction[m, b]) * scale[m, b] * scales[b, n]
//       + sum[m, b] * offsets[b, n]
//
// The sum over k is exact.
#pragma once

#include <fusewright/runtime/cpu/microkernels/register_tiles.h>

// NOLINTBEGIN(*-avoid-c-arrays)
namespace fusewright::microkernels {
namespace {

inline Words nibbles(Words x, bool high) {
  return as<Words>(high ? as<UnsignedWords>(x) >> 4 : as<UnsignedWords>(x)) & 0x0f0f0f0f;
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
struct BlockDot {
  using Partial = Words;
  static constexpr int weight_bits = 8;
  static Words start(Words correction) { return correction; }
  static Words add(Words partial, Words w, Words a) { return dot_bytes(partial, w, a); }
  static Words finish(Words partial, Words /*correction*/, int /*plane*/) { return partial; }
};
#else
/// Each 16-bit half gets 16 products of a block, which are at most 15 * 127 each. So 8-bit weights
/// take two passes, one for each plane of nibbles.
struct BlockDot {
  using Partial = Halves;
  static constexpr int weight_bits = 4;
  static Halves start(Words /*correction*/) { return Halves{}; }
  static Halves add(Halves partial, Words w, Words a) {
    return pinned(partial + dot_byte_pairs(w, a));
  }
  static Words finish(Halves partial, Words correction, int plane) {
    const auto weight = static_cast<int16_t>(plane == 0 ? 1 : 16);
    return dot_halves(as<Words>(partial), as<Words>(Halves{} + weight)) + correction;
  }
};
#endif

template <int Bits, int Rows, int Vectors>
[[gnu::noinline, gnu::flatten]] void block_scaled_in_registers(const Tile& tile, const Panels& all,
                                                               const BlockScales& weights, int row,
                                                               int vector) {
  constexpr int block_words = block_size * Bits / 32;
  constexpr int planes = Bits > BlockDot::weight_bits ? 2 : 1;
  const Panels panels = all.from(row, Rows, vector);
  const int blocks = tile.words / block_words;
  const int64_t stride = tile.lhs_stride;
  const char* const start = tile.lhs + row * stride;
  const auto lhs = [&](int r, int64_t b) {
    return reinterpret_cast<const QuantizedBlock*>(start + r * stride) + b;
  };
  const auto column = [&](const float* values, int64_t b, int v) {
    return load<Floats>(values + b * tile_columns + (vector + v) * lanes);
  };
  const float* const scales = weights.scales;

  Floats totals[Rows][Vectors] = {};
  for (int64_t b = 0; b < blocks; ++b) {
    Words sums[Rows][Vectors] = {};
#pragma GCC unroll 2
    for (int plane = 0; plane < planes; ++plane) {
      BlockDot::Partial partials[Rows][Vectors];
#pragma GCC unroll 32
      for (int i = 0; i < Rows * Vectors; ++i) {
        partials[i / Vectors][i % Vectors] =
            BlockDot::start(broadcast(&lhs(i / Vectors, b)->correction));
      }
#pragma GCC unroll 8
      for (int step = 0; step < block_size / 4; ++step) {
        // This keeps the compiler from holding what it loads in registers that it lacks.
        if (Rows > 1) asm volatile("" ::: "memory");
        const int64_t k = b * block_words + step * Bits / 8;
        Words w[Vectors];
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) {
          w[v] = panels.word(k, v);
          if (Bits == 4 || planes == 2)
            w[v] = nibbles(w[v], Bits == 4 ? step % 2 == 1 : plane == 1);
          if (plane == 0 && step * Bits % 8 == 0) panels.prefetch(k, v);
        }
#pragma GCC unroll 8
        for (int r = 0; r < Rows; ++r) {
          const Words a = broadcast(lhs(r, b)->levels + 4 * step);
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; ++v) partials[r][v] = BlockDot::add(partials[r][v], w[v], a);
        }
      }
#pragma GCC unroll 32
      for (int i = 0; i < Rows * Vectors; ++i) {
        const int r = i / Vectors;
        const int v = i % Vectors;
        sums[r][v] = BlockDot::finish(
            partials[r][v], plane == 0 ? broadcast(&lhs(r, b)->correction) : sums[r][v], plane);
      }
    }
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i) {
      const int r = i / Vectors;
      const int v = i % Vectors;
      totals[r][v] += __builtin_convertvector(sums[r][v], Floats) *
                      (broadcast(lhs(r, b)->scale) * column(scales, b, v));
    }
  }
  for (int64_t b = 0; weights.offsets != nullptr && b < blocks; ++b) {
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i) {
      totals[i / Vectors][i % Vectors] +=
          broadcast(lhs(i / Vectors, b)->sum) * column(weights.offsets, b, i % Vectors);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i)
    store(out_at(tile, row + i / Vectors, vector + i % Vectors), totals[i / Vectors][i % Vectors]);
}

inline void block_scaled_gemm(const Tile& tile, const BlockScales& weights) {
  const Panels panels(tile);
  for_each_piece<4>(tile.rows, [&]<int Rows>(int row, Count<Rows>) {
    for_each_piece<registers == 32 ? 4 : 2>(
        tile.panels * panel_columns / lanes, [&]<int Vectors>(int vector, Count<Vectors>) {
          if constexpr (Vectors > 1 || lanes == panel_columns) {
            weights.bits == 4
                ? block_scaled_in_registers<4, Rows, Vectors>(tile, panels, weights, row, vector)
                : block_scaled_in_registers<8, Rows, Vectors>(tile, panels, weights, row, vector);
          }
        });
  });
}

}  // namespace
}  // namespace fusewright::microkernels
// NOLINTEND(*-avoid-c-arrays)
