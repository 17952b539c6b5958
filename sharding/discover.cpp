#include <fusewright/sharding/discover.h>

#include <algorithm>
#include <set>

#include <fusewright/sharding/rules/simulation.h>

namespace fusewright::sharding {
namespace {

const std::vector<int> worlds{2, 3, 4};
constexpr size_t max_combinations = 256;

bool splits_evenly(const Case& use, const Strategy& strategy, int world) {
  const auto even = [&](const Shape& shape, const Placement& placement) {
    return placement.kind != Placement::sharded || shape[placement.index].value() % world == 0;
  };
  for (size_t i = 0; i < use.operands.size(); ++i) {
    if (!even(use.operands[i].shape, strategy.inputs[i])) return false;
  }
  return even(use.output, strategy.output);
}

Discovery discover(const Operator& op, const Case& use) {
  std::map<int, std::vector<Strategy>> found;
  std::set<Strategy> all;
  for (const int world : worlds) {
    found[world] = Simulation(op, use, world).strategies();
    all.insert(found[world].begin(), found[world].end());
  }
  Discovery discovery{use};
  for (const Strategy& strategy : all) {
    std::vector<int> held;
    std::vector<int> even;
    for (const int world : worlds) {
      if (follows(found[world], strategy)) held.push_back(world);
      if (splits_evenly(use, strategy, world)) even.push_back(world);
    }
    if (held == worlds) {
      discovery.valid.push_back(strategy);
    } else {
      (held == even ? discovery.even_only : discovery.some_worlds)[strategy] = held;
    }
  }
  return discovery;
}

}  // namespace

Discovery discover_strategies(const Operator& op, const std::vector<Shape>& shapes,
                              const Attrs& kwargs) {
  return discover(op, op.resolve(shapes, kwargs));
}

std::vector<Attr> all_values(const Attribute& kwarg, int rank) {
  std::vector<Attr> values;
  // Beyond five axes, lists and orders are too many to try.
  Axes axes = axis_range(0, std::min(rank, 5));
  switch (kwarg.kind) {
    case Attribute::flag: return {int64_t{0}, int64_t{1}};
    case Attribute::choice: return {kwarg.choices.begin(), kwarg.choices.end()};
    case Attribute::result_axis: values.emplace_back(int64_t{rank}); [[fallthrough]];
    case Attribute::axis:
      for (int64_t axis = rank; axis-- > 0;) values.insert(values.begin(), axis);
      break;
    case Attribute::axes:
      for (unsigned set = 1; set < 1U << axes.size(); ++set) {
        Shape list;
        std::ranges::copy_if(axes, std::back_inserter(list),
                             [&](int a) { return (set >> a & 1U) != 0; });
        values.emplace_back(list);
      }
      std::ranges::stable_sort(values, {},
                               [](const Attr& list) { return std::get<Shape>(list).size(); });
      break;
    case Attribute::order:
      do {
        const Axes order = joined(axes, axis_range(static_cast<int>(axes.size()), rank));
        values.emplace_back(Shape(order.begin(), order.end()));
      } while (std::ranges::next_permutation(axes).found);
      break;
    default: break;
  }
  return values;
}

KwargValues kwargs_to_sweep(const Operator& op, const std::vector<Shape>& shapes,
                            const Attrs& fixed) {
  KwargValues values;
  for (const Attribute& kwarg : op.kwargs) {
    std::vector<Attr> all =
        all_values(kwarg, shapes.empty() ? 0 : static_cast<int>(shapes[0].size()));
    if (!all.empty() && !fixed.contains(kwarg.name)) values[kwarg.name] = std::move(all);
  }
  return values;
}

KwargsSweep discover_strategies_with_kwargs_sweep(const Operator& op,
                                                  const std::vector<Shape>& shapes,
                                                  const Attrs& fixed, KwargValues values) {
  if (values.empty()) values = kwargs_to_sweep(op, shapes, fixed);
  std::vector<Attrs> combinations{fixed};
  for (const auto& [name, choices] : values) {
    require(combinations.size() * choices.size() <= max_combinations,
            "{}: the keyword arguments have over {} combinations of values; fix some", op.name,
            max_combinations);
    std::vector<Attrs> longer;
    for (const Attrs& start : combinations) {
      for (const Attr& value : choices) longer.emplace_back(start)[name] = value;
    }
    combinations = std::move(longer);
  }

  KwargsSweep sweep;
  std::string refusal = fmt::format("{}: a keyword argument has no value to try", op.name);
  for (const Attrs& kwargs : combinations) {
    std::optional<Case> use;
    try {
      use = op.resolve(shapes, kwargs);
    } catch (const Error& error) {
      refusal = error.what();
    }
    if (use) sweep.dependent.push_back(discover(op, *use));
  }
  require(!sweep.dependent.empty(), "{}", refusal);

  sweep.always = sweep.dependent[0].valid;
  for (const Discovery& each : sweep.dependent) {
    std::erase_if(sweep.always, [&](const Strategy& s) { return !follows(each.valid, s); });
  }
  for (Discovery& each : sweep.dependent) {
    std::erase_if(each.valid,
                  [&](const Strategy& s) { return std::ranges::binary_search(sweep.always, s); });
  }
  return sweep;
}

}  // namespace fusewright::sharding
