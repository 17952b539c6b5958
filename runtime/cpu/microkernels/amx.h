// The microkernel for AMX, over a `Unit` that issues the tile instructions. The tests give it a
// software model.
//
// Tiles 0 to 3 are 2 x 2 accumulators, 4 and 5 hold 16 rows of the lhs each, and 6 and 7 hold 16
// words of a panel each. Every tile has 16 rows of 64 bytes.
#pragma once

#include <cstdint>

#include <fusewright/runtime/cpu/microkernels/microkernels.h>

namespace fusewright::microkernels {

inline constexpr int amx_rows = 16;
inline constexpr int amx_row_bytes = 64;

/// The operand of `ldtilecfg`.
struct alignas(64) AmxConfig {
  // NOLINTBEGIN(*-avoid-c-arrays)
  uint8_t palette = 1;
  uint8_t start_row = 0;
  uint8_t reserved[14] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  // NOLINTEND(*-avoid-c-arrays)
};

template <typename Unit, bool TwoHigh, bool TwoWide>
void amx_accumulate(Unit& unit, const Tile& tile, int row, int panel, int words) {
  const int64_t panel_stride = int64_t{tile.words} * amx_row_bytes;
  const char* lhs = tile.lhs + row * tile.lhs_stride;
  const char* rhs = tile.rhs + panel * panel_stride;
  unit.template zero<0>();
  if (TwoWide) unit.template zero<1>();
  if (TwoHigh) unit.template zero<2>();
  if (TwoHigh && TwoWide) unit.template zero<3>();
  for (int64_t k = 0; k < words; k += amx_rows) {
    unit.template load<4>(lhs + k * 4, tile.lhs_stride);
    unit.template load<6>(rhs + k * amx_row_bytes, amx_row_bytes);
    unit.template multiply<0, 4, 6>();
    if (TwoWide) {
      unit.template load<7>(rhs + panel_stride + k * amx_row_bytes, amx_row_bytes);
      unit.template multiply<1, 4, 7>();
    }
    if (TwoHigh) {
      unit.template load<5>(lhs + amx_rows * tile.lhs_stride + k * 4, tile.lhs_stride);
      unit.template multiply<2, 5, 6>();
      if (TwoWide) unit.template multiply<3, 5, 7>();
    }
  }
  constexpr int64_t out_stride = int64_t{tile_columns} * 4;
  char* out = static_cast<char*>(tile.out) + row * out_stride + int64_t{panel} * amx_row_bytes;
  unit.template store<0>(out, out_stride);
  if (TwoWide) unit.template store<1>(out + amx_row_bytes, out_stride);
  out += amx_rows * out_stride;
  if (TwoHigh) unit.template store<2>(out, out_stride);
  if (TwoHigh && TwoWide) unit.template store<3>(out + amx_row_bytes, out_stride);
}

/// `with_vectors` adds the words that fill no tile, and takes products of so few rows that it is
/// faster.
template <typename Unit>
void amx_gemm(Unit unit, Tile tile, void (*with_vectors)(const Tile&)) {
  static constexpr AmxConfig config;
  constexpr int min_rows = 4;
  const int words = tile.rows < min_rows ? 0 : tile.words / amx_rows * amx_rows;
  if (words > 0) {
    unit.configure(config);
    for (int panel = 0; panel < tile.panels; panel += 2) {
      for (int row = 0; row < tile.rows; row += 2 * amx_rows) {
        const bool two_high = tile.rows - row > amx_rows;
        const bool two_wide = tile.panels - panel > 1;
        (two_high ? two_wide ? amx_accumulate<Unit, true, true> : amx_accumulate<Unit, true, false>
         : two_wide ? amx_accumulate<Unit, false, true>
                    : amx_accumulate<Unit, false, false>)(unit, tile, row, panel, words);
      }
    }
    unit.release();
  }
  tile.first_word = words;
  if (words < tile.words) with_vectors(tile);
}

}  // namespace fusewright::microkernels
