#include <fusewright/fusion/patterns.h>

#include <mutex>

#include <fusewright/fusion/nest.h>

namespace fusewright {
namespace {

/// From the general to the particular.
std::vector<Pattern> built_in_patterns() {
  const auto with = [](Family family) { return [=](const Group& g) { return g.has(family); }; };
  const auto nested = [](Nest nest) { return [=](const Group& g) { return g.nest == nest; }; };
  return {
      {"reindex", [](const Group&) { return true; }},
      {"elementwise", with(Family::elementwise)},
      {"gather", with(Family::gather)},
      {"opaque", with(Family::opaque)},
      {"update-in-place", [](const Group& g) { return g.anchor->op->in_place; }},
      {"concat", with(Family::join)},
      {"gather-concat", is_gather_concat},
      {"reduction", with(Family::reduction)},
      {"recurrence", with(Family::recurrence)},
      {"contraction", with(Family::contraction)},
      {"convolution", [](const Group& g) { return is_convolution(*g.anchor); }},
      {"row-reductions", nested(Nest::rows)},
      {"sibling-contractions", nested(Nest::siblings)},
      {"inverted-residual", nested(Nest::tiles)},
      {"attention", nested(Nest::attention)},
  };
}

struct Registry {
  std::mutex mutex;
  std::vector<Pattern> patterns = built_in_patterns();
};

Registry& registry() {
  static auto* const instance = new Registry;  // never destroyed, like that of the ops
  return *instance;
}

}  // namespace

bool register_pattern(Pattern pattern) {
  const std::scoped_lock lock(registry().mutex);
  registry().patterns.push_back(std::move(pattern));
  return true;
}

std::vector<Pattern> registered_patterns() {
  const std::scoped_lock lock(registry().mutex);
  return registry().patterns;
}

const Pattern* best_pattern(const std::vector<Pattern>& patterns, const Group& group) {
  const Pattern* best = nullptr;
  for (const Pattern& pattern : patterns) {
    if ((best == nullptr || pattern.bonus >= best->bonus) && pattern.matches(group))
      best = &pattern;
  }
  return best;
}

}  // namespace fusewright
