#include <fusewright/schedules/cpu/winograd/axis.h>

#include <ranges>

namespace fusewright::winograd {
namespace {

/// How many times the bytes of the weights their transform may take.
constexpr double max_growth = 4;
/// The error is the product of those of the axes, and grows quickly with the points.
constexpr int max_points_in_tile = 36;

double products_per_output(const Axis& axis) {
  return static_cast<double>(axis.products()) / axis.transforms.outputs;
}

}  // namespace

int Axis::pieces() const { return phases() * ((taps - 1) / (phases() * transforms.taps) + 1); }

Dim Axis::tiles() const {
  const int span = transforms.outputs * spacing();
  return spacing() == 1 ? ceil_div(extent, span)
                        : extent / span * spacing() + min(extent % span, spacing());
}

Expr Axis::output(const Expr& tile, const Expr& j) const {
  if (spacing() == 1) return tile * transforms.outputs + j;
  return (tile / spacing() * transforms.outputs + j) * spacing() + tile % spacing();
}

Expr Axis::tap(const Expr& piece, const Expr& j) const {
  if (pieces() == 1) return j;
  return (piece / phases() * transforms.taps + j) * phases() + piece % phases();
}

Expr Axis::input(const Expr& tile, const Expr& piece, const Expr& j) const {
  const Expr place = pixel(output(tile, j), tap(piece, 0));
  return is_ragged() || has_spare_taps() ? Halide::min(place, pixels() - 1) : place;
}

std::vector<Axis> axes_of(const Shape& extents, const Shape& taps,
                          const std::vector<int64_t>& strides,
                          const std::vector<int64_t>& dilations) {
  constexpr int64_t max_step = 1 << 12;  // keeps the span of a tile far within 32 bits
  std::vector<Axis> axes;
  for (size_t i = 0; i < taps.size(); ++i) {
    const int64_t stride = strides.empty() ? 1 : strides[i];
    const int64_t dilation = dilations.empty() ? 1 : dilations[i];
    if (!taps[i].is_constant() || taps[i] == 0 || std::min(stride, dilation) > 1 ||
        std::max({stride, dilation, taps[i].value()}) > max_step) {
      return {};
    }
    axes.push_back({extents[i], static_cast<int>(taps[i].value()), static_cast<int>(stride),
                    static_cast<int>(dilation)});
  }
  return axes;
}

std::vector<Axis> with_transforms(std::vector<Axis> axes, int points) {
  int transformed = 0;
  int points_in_tile = 1;
  double growth = 1;
  for (Axis& axis : std::views::reverse(axes)) {
    // Of two that save as much, the longer pieces take fewer bytes.
    for (int taps = points - 1; taps >= 2 && transformed < 2; --taps) {
      Axis other = axis;
      other.transforms = {points, taps};
      if (products_per_output(other) < products_per_output(axis)) axis = other;
    }
    transformed += axis.is_transformed() ? 1 : 0;
    points_in_tile *= axis.transforms.points;
    growth *= static_cast<double>(axis.products()) / axis.taps;
  }
  if (transformed == 0 || points_in_tile > max_points_in_tile || growth > max_growth) return {};
  return axes;
}

}  // namespace fusewright::winograd
