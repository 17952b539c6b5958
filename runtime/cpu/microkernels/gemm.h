// The microkernel for operands of one type, over a `Dot` that says how a word is multiplied.
//
//   for each register tile of rows, and then of vectors
//     for each word, and each of its parts
//       accumulators[row][vector] = Dot::add(accumulators[row][vector], lhs[row], rhs[vector])
//
// Without a dot-product instruction a word has two parts, its even and its odd elements, each
// widened. The lhs is then taken apart once for all the vectors.
#pragma once

#include <fusewright/runtime/cpu/microkernels/register_tiles.h>

// NOLINTBEGIN(*-avoid-c-arrays)
namespace fusewright::microkernels {
namespace {

struct WidenedBytes {
  using Accumulator = Words;
  static constexpr int parts = 2;
  static Words lhs(Words x, int part) { return unsigned_bytes(x, part == 1); }
  static Words rhs(Words x, int part) { return signed_bytes(x, part == 1); }
  static Words add(Words sums, Words a, Words b) {
    return pinned(wrapping_add(sums, dot_halves(a, b)));
  }
};

struct WidenedBf16 {
  using Accumulator = Floats;
  static constexpr int parts = 2;
  static Words lhs(Words x, int part) {
    return as<Words>(part == 1 ? as<UnsignedWords>(x) >> 16 << 16 : as<UnsignedWords>(x) << 16);
  }
  static Words rhs(Words x, int part) { return lhs(x, part); }
  static Floats add(Floats sums, Words a, Words b) { return sums + as<Floats>(a) * as<Floats>(b); }
};

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
struct Vnni {
  using Accumulator = Words;
  static constexpr int parts = 1;
  static Words rhs(Words x, int /*part*/) { return x; }
  static Words add(Words sums, Words a, Words b) { return dot_bytes(sums, a, b); }
};
#endif

/// The words of a row that are taken apart at a time.
inline constexpr int chunk_words = 256;

/// The lhs of one register tile, for the words from `first` up to `last`. Its second parts, if it
/// has any, lie `chunk_words` after the first.
struct LhsRows {
  const char* start;
  int64_t stride;
  int first, last;
};

template <typename Dot, int Rows, int Vectors>
[[gnu::noinline, gnu::flatten]] void gemm_in_registers(const Tile& tile, const Panels& all,
                                                       const LhsRows& rows, int row, int vector) {
  using Accumulator = typename Dot::Accumulator;
  const LhsRows lhs = rows;
  const Panels panels = all.from(row, Rows, vector);
  char* const out = static_cast<char*>(out_at(tile, row, vector));
  const auto place = [&](int r, int v) { return out + (r * tile_columns + v * lanes) * 4; };

  Accumulator accumulators[Rows][Vectors];
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) {
    const int r = i / Vectors;
    const int v = i % Vectors;
    accumulators[r][v] = lhs.first == 0 ? Accumulator{} : load<Accumulator>(place(r, v));
  }
  const char* words = lhs.start;
  for (int64_t k = lhs.first; k < lhs.last; ++k, words += 4) {
#pragma GCC unroll 2
    for (int part = 0; part < Dot::parts; ++part) {
      // This makes the compiler load the rhs again, and not keep it in a register that it lacks.
      if (Dot::parts > 1) asm volatile("" ::: "memory");
      Words rhs[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        rhs[v] = Dot::rhs(panels.word(k, v), part);
        if (part == 0) panels.prefetch(k, v);
      }
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        const Words a = broadcast(words + r * lhs.stride + part * chunk_words * 4);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v)
          accumulators[r][v] = Dot::add(accumulators[r][v], a, rhs[v]);
      }
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i)
    store(place(i / Vectors, i % Vectors), accumulators[i / Vectors][i % Vectors]);
}

template <typename Dot, int Rows>
void gemm_rows(const Tile& tile, const Panels& panels, int row) {
  const auto multiply = [&](const LhsRows& lhs) {
    for_each_piece<registers == 32 ? 4 : 2>(
        tile.panels * panel_columns / lanes, [&]<int Vectors>(int vector, Count<Vectors>) {
          if constexpr (Vectors > 1 || lanes == panel_columns)
            gemm_in_registers<Dot, Rows, Vectors>(tile, panels, lhs, row, vector);
        });
  };
  const char* start = tile.lhs + row * tile.lhs_stride;
  if constexpr (Dot::parts == 1) {
    multiply({start + tile.first_word * 4, tile.lhs_stride, tile.first_word, tile.words});
  } else {
    alignas(64) int32_t parts[Rows][2][chunk_words];
    for (int first = tile.first_word; first < tile.words; first += chunk_words) {
      const int count = least(tile.words - first, chunk_words);
      for (int r = 0; r < Rows; ++r) {
        for (int k = 0; k < count; k += lanes) {
          const auto words = load<Words>(start + r * tile.lhs_stride + (first + k) * 4);
          store(&parts[r][0][k], Dot::lhs(words, 0));
          store(&parts[r][1][k], Dot::lhs(words, 1));
        }
      }
      multiply({reinterpret_cast<const char*>(parts), sizeof parts[0], first, first + count});
    }
  }
}

template <typename Dot>
void gemm(const Tile& tile) {
  const Panels panels(tile);
  for_each_piece<6>(
      tile.rows, [&]<int Rows>(int row, Count<Rows>) { gemm_rows<Dot, Rows>(tile, panels, row); });
}

}  // namespace
}  // namespace fusewright::microkernels
// NOLINTEND(*-avoid-c-arrays)
