#include <fusewright/dsl/analysis/access_map.h>

#include <algorithm>
#include <array>

namespace fusewright {
namespace {

std::string to_string(const AxisAccess& access) {
  std::vector<std::string> variables;
  variables.reserve(access.axes.size());
  for (const int axis : access.axes) variables.push_back(fmt::format("i{}", axis));
  const std::string list = fmt::to_string(fmt::join(variables, ", "));
  switch (access.kind) {
    case AxisAccess::output: return variables[0];
    case AxisAccess::reduced: return name_of(access.combiner);
    case AxisAccess::window: return fmt::format("window({}, {})", list, name_of(access.combiner));
    case AxisAccess::reindexed: return fmt::format("f({})", list);
    case AxisAccess::constant: return "constant";
    case AxisAccess::data: return fmt::format("data({})", list);
    default: return "opaque";
  }
}

}  // namespace

bool AccessMap::has(AxisAccess::Kind kind) const {
  return std::ranges::any_of(accesses, [&](const Access& access) {
    return std::ranges::count(access.axes, kind, &AxisAccess::kind) > 0;
  });
}

const char* name_of(Combiner combiner) {
  constexpr std::array names{"sum", "product", "max", "min"};
  return names.at(static_cast<size_t>(combiner));
}

const char* name_of(Family family) {
  constexpr std::array names{"elementwise", "reindex",     "gather",     "join",
                             "reduction",   "contraction", "recurrence", "opaque"};
  return names.at(static_cast<size_t>(family));
}

std::string to_string(const AccessMap& map) {
  std::string text = fmt::format("{}:", name_of(map.family));
  for (const Access& access : map.accesses) {
    std::vector<std::string> axes;
    axes.reserve(access.axes.size());
    for (const AxisAccess& axis : access.axes) axes.push_back(to_string(axis));
    text += fmt::format(" #{}[{}]", access.operand, fmt::join(axes, ", "));
  }
  return text;
}

}  // namespace fusewright
