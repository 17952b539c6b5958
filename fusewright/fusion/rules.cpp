#include <fusewright/fusion/rules.h>

#include <algorithm>
#include <ranges>
#include <set>

namespace fusewright {
namespace {

// Arithmetic that costs less to repeat than a round trip through memory does. Inlining tanh into a
// matrix product, at the other extreme, made it 14 times slower.
constexpr int cheap_operations = 8;

bool contains(Nodes nodes, const Node& node) { return std::ranges::count(nodes, &node) > 0; }

bool counts_as_op(const Node* node) {
  return !is_free(*node) && node->access.family != Family::gather;
}

std::optional<std::string> refuse_size(int64_t ops, const FusionOptions& options) {
  if (ops <= options.max_fusion_ops) return std::nullopt;
  return fmt::format("the group would have {} ops, and max_fusion_ops is {}", ops,
                     options.max_fusion_ops);
}

std::optional<std::string> refuse_control(Nodes members) {
  const auto found =
      std::ranges::find_if(members, [](const Node* n) { return n->control.has_value(); });
  if (found == members.end()) return std::nullopt;
  return fmt::format("nothing fuses across the border of {}", (*found)->describe());
}

/// Whether the group evaluates some element of `producers` more than once.
bool is_reread(Nodes producers, Nodes consumers) {
  std::set<const Node*> reread;
  std::map<Value, int> places;  // at which the group reads a value, other than one to one
  for (const Node* consumer : std::views::reverse(consumers)) {
    for (const Access& access : consumer->access.accesses) {
      const Value operand = consumer->operands[access.operand];
      // A join that repeats a part does no more work than its size implies.
      const bool again =
          !access.one_to_one && consumer->access.family != Family::join && places[operand]++ > 0;
      if (access.repeats || again || reread.contains(consumer)) reread.insert(&operand.node());
    }
  }
  return std::ranges::any_of(producers, [&](const Node* node) { return reread.contains(node); });
}

/// The arithmetic between `producers` and memory or an anchor, themselves included.
int inlined_cost(Nodes producers, Nodes consumers) {
  std::set<const Node*> path(producers.begin(), producers.end());
  for (const Node* consumer : consumers) {
    const auto on_path = [&](Value operand) { return path.contains(&operand.node()); };
    if (is_anchor(*consumer) || !is_reread({{consumer}}, consumers)) continue;
    if (std::ranges::any_of(consumer->operands, on_path)) path.insert(consumer);
  }
  int cost = 0;
  for (const Node* node : path) cost += node->access.cost;
  return cost;
}

}  // namespace

bool is_anchor(const Node& node) {
  const Family family = node.access.family;
  const auto same_shape = [&](const TensorType& type) { return type.shape == node.types[0].shape; };
  return node.op->schedule != nullptr || !std::ranges::all_of(node.types, same_shape) ||
         (family != Family::elementwise && family != Family::reindex && family != Family::gather);
}

bool is_pointwise(const Node& node) {
  return node.access.family == Family::elementwise && !is_anchor(node) && !node.is_view();
}

bool is_free(const Node& node) {
  return node.is_view() ||
         (node.access.family == Family::reindex && node.access.cost == 0 && !is_anchor(node));
}

std::optional<std::string> refuse_merge(Nodes members, const FusionOptions& options) {
  if (auto reason = refuse_control(members)) return reason;
  const Node* anchor = nullptr;
  for (const Node* member : members) {
    if (!is_anchor(*member)) continue;
    if (anchor != nullptr) {
      return fmt::format("{} and {} each need a loop nest of their own", anchor->describe(),
                         member->describe());
    }
    anchor = member;
  }
  if (anchor != nullptr) {
    const auto inside = [&](Value operand) { return contains(members, operand.node()); };
    if (std::ranges::any_of(anchor->operands, inside)) {
      return fmt::format("the value is needed both before and after {}", anchor->describe());
    }
    // A schedule tiles the shape of the op's first result.
    for (const Node* member : members) {
      if (member->types[0].shape == anchor->types[0].shape) continue;
      return fmt::format("only the first result of {} takes an epilogue", anchor->describe());
    }
  }
  return refuse_size(std::ranges::count_if(members, counts_as_op), options);
}

std::optional<std::string> refuse_prologue(Nodes producers, Nodes consumers,
                                           const FusionOptions& options) {
  if (auto reason = refuse_control(consumers)) return reason;
  if (std::ranges::all_of(producers, [](const Node* node) { return is_free(*node); })) {
    return std::nullopt;
  }
  if (is_reread(producers, consumers)) {
    const auto looks_up = [](const Node* node) { return node->access.family == Family::gather; };
    if (std::ranges::any_of(producers, looks_up)) {
      return "the consumer reads each element many times, and would repeat the lookup";
    }
    if (const int cost = inlined_cost(producers, consumers); cost > cheap_operations) {
      return fmt::format(
          "the consumer reads each element many times, and would repeat {} operations", cost);
    }
  }
  // Each part of a join is a loop of its own, so the parts do not add up.
  const auto joins = [](const Node* node) { return node->access.family == Family::join; };
  if (std::ranges::any_of(consumers, joins)) return std::nullopt;
  return refuse_size(std::ranges::count_if(producers, counts_as_op) +
                         std::ranges::count_if(consumers, counts_as_op),
                     options);
}

std::string refuse_epilogue(const Node& anchor, const Node& consumer) {
  if (auto reason = refuse_control({{&anchor, &consumer}})) return *reason;
  return is_anchor(consumer) ? "each needs a loop nest of its own"
                             : "the producer's kernel has a loop nest of its own, and the consumer "
                               "does not read it one to one";
}

}  // namespace fusewright
