#include <algorithm>
#include <nlohmann/json.hpp>

#include <fusewright/sharding/planner/usage.h>

namespace fusewright::sharding {
namespace {

using PlanJson = nlohmann::ordered_json;

const char* collective_name(const Placement& from, const Placement& to) {
  const bool to_all = to == Placement{};
  if (from.is_partial()) return to_all ? "all-reduce" : "reduce-scatter";
  if (to.kind == Placement::halo && from == shard(to.index)) return "halo exchange";
  return to_all ? "all-gather" : "all-to-all";
}

/// Both forms of a plan, in the order in which things happen.
class Listing {
 public:
  explicit Listing(const ShardPlan& plan) : world_(plan.options.ranks) { add(plan.main, ""); }

  std::string text;
  PlanJson values = PlanJson::array();
  PlanJson collectives = PlanJson::array();
  PlanJson without_rules = PlanJson::array();

 private:
  void add(const GraphPlan& plan, const std::string& indent) {
    for (size_t i = 0; i < plan.steps.size(); ++i) {
      const GraphPlan::Step& step = plan.steps[i];
      for (const Round& round : step.rounds) {
        for (const Move& move : round) add(move, plan.sizes, indent);
      }
      if (i == plan.graph->nodes().size()) break;
      for (const TensorType& type : step.choice.totals) {
        add_collective(plan.graph->nodes()[i].name + "/totals", box_of(type, plan.sizes), shard(0),
                       {}, indent);
      }
      for (const Value& value : plan.graph->nodes()[i].results()) add(value, step, indent);
      for (const GraphPlan& region : step.regions) add(region, indent + "  ");
    }
  }

  void add(Value value, const GraphPlan::Step& step, const std::string& indent) {
    const Node& node = value.node();
    const Placement& placement = step.choice.outputs[value.index()];
    const std::string maker = node.op != nullptr ? node.op->name
                              : node.constant    ? "weight"
                                                 : "input";
    text +=
        fmt::format("{:<7} {}{} {:?}: {}{}{}\n", to_string(placement), indent, maker, value.label(),
                    value.type(), step.choice.method == Choice::rewritten ? ", by its rewrite" : "",
                    step.lacks_rules ? ", which has no rule" : "");
    values.push_back({{"name", value.label()},
                      {"op", maker},
                      {"type", fusewright::to_string(value.type())},
                      {"placement", to_string(placement)}});
    if (step.lacks_rules) without_rules.push_back(value.label());
  }

  void add(const Move& move, const Dim::Bindings& sizes, const std::string& indent) {
    const auto& [value, from, to] = move;
    if (!move.is_collective()) {
      if (!value.node().constant)
        text += fmt::format("{:<7} {}  own part of {:?}\n", to_string(to), indent, value.label());
      return;
    }
    add_collective(value.label(), box_of({move.dtype(), value.shape()}, sizes), from, to, indent);
  }

  void add_collective(const std::string& label, const runtime::Box& whole, const Placement& from,
                      const Placement& to, const std::string& indent) {
    const char* kind = collective_name(from, to);
    int64_t bytes = 0;
    for (int rank = 0; rank < world_; ++rank)
      bytes += traffic_of(whole, from, to, world_, rank).sent;
    text += fmt::format("{:<7} {}  {} of {:?} from {}: {}\n", to_string(to), indent, kind, label,
                        from, bytes_text(bytes));
    collectives.push_back({{"kind", kind},
                           {"value", label},
                           {"from", to_string(from)},
                           {"to", to_string(to)},
                           {"bytes", bytes}});
  }

  int world_;
};

}  // namespace

std::string to_string(const ShardPlan& plan) {
  const Listing listing(plan);
  std::string text = listing.text + fmt::format("\n{:<12}{:>10}{:>10}{:>10}\n", "rank", "weights",
                                                "tensors", "sent");
  for (auto first = plan.usage.begin(); first != plan.usage.end();) {
    const auto row = [](const Usage& usage) {
      return fmt::format("{:>10}{:>10}{:>10}\n", bytes_text(usage.weights),
                         bytes_text(usage.tensors), bytes_text(usage.sent));
    };
    const auto last = std::find_if(first, plan.usage.end(),
                                   [&](const Usage& usage) { return row(usage) != row(*first); });
    const int64_t rank = first - plan.usage.begin();
    text += fmt::format("{:<12}{}",
                        last - first == 1 ? fmt::to_string(rank)
                                          : fmt::format("{}-{}", rank, rank + (last - first) - 1),
                        row(*first));
    first = last;
  }
  text += fmt::format("\nCollectives: {}. The figures are predictions for one call",
                      listing.collectives.size());
  if (const auto free = plan.main.graph->symbols(); !free.empty()) {
    text += fmt::format(", with {} at {}", fmt::join(free, " and "), typical_extent);
  }
  return text + ".\n";
}

std::string to_json(const ShardPlan& plan) {
  const Listing listing(plan);
  PlanJson json{{"values", listing.values},
                {"collectives", listing.collectives},
                {"without_rules", listing.without_rules}};
  for (const auto& [weights, tensors, sent] : plan.usage) {
    json["ranks"].push_back(
        {{"weight_bytes", weights}, {"tensor_bytes", tensors}, {"sent_bytes", sent}});
  }
  return json.dump(2, ' ', false, PlanJson::error_handler_t::replace) + "\n";
}

}  // namespace fusewright::sharding
