#include <fusewright/sharding/synthesis/proposer.h>

#include <algorithm>

#include <fusewright/sharding/check.h>
#include <fusewright/sharding/rules/justify.h>
#include <fusewright/sharding/rules/proposal.h>
#include <fusewright/sharding/synthesis/learn.h>

namespace fusewright::sharding {
namespace {

constexpr size_t max_listed = 40;

constexpr const char* background = R"(# Task

A tensor is spread over several ranks in one of these placements:
- R: each rank has all of it.
- S(d): dim d is cut into runs of ceil(size / world). The last ranks may get less, or nothing.
- P(sum), P(avg), P(max), P(min): each rank has a part of the full shape, and the tensor is that
  elementwise reduction of the parts.

A strategy such as `S(1), S(0) -> P(sum)` gives a placement for each input. It is valid if, when
every rank runs the operator on what it holds, with no communication, the results are the true
result in the placement after the arrow. State rules that cover the valid strategies of this
operator for all shapes and keyword arguments.
)";

constexpr const char* grammar = R"(# Grammar

rule:       placement, placement... -> placement [WHEN condition]
placement:  R | S(term) | P(sum) | P(avg) | P(max) | P(min); an output may be INVALID
term:       d | d' | a keyword argument | an integer | world | NAME.ndim | NAME.shape[term],
            joined by + - %. NAME is an operand, or `output`
condition:  term (== != < <= > >= IN) term, joined by AND, OR, NOT and parentheses

d stands for any dim. d' is d after the reduced dims are dropped. S(dim) is the operator's own dim.
Negative dims are made positive first. world is the number of ranks.
)";

constexpr const char* format = R"(# Answer format

Answer in YAML, like this, with your own entries in place of those in angle brackets:

```yaml
operator: {}
analysis:
  description: <what it computes>
kwargs_to_sweep:
  - name: <keyword argument>
    values: [<value>, <value>]
    reason: <why it matters>
conditional_rules:
  - placements:
      inputs: [{}]
      output: "<placement>"
    condition: "<condition, or null>"
    justification: <why it holds>
synthesis:
  - observed: <strategies>
    synthesized: <the rule that covers them>
```
)";

std::vector<Shape> shapes_of(const Case& use) {
  std::vector<Shape> shapes;
  std::ranges::transform(use.operands, std::back_inserter(shapes), &TensorType::shape);
  return shapes;
}

std::string listed(const std::vector<Strategy>& strategies) {
  return strategies.empty() ? "none" : fmt::format("`{}`", fmt::join(strategies, "`, `"));
}

class Conversation {
 public:
  explicit Conversation(const Operator& op) : op_(op), use_(seeds_of(op)[0]) {}

  /// Sweeps the first example. The arguments that are not swept keep its values.
  [[nodiscard]] KwargsSweep sweep(KwargValues values) const {
    const KwargValues all = kwargs_to_sweep(op_, shapes_of(use_));
    for (auto& [name, list] : values) {
      if (list.empty()) list = all.contains(name) ? all.at(name) : std::vector{use_.attrs.at(name)};
    }
    if (values.empty()) values = all;
    return discover_strategies_with_kwargs_sweep(op_, shapes_of(use_), use_.attrs, values);
  }

  [[nodiscard]] std::string introduction() const {
    std::vector<std::string> parameters;
    std::vector<std::string> ndims;
    for (size_t i = 0; i < use_.operands.size(); ++i) {
      parameters.push_back(op_.operand(i));
      ndims.push_back(fmt::format("{}: {}", op_.operand(i), use_.operands[i].rank()));
    }
    const std::vector<std::string> slots(parameters.size(), "\"<placement>\"");
    for (const Attribute& kwarg : op_.kwargs) {
      if (kwarg.name == result_kwarg && op_.results.empty()) continue;
      const bool is_flag = kwarg.kind == Attribute::flag;
      parameters.push_back(kwarg.name + "=" +
                           (is_flag ? fmt::to_string(kwarg.value != Attr(int64_t{0}))
                                    : fusewright::to_string(kwarg.value)));
    }
    const std::string about = op_.def == nullptr ? "" : op_.def->about;
    return fmt::format(
        "{}\n# Operator\n\nName: {}\nSignature: {}({})\nSemantics: {}{}On shapes {} the result is "
        "{}.\n{}"
        "Input ndims: {}\n\nUnconditional strategies, valid on those shapes whatever the keyword "
        "arguments: {}\n\n{}\n{}",
        background, qualified_name(op_), op_.name, fmt::join(parameters, ", "), about,
        about.empty() ? "" : " ", describe(op_, use_), use_.output, describe_reads(op_, use_),
        fmt::join(ndims, ", "), listed(sweep({}).always), grammar,
        fmt::format(fmt::runtime(format), qualified_name(op_), fmt::join(slots, ", ")));
  }

  RuleSet run(const Proposer& proposer) {
    const std::string opening = introduction();
    std::string request =
        "First name the keyword arguments to sweep. You will be given the results.\n";
    for (int round = 1; round <= proposer.rounds && !request.empty(); ++round) {
      const auto report = [&](const std::string& what) {
        proposer.report(fmt::format("round {}: {}", round, what));
      };
      std::string answer;
      try {
        answer = proposer.ask(fmt::format("{}{}\n# Now\n\n{}", opening, results_, request));
      } catch (const Error& error) {
        report(error.what());
        break;
      }
      try {
        request = respond(read_proposal(answer, &op_), report);
      } catch (const Error& error) {
        report(fmt::format("the answer cannot be used: {}", error.what()));
        request = fmt::format(
            "Your last answer could not be used: {}\nAnswer in the format above.\n", error.what());
      }
    }
    return {qualified_name(op_), category_of(op_), accepted_};
  }

 private:
  /// What to ask next, or nothing.
  std::string respond(const Proposal& proposal,
                      const std::function<void(const std::string&)>& report) {
    std::ranges::for_each(proposal.warnings, report);
    if (!swept_) {
      swept_ = sweep(proposal.kwargs_to_sweep);
      report(fmt::format("swept {} combinations of keyword arguments", swept_->dependent.size()));
      results_ = "\n# Sweep results\n\nValid beside the unconditional strategies:\n";
      for (const Discovery& each :
           std::span(swept_->dependent).first(std::min(max_listed, swept_->dependent.size()))) {
        results_ += fmt::format("- {}: {}\n", describe(op_, each.use), listed(each.valid));
      }
    }
    std::string faults;
    const std::vector<Verdict> verdicts =
        check_rules(op_, proposal.readable_rules(), proposal.kwargs_to_sweep);
    auto verdict = verdicts.begin();
    for (const ProposedRule& proposed : proposal.rules) {
      const std::string outcome =
          proposed.rule
              ? fmt::format("`{}` {}", to_string(*proposed.rule), to_string(op_, *verdict))
              : fmt::format("the rule at line {} cannot be read: {}", proposed.line,
                            proposed.error);
      report(outcome);
      if (proposed.rule && verdict++->holds()) {
        accept(proposed);
      } else {
        faults += fmt::format("- {}\n", outcome);
      }
    }
    const std::vector<std::string> missed = uncovered();
    if (faults.empty() && missed.empty()) return "";
    std::string request;
    for (const StatedRule& stated : accepted_)
      request += fmt::format("- `{}` holds, and is kept\n", to_string(stated.rule));
    request += faults;
    if (!missed.empty())
      request += fmt::format("Valid, but not covered yet:\n{}", fmt::join(missed, ""));
    return request + "\nState conditional_rules that mend this.\n";
  }

  void accept(const ProposedRule& proposed) {
    const auto text = [](const StatedRule& stated) { return to_string(stated.rule); };
    StatedRule stated{proposed.rule.value(), proposed.justification};
    if (std::ranges::count(accepted_, text(stated), text) > 0) return;
    for_each_strategy([&](const Observation& seen, const Strategy& strategy) {
      if (stated.observed_from.size() < 3 && claims(stated.rule, seen.facts, strategy)) {
        stated.observed_from.push_back(fmt::format("{}: {}", describe(op_, seen.use), strategy));
      }
    });
    accepted_.push_back(stated);
  }

  void for_each_strategy(
      const std::function<void(const Observation&, const Strategy&)>& visit) const {
    for (const Discovery& each : swept_.value().dependent) {
      Observation seen{each.use, Facts(op_, each.use, 2), joined(each.valid, swept_->always)};
      std::ranges::sort(seen.valid);
      for (const Strategy& strategy : seen.valid) {
        if (is_telling(op_, seen, strategy)) visit(seen, strategy);
      }
    }
  }

  [[nodiscard]] std::vector<std::string> uncovered() const {
    std::vector<std::string> lines;
    for_each_strategy([&](const Observation& seen, const Strategy& strategy) {
      const auto covers = [&](const StatedRule& stated) {
        return claims(stated.rule, seen.facts, strategy);
      };
      if (lines.size() < max_listed && std::ranges::none_of(accepted_, covers)) {
        lines.push_back(fmt::format("- {}: `{}`\n", describe(op_, seen.use), strategy));
      }
    });
    return lines;
  }

  const Operator& op_;
  Case use_;
  std::optional<KwargsSweep> swept_;
  std::string results_;
  std::vector<StatedRule> accepted_;
};

}  // namespace

std::string prompt_for(const Operator& op) { return Conversation(op).introduction(); }

RuleSet ask_for_rules(const Operator& op, const Proposer& proposer) {
  return Conversation(op).run(proposer);
}

}  // namespace fusewright::sharding
