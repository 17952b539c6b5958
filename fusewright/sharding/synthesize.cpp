#include <fusewright/sharding/synthesize.h>

#include <algorithm>
#include <map>
#include <set>

#include <fusewright/sharding/justify.h>
#include <fusewright/sharding/learn.h>
#include <fusewright/sharding/simulation.h>

namespace fusewright::sharding {
namespace {

/// The sweeps try about this many combinations of placements in all.
constexpr int64_t sweep_budget = 40'000;
constexpr size_t swept_cases = 240;
constexpr size_t fresh_cases = 130;
constexpr int rounds = 8;
/// An alternative is kept if it held on so many fresh cases, of up to `searches` made for it.
constexpr int confirmations = 16;
constexpr int fewest_confirmations = 4;
constexpr int searches = 80;

int64_t combinations_of(const Case& use) {
  int64_t count = 1;
  for (const TensorType& type : use.operands)
    count *= 1 + type.rank() + (is_float(type.dtype) ? 4 : 0);
  return count;
}

/// One alternative of a draft, as a rule that is on trial.
struct Candidate {
  Form form;
  size_t draft;
  size_t alternative;
  Rule rule;
  std::vector<Case> met;  ///< The cases on which it held.
  int failures = 0;
};

class Synthesis {
 public:
  Synthesis(const Operator& op, const CaseSource::Hints& hints) : op_(op), source_(op, hints) {}

  RuleSet run() {
    sweep();
    for (int round = 1; !unsettled_.empty(); ++round) {
      for (const Form& form : unsettled_)
        drafts_[form] = learn(op_, form, source_.is_variadic(), observations_);
      validate(round == rounds);
    }
    RuleSet set{qualified_name(op_), category_of(op_)};
    for (const auto& [form, drafts] : drafts_) {
      for (const Draft& draft : drafts) {
        if (!draft.alternatives.empty()) set.rules.push_back(state(finish(draft)));
      }
    }
    std::ranges::stable_sort(set.rules, {}, [](const StatedRule& stated) {
      const Rule& rule = stated.rule;
      const auto is_partial = [](const Pattern& p) { return Placement{p.kind}.is_partial(); };
      return std::tuple(rule.repeats ? 0 : rule.inputs.size(),
                        std::ranges::any_of(rule.inputs, is_partial), rule.output->kind);
    });
    if (const std::optional<StatedRule> refused = refusal()) set.rules.push_back(*refused);
    return set;
  }

 private:
  /// A third of the bases is held back for validation.
  void sweep() {
    const std::vector<Case>& bases = source_.bases();
    const size_t count = bases.size() < 8 ? bases.size() : (2 * bases.size() + 2) / 3;
    for (size_t b = 0; b < count; ++b) {
      if (source_.is_variadic() && bases[b].operands.size() > 3) continue;
      const int64_t affordable =
          sweep_budget / static_cast<int64_t>(count) / combinations_of(bases[b]);
      const int64_t cases =
          std::clamp<int64_t>(affordable, 2, static_cast<int64_t>(swept_cases / count));
      for (int i = 0; i < std::min<int64_t>(cases, 24); ++i) {
        const Case use = source_.vary(bases[b], i % 2 == 0 ? 0 : 1 + i % 3);
        const int world = 2 + static_cast<int>(source_.pick(3));
        Simulation simulation(op_, use, world);
        for (const Strategy& strategy : observe(use, world, simulation).valid) {
          const std::optional<Form> form = form_of(strategy, source_.is_variadic());
          if (form && is_telling(op_, observations_.back(), strategy)) unsettled_.insert(*form);
        }
      }
    }
  }

  const Observation& observe(const Case& use, int world, Simulation& simulation) {
    std::vector<Strategy> valid;
    if (!source_.is_variadic() || use.operands.size() <= 2) {
      valid = simulation.strategies();
    } else {
      for (const Placement& each : placements_for(use.operands[0])) {
        const Placements inputs(use.operands.size(), each);
        if (std::ranges::any_of(use.operands, [&](const TensorType& t) {
              return each.index >= std::max(t.rank(), 1);
            }))
          continue;
        for (const Placement& output : simulation.outputs_of(inputs))
          valid.push_back({inputs, output});
      }
    }
    return observations_.emplace_back(use, Facts(op_, use, world), std::move(valid),
                                      access_map_of(op_, use));
  }

  void test(const Case& use, std::span<Candidate> candidates) {
    const int world = source_.pick(4) == 0 ? 5 + static_cast<int>(source_.pick(3))
                                           : 2 + static_cast<int>(source_.pick(3));
    const Facts facts(op_, use, world);
    std::optional<Simulation> simulation;
    bool is_news = false;
    for (Candidate& candidate : candidates) {
      if (candidate.failures >= 3) continue;
      const std::vector<Claim> claims = claims_of(candidate.rule, facts);
      if (claims.empty()) continue;
      if (!simulation) simulation.emplace(op_, use, world);
      const bool fails = std::ranges::any_of(claims, [&](const Claim& claim) {
        return simulation->test({claim.inputs, claim.output.value()}).has_value();
      });
      if (!fails) candidate.met.push_back(use);
      candidate.failures += fails;
      is_news |= fails;
    }
    if (is_news) observe(use, world, *simulation);
  }

  /// Leaves unsettled the forms that have a counterexample. In the last round it drops what failed.
  void validate(bool is_last) {
    std::vector<Candidate> candidates;
    for (const Form& form : std::exchange(unsettled_, {})) {
      for (size_t d = 0; d < drafts_[form].size(); ++d) {
        const auto& [rule, alternatives] = drafts_[form][d];
        for (size_t a = 0; a < alternatives.size(); ++a) {
          candidates.push_back({form, d, a, finish({rule, {alternatives[a]}})});
        }
      }
    }
    const std::vector<Case>& bases = source_.bases();
    for (size_t i = 0; i < fresh_cases; ++i) {
      test(source_.vary(bases[i % bases.size()], static_cast<int>(i / bases.size() % 4)),
           candidates);
    }
    for (Candidate& candidate : candidates) search_near(candidate);
    for (Candidate& candidate : candidates) vary_kwargs(candidate, candidates);

    for (auto candidate = candidates.rbegin(); candidate != candidates.rend(); ++candidate) {
      if (candidate->failures > 0 && !is_last) unsettled_.insert(candidate->form);
      if (candidate->failures == 0 && candidate->met.size() >= fewest_confirmations) continue;
      auto& alternatives = drafts_[candidate->form][candidate->draft].alternatives;
      alternatives.erase(alternatives.begin() + std::ptrdiff_t(candidate->alternative));
    }
  }

  /// A narrow condition is seldom met by chance, so it is tested round the cases that meet it.
  void search_near(Candidate& candidate) {
    if (!candidate.rule.condition) return;
    std::vector<Case> starts = candidate.met;
    for (const Observation& seen : observations_) {
      if (!claims_of(candidate.rule, seen.facts).empty()) starts.push_back(seen.use);
    }
    for (size_t i = 0; i < starts.size() && i < 2; ++i) {
      for (const Case& use : source_.neighbours(starts[source_.pick(starts.size())]))
        test(use, {&candidate, 1});
    }
    const size_t enough = candidate.met.size() + confirmations;
    for (int i = 0; i < searches && candidate.met.size() < enough && !starts.empty(); ++i) {
      test(source_.vary(starts[source_.pick(starts.size())], i % 3), {&candidate, 1});
    }
  }

  /// Tries another value of each keyword argument that had only one wherever the candidate held.
  void vary_kwargs(const Candidate& candidate, std::span<Candidate> all) {
    for (const Attribute& kwarg : op_.kwargs) {
      if (candidate.met.empty() || candidate.failures > 0) return;
      const auto value_in = [&](const Case& use) { return use.attrs.at(kwarg.name); };
      const Attr only = value_in(candidate.met[0]);
      const auto differs = [&](const Case& use) { return value_in(use) != only; };
      const auto other = std::ranges::find_if(source_.bases(), differs);
      if (other == source_.bases().end() || std::ranges::any_of(candidate.met, differs)) continue;
      Example changed = candidate.met[0];
      changed.attrs[kwarg.name] = value_in(*other);
      const std::optional<Case> use = source_.repair(changed, 200);
      if (!use || claims_of(candidate.rule, Facts(op_, *use, 2)).empty()) continue;
      for (int i = 0; i < 4; ++i) test(source_.vary(*use, i / 2), all);
    }
  }

  /// Says outright that the op's own dim cannot be cut, if that is so.
  [[nodiscard]] std::optional<StatedRule> refusal() const {
    const auto dim = std::ranges::find_if(op_.kwargs, is_axis);
    const std::vector<TensorType> operands = seeds_of(op_)[0].operands;
    if (std::ranges::count_if(op_.kwargs, is_axis) != 1 || dim->kind == Attribute::result_axis ||
        std::ranges::count(operands, operands[0].rank(), &TensorType::rank) !=
            std::ssize(operands)) {
      return std::nullopt;
    }
    const std::vector<std::string> inputs(operands.size(), fmt::format("S({})", dim->name));
    for (const std::string& condition :
         {std::string(), fmt::format(" WHEN {}.shape[{}] > 1", op_.operand(0), dim->name)}) {
      StatedRule stated{
          parse_rule(fmt::format("{} -> INVALID{}", fmt::join(inputs, ", "), condition), op_)};
      bool is_refuted = false;
      for (const Observation& seen : observations_) {
        for (const Claim& claim : claims_of(stated.rule, seen.facts)) {
          is_refuted |= std::ranges::count(seen.valid, claim.inputs, &Strategy::inputs) > 0;
          is_refuted |= condition.empty() && seen.facts.shapes[0][claim.inputs[0].index] == 1;
          if (!stated.observed_from.empty()) continue;
          stated.justification = justify(op_, seen.use, claim);
          stated.observed_from.push_back(fmt::format(
              "{}: {} gives no placement", describe(op_, seen.use), fmt::join(claim.inputs, ", ")));
        }
      }
      if (!is_refuted && !stated.observed_from.empty()) return stated;
    }
    return std::nullopt;
  }

  [[nodiscard]] StatedRule state(const Rule& rule) const {
    StatedRule stated{rule};
    std::set<std::string> kwargs;
    for (const Observation& seen : observations_) {
      for (const Claim& claim : claims_of(rule, seen.facts)) {
        const Strategy strategy{claim.inputs, claim.output.value()};
        if (!is_telling(op_, seen, strategy) || stated.observed_from.size() == 3) continue;
        const std::string setting =
            fmt::format("{}{}", describe(op_, seen.use.attrs), seen.use.operands[0].rank());
        if (!kwargs.insert(setting).second) continue;
        if (stated.observed_from.empty()) stated.justification = justify(op_, seen.use, claim);
        stated.observed_from.push_back(fmt::format("{}: {}", describe(op_, seen.use), strategy));
      }
    }
    return stated;
  }

  const Operator& op_;
  CaseSource source_;
  std::deque<Observation> observations_;
  std::map<Form, std::vector<Draft>> drafts_;
  std::set<Form> unsettled_;
};

}  // namespace

RuleSet synthesize_rules(const Operator& op, const CaseSource::Hints& hints) {
  return Synthesis(op, hints).run();
}

}  // namespace fusewright::sharding
