// Bayesian optimisation. A Gaussian process models the logarithm of the time as the sum of an
// effect of each knob alone and one of all together, where values that are near in ratio act alike.
#include <fusewright/schedules/search.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>
#include <set>

namespace fusewright {
namespace {

using Vector = std::vector<double>;

constexpr size_t max_considered = 2048;
constexpr size_t max_modelled = 200;
constexpr double noise = 0.02;  // as a share of the variance
constexpr double slowest = 2;   // times the best; how much slower still tells nothing

Vector point_of(const Knobs& knobs, const Config& config) {
  Vector point;
  for (const auto& [name, values] : knobs) {
    point.push_back(std::asinh(config.contains(name) ? config.at(name) : values[0]));
  }
  return point;
}

double covariance(const Vector& a, const Vector& b) {
  double alone = 0;
  double together = 1;
  for (size_t i = 0; i < a.size(); ++i) {
    const double alike = std::exp(-std::abs(a[i] - b[i]));
    alone += alike / static_cast<double>(a.size());
    together *= alike;
  }
  return (alone + together) / 2;
}

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// It grows by a row of the Cholesky factor of the covariances for each observation.
class Process {
 public:
  void observe(const Vector& point, double value) {
    Vector row = solve(point);
    const double diagonal = std::sqrt(1 + noise - dot(row, row));
    solved_values_.push_back((value - dot(row, solved_values_)) / diagonal);
    row.push_back(diagonal);
    rows_.push_back(std::move(row));
    points_.push_back(point);
  }

  [[nodiscard]] double expected_improvement(const Vector& point, double best) const {
    const Vector row = solve(point);
    const double spread = std::sqrt(std::max(1 - dot(row, row), 1e-9));
    const double z = (best - dot(row, solved_values_)) / spread;
    const double density = std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    return spread * (z * std::erfc(-z / std::numbers::sqrt2) / 2 + density);
  }

 private:
  [[nodiscard]] Vector solve(const Vector& point) const {
    Vector row;
    for (size_t i = 0; i < points_.size(); ++i) {
      row.push_back((covariance(point, points_[i]) - dot(row, rows_[i])) / rows_[i][i]);
    }
    return row;
  }

  std::vector<Vector> points_, rows_;
  Vector solved_values_;
};

}  // namespace

Config defaults_of(const Knobs& knobs) {
  Config config;
  for (const auto& [name, values] : knobs) config[name] = values[0];
  return config;
}

std::vector<Config> settings_of(const Knobs& knobs, size_t most, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Config> settings{{}};
  for (const auto& [name, values] : knobs) {
    std::vector<Config> longer;
    for (Config& config : settings) {
      for (const int value : std::set(values.begin(), values.end())) {
        config[name] = value;
        longer.push_back(config);
      }
    }
    std::ranges::shuffle(longer, random);
    longer.resize(std::min(longer.size(), most));
    settings = std::move(longer);
  }
  return settings;
}

std::optional<Config> propose(const Knobs& knobs, const std::vector<Observation>& seen,
                              uint64_t seed) {
  std::set<Config> tried;
  for (const Observation& each : seen) tried.insert(each.config);
  if (!tried.contains(defaults_of(knobs))) return defaults_of(knobs);
  std::vector<Config> open = settings_of(knobs, max_considered, seed * 1000 + seen.size());
  std::erase_if(open, [&](const Config& config) { return tried.contains(config); });
  if (open.empty()) return std::nullopt;

  std::vector<Observation> modelled = seen;
  std::ranges::sort(modelled, {}, &Observation::relative);
  modelled.resize(std::min(modelled.size(), max_modelled));
  const double best = std::min(modelled[0].relative, 1.0);
  Vector values;
  for (const Observation& each : modelled)
    values.push_back(std::log(std::min(each.relative / best, slowest)));
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  for (double& value : values) value -= mean;
  const double deviation = std::max(std::sqrt(dot(values, values) / count), 0.01);
  Process process;
  for (size_t i = 0; i < values.size(); ++i) {
    process.observe(point_of(knobs, modelled[i].config), values[i] / deviation);
  }

  Vector promise;
  for (const Config& config : open) {
    promise.push_back(process.expected_improvement(point_of(knobs, config), values[0] / deviation));
  }
  return open[std::ranges::max_element(promise) - promise.begin()];
}

}  // namespace fusewright
