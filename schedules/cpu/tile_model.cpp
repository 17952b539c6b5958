// A step along K of a tile with h rows and v vectors of columns takes h v multiply-adds, and h + v
// loads.
#include <algorithm>
#include <cmath>

#include <fusewright/schedules/loops.h>
#include <fusewright/schedules/products.h>

namespace fusewright {
namespace {

/// Loads run beside the multiply-adds, but take issue slots and miss the cache.
constexpr double cost_of_a_load = 0.25;

/// The share of the tiles' extent that is in use.
double filled(const Dim& extent, int tile) {
  return extent.is_constant() && extent != 0
             ? typical_value(extent) / typical_value(ceil_div(extent, tile) * tile)
             : 1;
}

std::vector<int> with_default(std::vector<int> values, int first) {
  std::ranges::stable_partition(values, [&](int value) { return value == first; });
  return values;
}

}  // namespace

RegisterTile choose_register_tile(Kernel& k, const Dim& rows, const Dim& panels,
                                  int vectors_in_panel) {
  const int registers = k.isa() >= Isa::avx512 ? 32 : 16;
  const std::vector heights = k.isa() == Isa::baseline ? std::vector{2, 3} : std::vector{6, 4, 8};
  const std::vector widths = k.isa() >= Isa::avx512 || vectors_in_panel == 1
                                 ? std::vector{4, 2, 3, 1, 5}
                                 : std::vector{1, 2, 4};
  RegisterTile best{heights[0], widths[0]};
  double least = INFINITY;
  for (const int width : widths) {
    for (const int height : heights) {
      const int h = at_most(height, rows);
      const int w = at_most(width, panels);
      const int v = w * vectors_in_panel;
      // The sums must leave registers for one row of the panels and a broadcast. The last rows of a
      // block have a lower tile, and so waste nothing.
      if (h * v + v + 1 > registers) continue;
      const double cost = (std::max(h * v, sums_in_flight) + cost_of_a_load * (h + v)) /
                          (h * v * filled(panels, w));
      if (cost < least) std::tie(least, best) = std::pair(cost, RegisterTile{height, width});
    }
  }
  return {at_most(k.knob("tile_rows", with_default(heights, best.height)), rows),
          at_most(k.knob("tile_panels", with_default(widths, best.width)), panels)};
}

}  // namespace fusewright
