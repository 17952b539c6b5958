#include <fusewright/sharding/planner/sharded_method.h>

#include <fusewright/dsl/reference/compiled_reference.h>
#include <fusewright/sharding/planner/local.h>

namespace fusewright::sharding {
namespace {

Binding bind_rank(const Node& node, const Choice& choice, int world, int rank) try {
  const auto graph = std::make_shared<Graph>(Graph::Level::flat);
  const std::vector<Value> inputs = add_local_inputs(*graph, node, choice, world, rank);
  const Value result = apply_locally(*graph, node, choice, inputs, world, rank)[0];
  const auto reference = std::make_shared<CompiledReference>(result);
  return {.result = result.type(),
          .run = [graph, reference](std::span<const Array> operands, Array& output) {
            return reference->run({}, operands, output);
          }};
} catch (const Error& error) {
  return {.refusal = error.what()};
}

}  // namespace

std::vector<Rule> rewritten_rules(const OpDef& op) {
  require(op.sharded_rules.empty() || op.sharded, "{} has `sharded_rules` but no method `sharded`",
          op.name);
  std::vector<Rule> rules;
  for (const std::string& text : op.sharded_rules) {
    try {
      rules.push_back(parse_rule(text, names_of(op)));
      require(rules.back().output.has_value(), "a rewrite cannot be INVALID");
    } catch (const Error& error) {
      fail("{}: in `sharded_rules`, {}", op.name, error.what());
    }
  }
  return rules;
}

Verdict check_rewrite(const OpDef& op, const Rule& rule, int cases) {
  const Operator tested(op);
  CaseSource source(tested);
  Verdict verdict;
  for (size_t i = 0; i < 4 * source.bases().size() && verdict.cases < cases; ++i) {
    const Case use = source.vary(source.bases()[i % source.bases().size()], 0);
    const int world = 2 + verdict.cases % 3;
    Graph graph;
    const Node& node = apply(graph, op, use).node();
    const std::vector<Claim> claims = claims_of(rule, Facts(tested, use, world));
    for (const auto& [inputs, output] : claims) {
      const Choice choice{inputs, {output.value()}, Choice::rewritten};
      const Strategy strategy{inputs, output.value()};
      const auto program = [&](const Example&, int rank) {
        return bind_rank(node, choice, world, rank);
      };
      if (std::optional<Failure> failure = Simulation(tested, use, world, program).test(strategy)) {
        return {verdict.cases, Counterexample{use, world, strategy, std::move(failure)}};
      }
    }
    verdict.cases += !claims.empty();
  }
  return verdict;
}

}  // namespace fusewright::sharding
