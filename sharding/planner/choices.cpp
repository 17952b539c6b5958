#include <fusewright/sharding/planner/choices.h>

#include <algorithm>
#include <set>

#include <fusewright/dsl/rewrite.h>
#include <fusewright/sharding/derived/halo.h>
#include <fusewright/sharding/derived/segments.h>
#include <fusewright/sharding/planner/builtin_rules.h>
#include <fusewright/sharding/planner/local.h>
#include <fusewright/sharding/planner/sharded_method.h>
#include <fusewright/sharding/rules/justify.h>

namespace fusewright::sharding {
namespace {

constexpr int rewrite_cases = 6;

/// Conditions compare extents with each other, with 1, and with multiples of the number of ranks.
/// So they are put to sizes that are all alike, all different, and 1 for each symbol in turn.
std::vector<Dim::Bindings> samples_for(const Node& node, int world) {
  std::set<std::string> symbols = node.symbols();
  for (const Value& operand : node.operands) {
    for (const Dim& extent : operand.shape()) symbols.merge(extent.symbols());
  }
  if (symbols.empty()) return {{}};
  std::vector<Dim::Bindings> samples(5);
  int64_t k = 0;
  for (const std::string& symbol : symbols) {
    samples[0][symbol] = 1;
    samples[1][symbol] = 2;
    samples[2][symbol] = world;
    samples[3][symbol] = 7 + world * ++k;
    samples[4][symbol] = 1 + world * (40 - k % 32);
  }
  const Dim::Bindings distinct = samples[3];
  for (const std::string& symbol : symbols) samples.emplace_back(distinct)[symbol] = 1;
  return samples;
}

Facts facts_at(const Names& names, const Node& node, int result, const Dim::Bindings& sizes,
               int world) {
  Case use{{.attrs = substitute(node.attrs, sizes)}, substitute(node.types[result].shape, sizes)};
  use.attrs[result_kwarg] = int64_t{result};
  for (const Value& x : node.operands)
    use.operands.push_back({x.dtype(), substitute(x.shape(), sizes)});
  return {names, use, world};
}

/// Rules are found on finite, real numbers. Integers would round a mean, and a replicated infinity
/// would turn the parts of a product into NaN.
bool suits_all_values(const Node& node, const Choice& choice) {
  const bool takes_parts = std::ranges::any_of(choice.inputs, &Placement::is_partial);
  for (size_t i = 0; i < node.operands.size() && takes_parts; ++i) {
    if (choice.inputs[i] == Placement{} && is_float(node.operands[i].dtype())) return false;
  }
  for (size_t i = 0; i < node.types.size(); ++i) {
    const Placement& output = choice.outputs[i];
    if (output.is_partial() && !is_float(node.types[i].dtype)) return false;
    if (output.is_run() && (output.index < 0 || output.index >= node.types[i].rank())) return false;
  }
  return true;
}

/// Synthesis saw other shapes and attributes than this node's, so its own access map has a veto.
bool agrees_with_reads(const Node& node, const Choice& choice) {
  return choice.method == Choice::rewritten ||
         std::ranges::none_of(node.results(), [&](const Value& result) {
           return reads_forbid(node.access, result.index(),
                               {choice.inputs, choice.outputs[result.index()]});
         });
}

/// A rank must take its shards at all the sizes at which the unsplit op takes the whole.
bool runs_on(const Node& node, const Choice& choice, const std::vector<Dim::Bindings>& samples,
             int world, int rank) try {
  const auto accepted = [&](int ranks, int own) {
    Graph graph = node.graph->successor(Graph::Level::mid);
    const Choice whole{Placements(node.operands.size()), Placements(node.types.size())};
    const Choice& taken = ranks == 1 ? whole : choice;
    apply_locally(graph, node, taken, add_local_inputs(graph, node, taken, ranks, own), ranks, own);
    std::vector<bool> verdicts;
    verdicts.reserve(samples.size());
    for (const Dim::Bindings& sizes : samples) {
      verdicts.push_back(std::ranges::all_of(graph.guards(), [&](const Guard& guard) {
        return guard.nonnegative.substitute(sizes).is_nonnegative();
      }));
    }
    return verdicts;
  };
  const std::vector<bool> here = accepted(world, rank);
  return std::ranges::count(here, false) == 0 ||
         std::ranges::equal(accepted(1, 0), here, std::less_equal());
} catch (const Error&) {
  return false;
}

/// The first rank, the last, and each whose shard is the last that is not empty.
std::set<int> distinct_ranks(const Node& node, const Choice& choice, int world) {
  std::set<int> ranks{0, world - 1};
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (choice.inputs[i].kind != Placement::sharded) continue;
    const Dim& extent = node.operands[i].shape()[choice.inputs[i].index];
    if (!extent.is_constant() || extent == 0) continue;
    ranks.insert(static_cast<int>(((extent - 1) / ceil_div(extent, world)).value()));
  }
  return ranks;
}

}  // namespace

const Choices::Rules& Choices::rules_of(const OpDef& op) {
  if (const auto known = rules_.find(&op); known != rules_.end()) return known->second;
  const std::optional<std::vector<Rule>> stored = builtin_rules(op);
  Rules rules{names_of(op), stored.value_or(std::vector<Rule>{}), rewritten_rules(op)};
  if (!stored && has_operands(op)) {
    for (const StatedRule& stated : synthesize_rules(op).rules) rules.plain.push_back(stated.rule);
  }
  for (const Rule& rule : stored ? std::vector<Rule>{} : rules.rewritten) {
    const Verdict verdict = check_rewrite(op, rule, rewrite_cases);
    require(verdict.holds(), "the method `sharded` of {}, under `{}`, {}", op.name, to_string(rule),
            to_string(op, verdict));
  }
  std::erase_if(rules.plain, [](const Rule& rule) { return !rule.output; });
  return rules_[&op] = std::move(rules);
}

bool Choices::has_rules(const OpDef& op) {
  return !rules_of(op).plain.empty() || !rules_of(op).rewritten.empty();
}

std::vector<Choice> Choices::find(const Node& node) {
  std::vector<Choice> choices{{Placements(node.operands.size()), Placements(node.types.size())}};
  if (node.operands.empty() || world_ == 1) return choices;
  const Rules& rules = rules_of(*node.op);
  const std::vector<Dim::Bindings> samples = samples_for(node, world_);
  for (const Choice::Method method : {Choice::plain, Choice::rewritten}) {
    // For each combination of inputs, the placements of as many results as have had one.
    std::map<Placements, Placements> found;
    for (int result = 0; result < std::ssize(node.types); ++result) {
      std::map<Claim, size_t> votes;
      for (const Dim::Bindings& sizes : samples) {
        const Facts facts = facts_at(rules.names, node, result, sizes, world_);
        std::set<Claim> claims;
        for (const Rule& rule : method == Choice::rewritten ? rules.rewritten : rules.plain) {
          std::ranges::copy(claims_of(rule, facts), std::inserter(claims, claims.end()));
        }
        for (const Claim& claim : claims) ++votes[claim];
      }
      for (const auto& [claim, count] : votes) {
        if (count < samples.size()) continue;
        if (node.types.size() == 1) {
          choices.push_back({claim.inputs, {claim.output.value()}, method});
        } else if (Placements& outputs = found[claim.inputs]; std::ssize(outputs) == result) {
          outputs.push_back(claim.output.value());
        }
      }
    }
    for (const auto& [inputs, outputs] : found) {
      if (outputs.size() == node.types.size()) choices.push_back({inputs, outputs, method});
    }
  }
  const auto is_unfit = [&](const Choice& choice) {
    const auto runs = [&](int rank) { return runs_on(node, choice, samples, world_, rank); };
    return !suits_all_values(node, choice) || !agrees_with_reads(node, choice) ||
           !std::ranges::all_of(distinct_ranks(node, choice, world_), runs);
  };
  choices.erase(std::remove_if(choices.begin() + 1, choices.end(), is_unfit), choices.end());
  return joined(joined(choices, halo_choices(node, world_)), segmented_choices(node, world_));
}

const std::vector<Choice>& Choices::of(const Node& node) {
  std::string key = node.op->name;
  for (const Value& operand : node.operands) key += " " + fusewright::to_string(operand.type());
  for (const auto& [name, value] : node.attrs) key += ";" + fusewright::to_string(value);
  const auto known = known_.find(key);
  return known != known_.end() ? known->second : known_[key] = find(node);
}

}  // namespace fusewright::sharding
