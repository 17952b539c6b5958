#include <fusewright/sharding/check.h>

#include <algorithm>
#include <cmath>
#include <set>

#include <fusewright/sharding/synthesis/learn.h>

namespace fusewright::sharding {
namespace {

constexpr int variations = 8;
constexpr int searches = 60;
constexpr int largest_hint = 64;
constexpr int max_printed = 64;

auto size_of(const Case& use) {
  int rank = 0;
  int64_t elements = product(use.output).value();
  for (const TensorType& type : use.operands) {
    rank += type.rank();
    elements += product(type.shape).value();
  }
  return std::pair(rank, elements);
}

std::vector<Case> variations_of(CaseSource& source) {
  std::vector<Case> cases;
  for (const Case& base : source.bases()) {
    for (int i = 0; i < variations; ++i) cases.push_back(source.vary(base, i % 4));
  }
  std::ranges::stable_sort(cases, {}, size_of);
  return cases;
}

/// Notes the values at which a comparison may change its answer.
void gather_hints(const Expression& test, const Names& names, CaseSource::Hints& hints,
                  std::set<int>& worlds) {
  for (const Expression& operand : test.operands) gather_hints(operand, names, hints, worlds);
  if (test.kind < Expression::equal || test.kind > Expression::member) return;
  std::vector<double> numbers;
  const auto collect = [&](const auto& self, const Expression& term) -> void {
    if (term.kind == Expression::number) numbers.push_back(term.value);
    for (const Expression& operand : term.operands) self(self, operand);
  };
  collect(collect, test);
  for (const double number : numbers) {
    for (const double near : {number - 1, number, number + 1}) {
      const bool is_small = near >= 2 && near <= largest_hint;
      if (is_small && (test.mentions(Expression::extent) || test.mentions(Expression::before))) {
        hints.extents.push_back(static_cast<int64_t>(near));
      }
      if (is_small && test.mentions(Expression::world)) worlds.insert(static_cast<int>(near));
      for (const Expression& side : test.operands) {
        if (side.kind != Expression::kwarg || std::abs(near) > largest_hint) continue;
        const Attribute& kwarg = names.kwargs[side.position];
        if (kwarg.kind == Attribute::number) hints.values[kwarg.name].emplace_back(near);
        if (kwarg.kind == Attribute::integer)
          hints.values[kwarg.name].emplace_back(static_cast<int64_t>(near));
      }
    }
  }
}

/// Inside an op, large terms may cancel. Partial sums of the result then differ by a rounding of
/// those, on the scale of its largest element.
bool is_rounding(const Failure& failure) {
  if (!failure.actual || !is_float(failure.expected.value().dtype())) return false;
  const std::vector<double> expected = failure.expected->numbers();
  double largest = 0;
  for (const double value : expected) largest = std::max(largest, std::abs(value));
  const auto is_near = [&](double a, double b) { return std::abs(a - b) <= 1e-4 * largest; };
  return std::isfinite(largest) && std::ranges::equal(expected, failure.actual->numbers(), is_near);
}

class Checker {
 public:
  Checker(const Operator& op, const CaseSource::Hints& hints, const std::set<int>& worlds)
      : op_(op), source_(op, hints), worlds_(worlds), cases_(variations_of(source_)) {}

  Verdict check(const Rule& rule) {
    Verdict verdict;
    std::vector<Case> met;
    for (size_t i = 0; !verdict.counterexample; ++i) {
      // After the common cases come some round those where the rule applied.
      if (i >= cases_.size() && (met.empty() || i >= cases_.size() + searches)) break;
      const Case use = i < cases_.size()
                           ? cases_[i]
                           : source_.vary(met[source_.pick(met.size())], static_cast<int>(i % 3));
      const int before = verdict.cases;
      verdict.counterexample = refute(rule, use, verdict.cases);
      if (verdict.cases > before) met.push_back(use);
    }
    if (verdict.counterexample) shrink(rule, *verdict.counterexample);
    return verdict;
  }

 private:
  std::optional<Counterexample> refute(const Rule& rule, const Case& use, int& passed) const {
    bool applied = false;
    for (const int world : worlds_) {
      const Facts facts(op_, use, world);
      const std::vector<Claim> claims = claims_of(rule, facts);
      if (claims.empty()) continue;
      Simulation simulation(op_, use, world);
      for (const auto& [inputs, output] : claims) {
        applied = true;
        if (output) {
          if (auto failure = simulation.test({inputs, *output});
              failure && !is_rounding(*failure)) {
            return Counterexample{use, world, {inputs, *output}, std::move(failure)};
          }
        } else if (const auto strategy = holding(use, facts, inputs, simulation)) {
          return Counterexample{use, world, *strategy};
        }
      }
    }
    passed += applied;
    return std::nullopt;
  }

  /// INVALID is not refuted by an accident of one size, or of one number of ranks.
  std::optional<Strategy> holding(const Case& use, const Facts& facts, const Placements& inputs,
                                  Simulation& simulation) const {
    const bool all_replicated = std::ranges::count(inputs, Placement{}) == std::ssize(inputs);
    for (const Placement& output : simulation.outputs_of(inputs)) {
      Strategy strategy{inputs, output};
      const auto holds_on = [&](int world) { return !Simulation(op_, use, world).test(strategy); };
      if ((all_replicated || is_telling(op_, {use, facts, {strategy}}, strategy)) &&
          std::ranges::all_of(worlds_, holds_on)) {
        return strategy;
      }
    }
    return std::nullopt;
  }

  void shrink(const Rule& rule, Counterexample& example) const {
    for (bool shrank = true; shrank;) {
      std::vector<Case> smaller = source_.smaller(example.use);
      std::ranges::stable_sort(smaller, {}, size_of);
      shrank = std::ranges::any_of(smaller, [&](const Case& use) {
        int passed = 0;
        const std::optional<Counterexample> found = refute(rule, use, passed);
        // Wrong values say more than a shape that does not fit, so they are not given up for one.
        const auto has_values = [](const Counterexample& c) {
          return c.failure && c.failure->actual;
        };
        if (!found || (has_values(example) && !has_values(*found))) return false;
        example = *found;
        return true;
      });
    }
  }

  const Operator& op_;
  CaseSource source_;
  std::set<int> worlds_;
  std::vector<Case> cases_;
};

std::string text_of(const Array& array, int axis = 0, int64_t first = 0) {
  if (array.size() > max_printed)
    return fmt::format("{} elements of shape {}", array.size(), array.shape());
  if (axis == array.type().rank()) return fmt::format("{:.6g}", array.number(first));
  const int64_t stride = product(without(array.shape(), axis_range(0, axis + 1))).value();
  std::vector<std::string> rows;
  rows.reserve(array.shape()[axis].value());
  for (int64_t i = 0; i < array.shape()[axis].value(); ++i) {
    rows.push_back(text_of(array, axis + 1, first + i * stride));
  }
  return fmt::format("[{}]", fmt::join(rows, ", "));
}

int64_t furthest_apart(const Array& a, const Array& b) {
  const auto distance = [&](int64_t i) {
    const double x = a.number(i);
    const double y = b.number(i);
    if (x == y || (std::isnan(x) && std::isnan(y))) return 0.0;
    return std::isfinite(x - y) ? std::abs(x - y) / (1 + std::abs(x)) : HUGE_VAL;
  };
  int64_t worst = 0;
  for (int64_t i = 1; i < a.size(); ++i) worst = distance(i) > distance(worst) ? i : worst;
  return worst;
}

}  // namespace

std::vector<Verdict> check_rules(const Operator& op, const std::vector<Rule>& rules,
                                 const KwargValues& values) {
  CaseSource::Hints hints{values};
  std::set<int> worlds{2, 3, 4, 5};
  for (const Rule& rule : rules) {
    if (rule.condition) gather_hints(*rule.condition, op, hints, worlds);
  }
  Checker checker(op, hints, worlds);
  std::vector<Verdict> verdicts;
  verdicts.reserve(rules.size());
  for (const Rule& rule : rules) verdicts.push_back(checker.check(rule));
  return verdicts;
}

std::vector<StatedRule> missed_by(const Operator& op, const std::vector<Rule>& rules) {
  CaseSource source(op);
  const std::vector<Case> cases = variations_of(source);
  const auto first_missed = [&](const Rule& known) -> std::optional<std::string> {
    for (const Case& use : cases) {
      const Facts facts(op, use, 2);
      std::vector<Claim> claims = claims_of(known, facts);
      for (const Rule& rule : rules) {
        for (const Claim& claim : claims_of(rule, facts)) std::erase(claims, claim);
      }
      for (const Claim& claim : claims) {
        const Strategy strategy{claim.inputs, claim.output.value()};
        if (is_telling(op, {use, facts, {strategy}}, strategy)) {
          return fmt::format("{}: {}", describe(op, use), strategy);
        }
      }
    }
    return std::nullopt;
  };
  std::vector<StatedRule> missed;
  for (const StatedRule& known : synthesize_rules(op).rules) {
    if (const auto instance = known.rule.output ? first_missed(known.rule) : std::nullopt) {
      missed.push_back({known.rule, known.justification, {*instance}});
    }
  }
  return missed;
}

std::string to_string(const Operator& op, const Verdict& verdict) {
  if (verdict.holds()) return fmt::format("holds on {} cases", verdict.cases);
  if (!verdict.counterexample) {
    return "fails: it applies to no case that was tried, so nothing could be checked";
  }
  const auto& [use, world, strategy, failure] = *verdict.counterexample;
  std::string text = fmt::format("fails: {} {} on {} ranks\n  shapes and kwargs: {}", strategy,
                                 failure ? "is wrong" : "is valid", world, describe(op, use));
  if (!failure) return text;
  for (size_t i = 0; i < failure->inputs.size(); ++i) {
    text += fmt::format("\n  {} = {}", op.operand(i), text_of(failure->inputs[i]));
    if (strategy.inputs[i] == Placement{}) continue;
    std::vector<std::string> parts;
    for (const Array& part : failure->parts[i]) parts.push_back(text_of(part));
    text += fmt::format(", held as {}", fmt::join(parts, " | "));
  }
  if (!failure->actual) return fmt::format("{}\n  {}", text, failure->where);
  const Array& expected = failure->expected.value();
  const Array& actual = *failure->actual;
  if (expected.size() <= max_printed) {
    return fmt::format("{}\n  {}: expected {}, actual {}", text, failure->where, text_of(expected),
                       text_of(actual));
  }
  const int64_t worst = furthest_apart(expected, actual);
  return fmt::format("{}\n  {}, at {}: expected {:.6g}, actual {:.6g}", text, failure->where,
                     position_in(expected.shape(), worst), expected.number(worst),
                     actual.number(worst));
}

}  // namespace fusewright::sharding
