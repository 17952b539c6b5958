// Chooses between the direct sum and the sizes of Winograd's tiles. A cost counts multiply-adds,
// for one channel and one filter of one image.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include <fusewright/schedules/cpu/winograd/loops.h>
#include <fusewright/schedules/families.h>

namespace fusewright {
namespace winograd {
namespace {

/// To read a weight from memory takes as long as to use it so many times.
constexpr int uses_to_hide_a_read = 10;
/// What it costs to transform one point of the input, and one of the products.
constexpr double input_cost = 10;
constexpr double output_cost = 8;
/// The same for one point of a filter that is no constant, which is also stored and read again.
constexpr int filter_cost = 20;
/// The direct sum may skip zeros, and needs no pass that looks for tiles to repair.
constexpr double least_saving = 1.15;
/// What a symbol is in a call that takes one chunk of a stream.
constexpr int short_extent = 4;

/// The ways to tile, by the value of their knob: the outputs that a tile has of a filter of 3 taps.
std::map<int, std::vector<Axis>> tilings_of(const std::vector<Axis>& axes) {
  std::map<int, std::vector<Axis>> tilings;
  for (const int outputs : {2, 4, 6}) {
    if (std::vector<Axis> tiled = with_transforms(axes, outputs + 2); !tiled.empty())
      tilings[outputs] = std::move(tiled);
  }
  return tilings;
}

int least_batch(const Kernel& k) {
  return static_cast<int>(std::max(typical_value(k.shape()[0], 1), 1.0));
}

/// With `least_tiles`, fewer take no less time. It is in 64ths.
Dim cost_of(const Problem& problem, int least_tiles) {
  const double transforms = input_cost / typical_value(problem.filters) +
                            output_cost / typical_value(problem.pieces * problem.channels);
  const bool is_direct = problem.points == Shape{1, 1};
  const double factor = is_direct ? 1 : (1 + transforms) * least_saving;
  const int for_filters =
      is_direct || problem.has_constant_weights() ? 0 : 64 * filter_cost / least_batch(problem.k);
  return product(problem.sizes(&Axis::products)) *
         (max(product(problem.sizes(&Axis::tiles)), least_tiles) * std::lround(64 * factor) +
          for_filters);
}

}  // namespace
}  // namespace winograd

bool has_winograd_tiles(const Shape& taps, const std::vector<int64_t>& strides,
                        const std::vector<int64_t>& dilations) {
  return !winograd::tilings_of(winograd::axes_of(taps, taps, strides, dilations)).empty();
}

void schedule_winograd(Kernel& k, const Stage& sums, int64_t groups,
                       const std::vector<int64_t>& strides, const std::vector<int64_t>& dilations) {
  using namespace winograd;
  const Shape depth = sums.reduction.value().extents();
  const int channel = static_cast<int>(depth.size()) - 1;
  const std::vector<Axis> axes = axes_of(only(k.shape(), axis_range(1, channel + 1)),
                                         without(depth, {channel}), strides, dilations);
  const std::map<int, std::vector<Axis>> tilings = tilings_of(axes);
  if (tilings.empty()) return schedule_convolution(k, sums, groups);

  const auto problem = [&](int tile) {
    return Problem(k, sums, groups, tile == 1 ? axes : tilings.at(tile));
  };
  // A signal is taken to be as long as an image has pixels.
  const int typical = axes.size() == 1 ? typical_extent * typical_extent : typical_extent;
  std::multimap<double, int> by_cost;
  for (const auto& [tile, unused] : tilings)
    by_cost.emplace(typical_value(cost_of(problem(tile), uses_to_hide_a_read), typical), tile);
  std::vector<int> tiles;
  tiles.reserve(by_cost.size() + 1);
  for (const auto& [unused, tile] : by_cost) tiles.push_back(tile);
  const auto speedup = [&](int least_tiles) {
    return typical_value(cost_of(problem(1), least_tiles), typical) /
           typical_value(cost_of(problem(tiles[0]), least_tiles), typical);
  };
  // Transforms of two axes are worth their bytes if a large batch gains more than the least loses.
  const bool has_two_axes = problem(tiles[0]).points[0] != 1;
  const bool pays =
      has_two_axes ? speedup(0) * std::min(speedup(uses_to_hide_a_read / least_batch(k)), 1.0) > 1
                   : speedup(uses_to_hide_a_read) > 1;
  tiles.insert(pays ? tiles.end() : tiles.begin(), 1);
  const int tile = k.knob("winograd_tile", tiles);

  // A chunk of a stream, or an image not much wider than a dilation, is faster by the direct sum.
  // So is an image too small to repay the transform of the filters in each call.
  const bool is_dilated =
      std::ranges::any_of(axes, [](const Axis& axis) { return axis.dilation > 1; });
  const bool is_tuned = std::ranges::any_of(std::array{"winograd_tile", "tile_rows", "block_tiles"},
                                            [&](const char* knob) { return k.is_set(knob); });
  const int least_tiles = has_two_axes ? 0 : uses_to_hide_a_read;
  const Dim saving = cost_of(problem(1), least_tiles) - cost_of(problem(tiles[0]), least_tiles);
  const bool may_lose = !is_tuned &&
                        (is_dilated || !has_two_axes || !problem(1).has_constant_weights()) &&
                        typical_value(saving, short_extent) < 0;
  if (tile != 1 && may_lose) k.trace().allow_predicates(1);
  if (tile == 1 || (may_lose && !k.trace().when(saving)))
    return schedule_convolution(k, sums, groups);
  schedule(problem(tile));
}

}  // namespace fusewright
