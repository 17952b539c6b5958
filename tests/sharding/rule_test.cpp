#include <fusewright/sharding/check.h>
#include <fusewright/sharding/rules/proposal.h>

#include "support.h"

using namespace fusewright;
using namespace fusewright::sharding;
using namespace fusewright::test;

namespace {

/// What `rule` claims of one use of `name`.
std::string claimed(const char* name, const char* rule, const std::vector<Shape>& shapes,
                    const Attrs& kwargs = {}, int world = 2) {
  const Operator op(name);
  std::vector<Strategy> strategies;
  for (const auto& [inputs, output] :
       claims_of(parse_rule(rule, op), Facts(op, op.resolve(shapes, kwargs), world))) {
    strategies.push_back({inputs, output.value()});
  }
  return fmt::format("{}", fmt::join(strategies, "; "));
}

Verdict verdict_on(const Operator& op, const char* rule) {
  return check_rules(op, {parse_rule(rule, op)}).at(0);
}

}  // namespace

TEST_SUITE_BEGIN("sharding");

TEST_CASE("negative dims are normalised, and d' skips the dropped ones") {
  const char* rule = "S(d) -> S(d') WHEN d != dim";
  CHECK(claimed("sum", rule, {{2, 3, 4}}, {{"dim", -2}}) == "S(0) -> S(0); S(2) -> S(1)");
  CHECK(claimed("sum", rule, {{2, 3, 4}}, {{"dim", 1}, {"keepdim", 1}}) ==
        "S(0) -> S(0); S(2) -> S(2)");
  CHECK(claimed("sum", "S(dim) -> P(sum)", {{2, 3, 4}}, {{"dim", Shape{0, -1}}}) ==
        "S(0) -> P(sum); S(2) -> P(sum)");
}

TEST_CASE("AND binds tighter than OR, in any letter case") {
  const Shape shape{2, 3, 4};
  CHECK(claimed("relu", "S(d) -> S(d) when d == 0 or d == 1 And d == 2", {shape}) ==
        "S(0) -> S(0)");
  CHECK(claimed("relu", "S(d) -> S(d) WHEN (d == 0 OR d == 1) AND NOT d IN [0]", {shape}) ==
        "S(1) -> S(1)");
}

TEST_CASE("terms reach shapes and the number of ranks") {
  const char* even = "S(d) -> S(d) WHEN input.shape[d] % world == 0";
  CHECK(claimed("relu", even, {{4, 6}}, {}, 3) == "S(1) -> S(1)");
  CHECK(claimed("add", "S(d), S(d-1) -> S(d) WHEN other.ndim == input.ndim - 1", {{4, 6}, {6}}) ==
        "S(1), S(0) -> S(1)");
}

TEST_CASE("a rule prints as it is read") {
  const Operator op("gather");
  for (const char* text :
       {"R, S(dim) -> S(dim)", "S(dim), R -> INVALID",
        "S(d), S(d - 1) -> S(d') WHEN (d < 1 OR world > 2) AND d - (1 + dim) != 0"}) {
    CHECK(to_string(parse_rule(text, op)) == text);
  }
}

TEST_CASE("a syntax error points at its column") {
  const Operator op("sum");
  const auto error = [&](const std::string& text) {
    return error_of([&] { parse_rule(text, op); });
  };
  CHECK_CONTAINS(error("S(d) -> S(d) WHEN d != != dim"), "column 24");
  CHECK_CONTAINS(error("S(d) -> S(d) WHEN d != axis"), "column 24");
  CHECK_CONTAINS(error("P(prod) -> R"), "column 3");
  CHECK_CONTAINS(error("S(d) -> S(d) WHEN " + std::string(3000, '(')), "column");
}

TEST_CASE("two plausible rules for gather are refuted") {
  const Operator op("torch.gather");
  const Verdict whole_input = verdict_on(op, "R, S(d) -> S(d) WHEN d != dim");
  REQUIRE(whole_input.counterexample);
  CHECK(whole_input.counterexample->world == 2);
  CHECK(product(whole_input.counterexample->use.output) == 2);
  CHECK_CONTAINS(to_string(op, whole_input), "on rank 1: expected");

  const Verdict equal_ndim =
      verdict_on(op, "S(d), S(d) -> S(d) WHEN d != dim AND input.ndim == index.ndim");
  REQUIRE(equal_ndim.counterexample);
  const auto& [use, world, strategy, failure] = *equal_ndim.counterexample;
  CHECK(use.operands[0].shape[strategy.output.index] != use.output[strategy.output.index]);

  CHECK(verdict_on(op, "S(d), S(d) -> S(d) WHEN d != dim AND input.shape[d] == index.shape[d]")
            .holds());
}

TEST_CASE("a rule that applies to nothing is not accepted, nor a false INVALID") {
  const Operator op("relu");
  CHECK_FALSE(verdict_on(op, "S(d) -> S(d) WHEN d < 0").holds());
  CHECK_FALSE(verdict_on(op, "S(d) -> INVALID").holds());
  CHECK(verdict_on(op, "P(sum) -> INVALID").holds());
  CHECK_FALSE(verdict_on(op, "P(sum) -> P(sum) WHEN world == 9").holds());
}

TEST_CASE("a proposal is read as it is really written") {
  const Proposal proposal = read_proposal(
      "\xEF\xBB\xBFSure! Here: my answer.\r\n\r\n```yaml\r\n"
      "operator: torch.amax  # a reduction\r\n"
      "analysis:\r\n  preserves_shape: only if: keepdim\r\n"
      "kwargs_to_sweep:\r\n  - name: dim\r\n    values: [0, 1, ...]\r\n"
      "conditional_rules:\r\n"
      "  - placements: {inputs: [\"S(dim)\"], output: \"P(max)\"}\r\n"
      "    condition: null\r\n"
      "    justification: note: the largest of the largest\r\n"
      "  - placements:\r\n      inputs: [P(sum)]\r\n      output: INVALID - not linear\r\n"
      "  - placements: {inputs: [R], output: Q}\r\n"
      "```\r\nHope that helps.\r\n");
  REQUIRE(proposal.rules.size() == 3);
  CHECK(to_string(proposal.rules[0].rule.value()) == "S(dim) -> P(max)");
  CHECK(proposal.rules[0].justification == "note: the largest of the largest");
  CHECK(to_string(proposal.rules[1].rule.value()) == "P(sum) -> INVALID");
  CHECK_CONTAINS(proposal.rules[2].error, "output, column 1");
  CHECK(proposal.kwargs_to_sweep.at("dim").empty());
}

TEST_CASE("a rule file of a later version is refused") {
  CHECK_CONTAINS(
      error_of([] { read_proposal("version: 2\noperator: relu\nconditional_rules: []"); }),
      "version 2");
}

TEST_SUITE_END();
