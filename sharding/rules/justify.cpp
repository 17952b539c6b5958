#include <fusewright/sharding/rules/justify.h>

#include <algorithm>
#include <array>
#include <set>

#include <fusewright/dsl/analysis/analyze.h>
#include <fusewright/sharding/rules/cases.h>

namespace fusewright::sharding {
namespace {

std::set<AxisAccess::Kind> kinds_of(const AccessMap& map, int operand, int dim) {
  std::set<AxisAccess::Kind> kinds;
  for (const Access& access : map.accesses) {
    if (access.operand == operand) kinds.insert(access.axes[dim].kind);
  }
  return kinds;
}

enum Category : uint8_t { elementwise, indexing, cross_dim, reduction, normalization };

Category classify(const Operator& op, const Case& use) {
  const AccessMap map = access_map_of(op, use);
  Random random;
  const Binding binding = op.bind(use);
  for (int operand = 0; operand < std::ssize(use.operands); ++operand) {
    if (map.family == Family::opaque && binding.draw(operand, random)) return indexing;
  }
  if (map.has(AxisAccess::data)) return indexing;
  for (int dim = 0; dim < use.operands[0].rank(); ++dim) {
    const std::set<AxisAccess::Kind> kinds = kinds_of(map, 0, dim);
    const bool is_kept =
        kinds.contains(AxisAccess::output) || kinds.contains(AxisAccess::reindexed);
    if (is_kept && kinds.size() > 1 && map.family == Family::reduction) return normalization;
  }
  if (map.family == Family::reduction || map.family == Family::contraction) return reduction;
  const auto keeps_its_place = [&](const Access& access) {
    const int added = static_cast<int>(use.output.size()) - static_cast<int>(access.axes.size());
    for (int dim = 0; dim < std::ssize(access.axes); ++dim) {
      const AxisAccess& axis = access.axes[dim];
      const bool is_own = axis.kind == AxisAccess::output && axis.axes == Axes{dim + added};
      if (!is_own && use.operands[access.operand].shape[dim] != 1) return false;
    }
    return true;
  };
  if (std::ranges::all_of(map.accesses, keeps_its_place)) return elementwise;
  const bool only_moves =
      map.family == Family::join || (map.family == Family::reindex && map.cost == 0);
  return only_moves ? indexing : cross_dim;
}

std::string phrase(const AxisAccess& axis) {
  constexpr std::array combined{"summed over", "multiplied over", "reduced by max",
                                "reduced by min"};
  switch (axis.kind) {
    case AxisAccess::output: return "read at the result's own position";
    case AxisAccess::reduced: return combined.at(static_cast<size_t>(axis.combiner));
    case AxisAccess::window: return "read through a sliding window";
    case AxisAccess::reindexed:
      return axis.axes.empty() ? "read whole" : "read at a position computed from the result's";
    case AxisAccess::constant: return "read at a fixed position";
    case AxisAccess::data: return "read at positions that are data";
    default: return "read by a stage that is not analysed, such as a recurrence";
  }
}

/// Of one dim, or with none of all.
std::string how_read(const AccessMap& map, int operand, std::optional<int> only_dim = {}) {
  std::set<std::string> phrases;
  for (const Access& access : map.accesses) {
    for (int dim = 0; access.operand == operand && dim < std::ssize(access.axes); ++dim) {
      if (only_dim.value_or(dim) == dim) phrases.insert(phrase(access.axes[dim]));
    }
  }
  if (!only_dim && phrases.size() > 1) phrases.erase(phrase({AxisAccess::output}));
  return phrases.empty() ? "read as one element" : fmt::to_string(fmt::join(phrases, " and "));
}

std::string consequence(const Claim& claim, const std::vector<std::string>& partial) {
  if (!claim.output)
    return "a rank lacks elements that its result needs, and no reduction makes up for them";
  const Placement::Kind output = claim.output->kind;
  const std::string names = fmt::to_string(fmt::join(partial, " and "));
  const bool is_cut = std::ranges::count(claim.inputs, Placement::sharded, &Placement::kind) > 0;
  if (output == Placement::sharded) return "each rank has all that its run of the result needs";
  if (output == Placement::replicated) return "the result does not depend on what is split";
  constexpr std::array combinations{"sum", "average", "maximum", "minimum"};
  const std::string whole = fmt::format("the result is the {} of the ranks' results",
                                        combinations.at(output - Placement::sum));
  if (is_cut) return fmt::format("each rank covers its own run, and {}", whole);
  if (output <= Placement::avg) {
    return fmt::format("the op is {} in {}, and {}", output == Placement::sum ? "linear" : "affine",
                       names, whole);
  }
  const bool rises = std::ranges::count(claim.inputs, *claim.output) > 0;
  return fmt::format("the op {} the order of {}, and {}", rises ? "keeps" : "reverses", names,
                     whole);
}

}  // namespace

bool reads_forbid(const AccessMap& map, int result, const Strategy& strategy) {
  const Placement::Kind kind = strategy.output.kind;
  const int dim = strategy.output.index;
  return std::ranges::any_of(map.accesses, [&](const Access& access) {
    const Placement& input = strategy.inputs[access.operand];
    if (access.result != result) return false;
    if (input.kind != Placement::sharded) {
      return kind == Placement::sharded &&
             std::ranges::any_of(access.axes, [&](const AxisAccess& read) {
               return read.kind != AxisAccess::data && read.kind != AxisAccess::opaque &&
                      std::ranges::count(read.axes, dim) > 0;
             });
    }
    const AxisAccess& read = access.axes[input.index];
    return read.kind == AxisAccess::window || read.kind == AxisAccess::data ||
           (read.kind == AxisAccess::output && strategy.output != shard(read.axes[0]));
  });
}

AccessMap access_map_of(const Operator& op, const Example& use) {
  if (op.def == nullptr) return {};
  Graph graph(Graph::Level::mid);
  return access_of(apply(graph, *op.def, use));
}

std::string category_of(const Operator& op) {
  if (op.def == nullptr) return "";
  constexpr std::array names{"elementwise", "indexing", "cross-dim", "reduction", "normalization"};
  Category category = elementwise;
  for (const Case& use : seeds_of(op)) {
    category = std::max(category, classify(op, use));
  }
  return names.at(category);
}

std::string justify(const Operator& op, const Case& use, const Claim& claim) {
  if (op.def == nullptr) return "It held on every case that was tried.";
  const AccessMap map = access_map_of(op, use);
  std::vector<std::string> reads;
  std::vector<std::string> partial;
  for (int i = 0; i < std::ssize(claim.inputs); ++i) {
    const Placement& input = claim.inputs[i];
    if (input.kind == Placement::sharded) {
      reads.push_back(fmt::format("The sharded dim of {} is {}.", op.operand(i),
                                  how_read(map, i, input.index)));
    } else if (input.is_partial()) {
      partial.push_back(op.operand(i));
      reads.push_back(fmt::format("Operand {} is {}.", op.operand(i), how_read(map, i)));
    }
  }
  if (reads.empty()) reads.emplace_back("No input is indexed by the sharded dim of the result.");
  return fmt::format("{} {} {}.", fmt::join(reads, " "),
                     map.has(AxisAccess::opaque) ? "On every case that was tried," : "So",
                     consequence(claim, partial));
}

std::string describe_reads(const Operator& op, const Case& use) {
  if (op.def == nullptr) return "";
  const AccessMap map = access_map_of(op, use);
  std::string text;
  for (int i = 0; i < std::ssize(use.operands); ++i) {
    for (int dim = 0; dim < use.operands[i].rank(); ++dim) {
      text += fmt::format("- dim {} of {} is {}\n", dim, op.operand(i), how_read(map, i, dim));
    }
  }
  return text;
}

}  // namespace fusewright::sharding
