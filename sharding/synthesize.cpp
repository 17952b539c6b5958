#include <fusewright/sharding/synthesize.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <thread>

#include <fusewright/sharding/rules/justify.h>
#include <fusewright/sharding/rules/simulation.h>
#include <fusewright/sharding/synthesis/learn.h>

namespace fusewright::sharding {
namespace {

/// The sweeps try about this many combinations of placements in all.
constexpr int64_t sweep_budget = 28'000;
constexpr size_t swept_cases = 240;
constexpr size_t fresh_cases = 100;
constexpr size_t screened_cases = 150;
constexpr int screened_steps = 20;
constexpr int max_false_alarms = 3;
constexpr int rounds = 8;
/// An alternative is kept if it held on so many fresh cases, of up to `searches` made for it.
constexpr int confirmations = 16;
constexpr int fewest_confirmations = 4;
constexpr int search_count = 80;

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
    const std::jthread compiler = compile_ahead();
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
  /// Compiling takes about as long as simulating, so another thread does it meanwhile.
  [[nodiscard]] std::jthread compile_ahead() const {
    std::vector<std::function<void()>> tasks;
    for (const Case& base : source_.bases()) tasks.push_back(op_.bind(base).warm_up);
    return std::jthread([tasks](const std::stop_token& stop) {
      try {
        for (size_t i = 0; i < tasks.size() && tasks[i] && !stop.stop_requested(); ++i) tasks[i]();
      } catch (const std::exception&) {
        return;  // The first run meets it again, and reports it.
      }
    });
  }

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

  void test(const Case& use, std::span<Candidate> candidates, int ranks = 0) {
    const int any = source_.pick(4) == 0 ? 5 + static_cast<int>(source_.pick(3))
                                         : 2 + static_cast<int>(source_.pick(3));
    const int world = ranks > 0 ? ranks : any;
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
    screen(candidates);
    for (Candidate& candidate : candidates) search_near(candidate);
    for (Candidate& candidate : candidates) vary_kwargs(candidate, candidates);

    for (const Candidate& candidate : std::views::reverse(candidates)) {
      if (candidate.failures > 0 && !is_last) unsettled_.insert(candidate.form);
      auto& alternatives = drafts_[candidate.form][candidate.draft].alternatives;
      if (candidate.failures == 0 && candidate.met.size() >= fewest_confirmations) {
        pin_integers(candidate, alternatives[candidate.alternative]);
        continue;
      }
      alternatives.erase(alternatives.begin() + std::ptrdiff_t(candidate.alternative));
    }
  }

  /// Another value of an integer may need shapes that were never hit upon, as a convolution's
  /// groups do. The rule then claims only the value that was tested.
  void pin_integers(const Candidate& candidate, std::vector<Expression>& conjunction) const {
    for (const Attribute& kwarg : op_.kwargs) {
      if (kwarg.kind != Attribute::integer || kwarg.name == result_kwarg) continue;
      const auto value_in = [&](const Case& use) {
        return std::get<int64_t>(use.attrs.at(kwarg.name));
      };
      const auto is_about_it = [&](const Expression& test) {
        return test.operands[0].spelling == kwarg.name;
      };
      const int64_t value = value_in(candidate.met[0]);
      if (std::ranges::count(candidate.met, value, value_in) < std::ssize(candidate.met) ||
          std::ranges::any_of(conjunction, is_about_it)) {
        continue;
      }
      conjunction.push_back(parse_condition(fmt::format("{} == {}", kwarg.name, value), op_));
    }
  }

  /// Most wrong rules cut operands so that they no longer fit, or against the way they are read.
  /// That shows without compiling, so far more ranks and keyword arguments can be tried. Only a
  /// case that looks wrong is run.
  void screen(std::span<Candidate> candidates) {
    const auto is_open = [](const Candidate& c) {
      return c.failures == 0 && (c.form.output == Placement::sharded ||
                                 std::ranges::count(c.form.inputs, Placement::sharded) > 0);
    };
    int false_alarms = 0;
    const auto look_at = [&](const Case& use) {
      const Facts facts(op_, use, 2);
      Simulation simulation(op_, use, 2);
      std::optional<AccessMap> reads;
      const auto looks_wrong = [&](const Claim& claim) {
        const Strategy strategy{claim.inputs, claim.output.value()};
        if (!simulation.fits(strategy)) return true;
        if (false_alarms >= max_false_alarms) return false;
        if (!reads) reads = access_map_of(op_, use);
        return reads_forbid(*reads, 0, strategy) &&
               is_telling(op_, {use, facts, {strategy}}, strategy);
      };
      for (const Candidate& candidate : candidates) {
        if (!is_open(candidate) ||
            std::ranges::none_of(claims_of(candidate.rule, facts), looks_wrong))
          continue;
        test(use, candidates, 2);
        false_alarms += candidate.failures == 0;
      }
    };
    const std::vector<Case>& pool = source_.pool();
    for (size_t i = 0;
         i < std::min(pool.size(), screened_cases) && std::ranges::any_of(candidates, is_open);
         ++i) {
      look_at(source_.vary(pool[screened_++ % pool.size()], static_cast<int>(i % 2)));
    }
    for (const Candidate& candidate : candidates) {
      for (int i = 0; i < screened_steps && is_open(candidate) && !candidate.met.empty(); ++i) {
        if (const auto use = source_.step(candidate.met[source_.pick(candidate.met.size())]))
          look_at(*use);
      }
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
    for (int i = 0; i < search_count && candidate.met.size() < enough && !starts.empty(); ++i) {
      test(source_.vary(starts[source_.pick(starts.size())], i % 3), {&candidate, 1});
    }
  }

  /// The values of `kwarg` that these cases lack: all those of a flag or a choice, and of any other
  /// a second.
  [[nodiscard]] std::vector<Attr> unmet_values(const Attribute& kwarg,
                                               const std::vector<Case>& met) const {
    const auto value_in = [&](const Case& use) { return use.attrs.at(kwarg.name); };
    const auto is_met = [&](const Attr& value) {
      return std::ranges::count(met, value, value_in) > 0;
    };
    std::vector<Attr> values;
    if (kwarg.kind == Attribute::flag || kwarg.kind == Attribute::choice) {
      values = all_values(kwarg, 1);
    } else if (std::ranges::count(met, value_in(met[0]), value_in) == std::ssize(met)) {
      const auto other = std::ranges::find_if_not(source_.bases(), is_met, value_in);
      if (other != source_.bases().end()) values = {value_in(*other)};
    }
    std::erase_if(values, is_met);
    return values;
  }

  /// Among few cases, one keyword argument may seem to decide what another does. Each result of an
  /// op is a function of its own.
  void vary_kwargs(const Candidate& candidate, std::span<Candidate> all) {
    for (const Attribute& kwarg : op_.kwargs) {
      std::map<std::string, std::vector<Case>> by_result;
      for (const Case& use : candidate.met) {
        const auto result = use.attrs.find(result_kwarg);
        by_result[result == use.attrs.end() || kwarg.name == result_kwarg
                      ? ""
                      : fusewright::to_string(result->second)]
            .push_back(use);
      }
      for (const auto& [result, met] : by_result) {
        for (const Attr& value : unmet_values(kwarg, met)) {
          if (candidate.failures > 0) return;
          Example changed = met[0];
          changed.attrs[kwarg.name] = value;
          const std::optional<Case> use = source_.repair(changed, 200);
          if (!use || claims_of(candidate.rule, Facts(op_, *use, 2)).empty()) continue;
          for (int i = 0; i < 3; ++i) test(source_.vary(*use, i / 2), all);
        }
      }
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
  size_t screened_ = 0;
};

}  // namespace

RuleSet synthesize_rules(const Operator& op, const CaseSource::Hints& hints) {
  return Synthesis(op, hints).run();
}

}  // namespace fusewright::sharding
