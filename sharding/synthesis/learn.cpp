#include <fusewright/sharding/synthesis/learn.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>

#include <fusewright/sharding/rules/simulation.h>
#include <fusewright/sharding/rules/vocabulary.h>

namespace fusewright::sharding {
namespace {

constexpr size_t templates_tried = 6;
constexpr size_t beam_width = 24;
constexpr size_t longest_conjunction = 4;

/// A set of instances, or of strategies to cover.
class Bits {
 public:
  explicit Bits(size_t size) : words_((size + 63) / 64) {}
  void set(size_t i) { words_[i / 64] |= uint64_t{1} << (i % 64); }
  [[nodiscard]] bool has(size_t i) const { return (words_[i / 64] >> (i % 64) & 1U) != 0; }
  [[nodiscard]] int count_in(const Bits& other) const {
    int count = 0;
    for (size_t i = 0; i < words_.size(); ++i) count += std::popcount(words_[i] & other.words_[i]);
    return count;
  }
  friend Bits operator&(Bits a, const Bits& b) {
    for (size_t i = 0; i < a.words_.size(); ++i) a.words_[i] &= b.words_[i];
    return a;
  }
  auto operator<=>(const Bits&) const = default;

 private:
  std::vector<uint64_t> words_;
};

/// A telling strategy of one observation.
using Target = std::pair<const Observation*, Strategy>;

/// A rule without a condition, and all that it would claim of the observations.
class Template {
 public:
  Template(const Names& names, Rule rule, const std::deque<Observation>& observations)
      : names_(names), rule_(std::move(rule)) {
    std::vector<const Facts*> facts;
    for (const Observation& seen : observations) {
      for (const Point& point : points_of(rule_, seen.facts)) {
        const std::optional<Claim> claim = instantiate(rule_, seen.facts, point);
        if (claim) instances_.push_back({{&seen, {claim->inputs, claim->output.value()}}, point});
      }
      if (!instances_.empty() && instances_.back().target.first == &seen)
        facts.push_back(&seen.facts);
    }
    all_ = select([](const Instance&) { return true; });
    refuted_ =
        select([](const Instance& i) { return !follows(i.target.first->valid, i.target.second); });
    for (Phrase& phrase : comparisons(names, rule_, facts)) {
      const Bits where = select([&](const Instance& i) {
        return holds(phrase.expression, i.target.first->facts, i.point);
      });
      atoms_.push_back({std::move(phrase), where});
    }
  }

  /// Removes from `targets` what the draft covers. `cost` grows by that of its conditions.
  Draft cover(std::set<Target>& targets, int& cost) const {
    Draft draft{rule_};
    Bits wanted = select([&](const Instance& i) { return targets.contains(i.target); });
    while (true) {
      Conjunction best = search(wanted);
      if (!pin(best) || !has_support(best, wanted)) return draft;
      std::ranges::sort(best.atoms);
      std::vector<Expression>& alternative = draft.alternatives.emplace_back();
      for (const size_t atom : best.atoms) alternative.push_back(atoms_[atom].phrase.expression);
      cost += best.cost;
      for (size_t i = 0; i < instances_.size(); ++i) {
        if (best.where.has(i)) targets.erase(instances_[i].target);
      }
      wanted = select([&](const Instance& i) { return targets.contains(i.target); });
    }
  }

 private:
  struct Instance {
    Target target;
    Point point;
  };
  struct Atom {
    Phrase phrase;
    Bits where;
  };
  struct Conjunction {
    Bits where;
    std::vector<size_t> atoms;
    int cost = 0;
    double promise = 0;
  };

  Bits select(const auto& test) const {
    Bits bits(instances_.size());
    for (size_t i = 0; i < instances_.size(); ++i) {
      if (test(instances_[i])) bits.set(i);
    }
    return bits;
  }

  [[nodiscard]] Conjunction extended(const Conjunction& start, size_t atom) const {
    return {start.where & atoms_[atom].where, joined(start.atoms, {atom}),
            start.cost + atoms_[atom].phrase.cost};
  }

  /// A beam search for the conjunction that admits most of `wanted` and nothing that is refuted.
  [[nodiscard]] Conjunction search(const Bits& wanted) const {
    if (all_.count_in(refuted_) == 0) return {all_};
    Conjunction best{Bits(instances_.size())};
    const auto merit = [&](const Conjunction& c) {
      return std::pair(c.where.count_in(wanted), -c.cost);
    };
    std::vector<Conjunction> beam{{all_}};
    for (size_t length = 0; length < longest_conjunction; ++length) {
      std::map<Bits, Conjunction> next;
      for (const Conjunction& start : beam) {
        const Bits good = start.where & wanted;
        const Bits bad = start.where & refuted_;
        for (size_t atom = 0; atom < atoms_.size(); ++atom) {
          const int gained = good.count_in(atoms_[atom].where);
          const int wrong = bad.count_in(atoms_[atom].where);
          if (gained == 0 || gained < merit(best).first || wrong == bad.count_in(bad)) continue;
          Conjunction longer = extended(start, atom);
          longer.promise = gained * gained / (gained + wrong + 0.0);
          if (wrong == 0 && merit(longer) > merit(best)) best = longer;
          if (wrong == 0) continue;
          const auto [entry, is_new] = next.emplace(longer.where, longer);
          if (longer.cost < entry->second.cost) entry->second = longer;
        }
      }
      beam.clear();
      for (auto& [where, conjunction] : next) beam.push_back(std::move(conjunction));
      std::ranges::sort(
          beam, {}, [](const Conjunction& c) { return std::tuple(-c.promise, c.cost, c.atoms); });
      beam.erase(beam.begin() + std::ptrdiff_t(std::min(beam.size(), beam_width)), beam.end());
    }
    return best;
  }

  /// A rule may leave a keyword argument free only if it was seen to hold at two of its values.
  /// Free text has endless values, and is never left free. False if that cannot be said.
  bool pin(Conjunction& conjunction) const {
    const int size = conjunction.where.count_in(all_);
    std::set<int> pinned;
    for (const size_t atom : conjunction.atoms) {
      const Expression& test = atoms_[atom].phrase.expression;
      if (test.operands[0].kind == Expression::kwarg ||
          test.operands[0].kind == Expression::entry) {
        pinned.insert(test.operands[0].position);
      }
    }
    for (size_t atom = 0; atom < atoms_.size(); ++atom) {
      const Expression& test = atoms_[atom].phrase.expression;
      const Expression& subject = test.operands[0];
      if (test.kind != Expression::equal || subject.kind != Expression::kwarg) continue;
      const bool is_text = names_.kwargs[subject.position].kind == Attribute::text;
      if (conjunction.where.count_in(atoms_[atom].where) == size &&
          (is_text || atoms_[atom].where != all_) && pinned.insert(subject.position).second) {
        conjunction = extended(conjunction, atom);
      }
    }
    for (int k = 0; k < std::ssize(names_.kwargs); ++k) {
      const Attribute::Kind kind = names_.kwargs[k].kind;
      if (pinned.contains(k)) continue;
      const bool is_number = kind == Attribute::integer || kind == Attribute::number;
      if (kind == Attribute::text ||
          (is_number && varies(k, all_) && !varies(k, conjunction.where)))
        return false;
    }
    return true;
  }

  [[nodiscard]] bool varies(int kwarg, const Bits& where) const {
    std::set<std::vector<double>> values;
    for (size_t i = 0; i < instances_.size() && values.size() < 2; ++i) {
      if (where.has(i)) values.insert(instances_[i].target.first->facts.kwargs[kwarg].numbers);
    }
    return values.size() > 1;
  }

  /// Among many comparisons, some conjunction singles out any few cases by chance.
  [[nodiscard]] bool has_support(const Conjunction& conjunction, const Bits& wanted) const {
    std::set<const Observation*> cases;
    for (size_t i = 0; i < instances_.size(); ++i) {
      if (conjunction.where.has(i) && wanted.has(i)) cases.insert(instances_[i].target.first);
    }
    return cases.size() > conjunction.atoms.size();
  }

  const Names& names_;
  Rule rule_;
  std::vector<Instance> instances_;
  Bits all_{0}, refuted_{0};
  std::vector<Atom> atoms_;
};

/// Chooses among the ways to name the dims of one form.
class Learner {
 public:
  Learner(const Names& names, const Form& form, const std::deque<Observation>& observations)
      : names_(names), form_(form), observations_(observations) {
    for (int i = 0; i < std::ssize(form.inputs); ++i) {
      if (form.inputs[i] == Placement::sharded) slots_.push_back(i);
    }
    if (form.output == Placement::sharded) slots_.push_back(Expression::output);
    for (const int slot : slots_) terms_.push_back(dim_terms(names, slot, slots_[0]));
  }

  std::vector<Draft> cover(std::set<Target> targets) {
    std::vector<Draft> drafts;
    while (!targets.empty()) {
      std::optional<std::tuple<size_t, int, Draft, std::set<Target>>> best;
      for (const Choice& choice : likeliest(targets)) {
        std::set<Target> left = targets;
        int cost = cost_of(choice);
        Draft draft = template_for(choice).cover(left, cost);
        // An alternative must earn its place, or one rule would swallow what another says better.
        const size_t score = left.size() + (draft.alternatives.size() * targets.size()) / 50;
        if (left.size() < targets.size() &&
            (!best || std::pair(score, cost) < std::pair(std::get<0>(*best), std::get<1>(*best)))) {
          best = {score, cost, std::move(draft), std::move(left)};
        }
      }
      if (!best) break;
      drafts.push_back(std::get<Draft>(*best));
      targets = std::get<std::set<Target>>(*best);
    }
    return drafts;
  }

 private:
  /// One of its terms for each slot.
  using Choice = std::vector<size_t>;

  [[nodiscard]] int cost_of(const Choice& choice) const {
    int cost = 0;
    for (size_t s = 0; s < choice.size(); ++s) cost += terms_[s][choice[s]].cost;
    return cost;
  }

  [[nodiscard]] std::vector<Choice> choices_for(const Target& target) const {
    const auto dim_of = [&](int slot) {
      return (slot == Expression::output ? target.second.output : target.second.inputs[slot]).index;
    };
    std::vector<Choice> choices{{}};
    for (size_t s = 0; s < slots_.size(); ++s) {
      const Point point{dim_of(slots_[0]), target.second.output.index};
      std::vector<Choice> longer;
      for (size_t t = 0; t < terms_[s].size(); ++t) {
        if (evaluate(terms_[s][t].expression, target.first->facts, point) != dim_of(slots_[s]))
          continue;
        for (const Choice& start : choices) longer.push_back(joined(start, {t}));
      }
      choices = std::move(longer);
    }
    return choices;
  }

  /// Those that could name the most targets, and of those that name the same ones the plainest few.
  [[nodiscard]] std::vector<Choice> likeliest(const std::set<Target>& targets) const {
    std::map<Choice, int> support;
    for (const Target& target : targets) {
      for (const Choice& choice : choices_for(target)) ++support[choice];
    }
    std::vector<Choice> all;
    all.reserve(support.size());
    for (const auto& [choice, count] : support) all.push_back(choice);
    std::ranges::stable_sort(all, {},
                             [&](const Choice& c) { return std::pair(-support[c], cost_of(c)); });
    all.resize(std::min(all.size(), templates_tried));
    return all;
  }

  const Template& template_for(const Choice& choice) {
    if (const auto known = templates_.find(choice); known != templates_.end()) return known->second;
    Rule rule{.repeats = form_.repeats, .output = Pattern{form_.output}};
    for (const Placement::Kind kind : form_.inputs) rule.inputs.push_back({kind});
    for (size_t s = 0; s < slots_.size(); ++s) {
      (slots_[s] == Expression::output ? *rule.output : rule.inputs[slots_[s]]).axis =
          terms_[s][choice[s]].expression;
    }
    return templates_.try_emplace(choice, names_, rule, observations_).first->second;
  }

  const Names& names_;
  const Form& form_;
  const std::deque<Observation>& observations_;
  std::vector<int> slots_;  // the sharded operands, then the result if it is sharded
  std::vector<std::vector<Phrase>> terms_;
  std::map<Choice, Template> templates_;
};

Expression combined(Expression::Kind kind, const std::vector<Expression>& parts) {
  return parts.size() == 1 ? parts[0] : Expression{kind, parts};
}

void replace_d(Expression& expression, const Expression& value) {
  if (expression.kind == Expression::d) {
    expression = value;
    return;
  }
  for (Expression& operand : expression.operands) replace_d(operand, value);
}

/// Turns `S(d) -> P(sum) WHEN d == dim` into `S(dim) -> P(sum)`.
void name_fixed_dim(Rule& rule, std::vector<Expression>& conditions) {
  const auto fixes = std::ranges::find_if(conditions, [](const Expression& test) {
    return test.kind == Expression::equal && test.operands[0].kind == Expression::d;
  });
  if (fixes == conditions.end()) return;
  const Expression value = fixes->operands[1];
  std::vector<Expression*> axes{&rule.output->axis};
  for (Pattern& input : rule.inputs) axes.push_back(&input.axis);
  for (const Expression* axis : axes) {
    const bool computes = axis->kind != Expression::d && axis->mentions(Expression::d);
    if (computes || axis->mentions(Expression::d_prime)) return;
  }
  const bool is_plain = value.operands.empty();
  const auto uses_d = [](const Expression& test) { return test.mentions(Expression::d); };
  if (!is_plain && std::ranges::count_if(conditions, uses_d) > 1) return;
  conditions.erase(fixes);
  for (Expression* axis : axes) replace_d(*axis, value);
  for (Expression& test : conditions) replace_d(test, value);
}

/// Drops each alternative that those chosen after it have made needless, the narrowest first.
void prune(std::vector<Draft>& drafts, const std::set<Target>& targets) {
  struct Coverage {
    Draft* draft;
    size_t alternative;
    std::vector<const Target*> targets;
  };
  std::vector<Coverage> all;
  std::map<const Target*, int> times;
  for (Draft& draft : drafts) {
    for (size_t a = 0; a < draft.alternatives.size(); ++a) {
      const Rule rule = finish({draft.rule, {draft.alternatives[a]}});
      Coverage& coverage = all.emplace_back(&draft, a);
      for (const Target& target : targets) {
        if (!claims(rule, target.first->facts, target.second)) continue;
        coverage.targets.push_back(&target);
        ++times[&target];
      }
    }
  }
  std::ranges::stable_sort(all, {}, [](const Coverage& c) { return c.targets.size(); });
  std::erase_if(all, [&](const Coverage& coverage) {
    if (std::ranges::any_of(coverage.targets, [&](const Target* t) { return times[t] == 1; }))
      return true;
    for (const Target* target : coverage.targets) --times[target];
    return false;
  });
  std::ranges::sort(all, std::greater(), &Coverage::alternative);
  for (const auto& [draft, alternative, covered] : all) {
    draft->alternatives.erase(draft->alternatives.begin() + std::ptrdiff_t(alternative));
  }
}

}  // namespace

bool is_telling(const Names& names, const Observation& seen, const Strategy& strategy) {
  if (strategy.output == Placement{}) return false;
  const auto has_one = [](const std::vector<int64_t>& shape) {
    return std::ranges::count(shape, 1) > 0;
  };
  const bool has_parts =
      strategy.output.is_partial() || std::ranges::any_of(strategy.inputs, &Placement::is_partial);
  const auto cuts_one = [](const std::vector<int64_t>& shape, const Placement& placement) {
    return placement.kind == Placement::sharded && shape[placement.index] == 1;
  };
  const Facts& facts = seen.facts;
  if (cuts_one(facts.output, strategy.output)) return false;
  for (size_t i = 0; i < facts.shapes.size(); ++i) {
    if (cuts_one(facts.shapes[i], strategy.inputs[i])) return false;
  }
  for (const Access& access : seen.access.accesses) {
    const Placement& input = strategy.inputs[access.operand];
    if (input.is_run() && access.axes[input.index].kind == AxisAccess::window) return false;
  }
  if (has_parts && (facts.shapes[0].empty() || std::ranges::any_of(facts.shapes, has_one)))
    return false;
  // An op that is told the shape of its result can make a shard of it from replicated inputs.
  if (strategy.output.kind == Placement::sharded &&
      strategy.inputs == Placements(strategy.inputs.size()))
    return true;
  if (std::ranges::binary_search(seen.valid, Strategy{strategy.inputs, {}})) return false;
  for (size_t i = 0; i < strategy.inputs.size(); ++i) {
    const auto holds_with = [&](Placement::Kind kind) {
      return follows(seen.valid,
                     {with(strategy.inputs, static_cast<int>(i), {kind}), strategy.output});
    };
    const bool is_unread =
        holds_with(Placement::sum) && holds_with(Placement::max) && holds_with(Placement::min);
    if (is_unread && (strategy.inputs[i] != Placement{} || (i == 0 && has_parts))) return false;
  }
  return std::ranges::none_of(names.kwargs, [&](const Attribute& kwarg) {
    return seen.use.attrs.at(kwarg.name) == Attr(0.0) && kwarg.value != Attr(0.0);
  });
}

std::optional<Form> form_of(const Strategy& strategy, bool is_variadic) {
  const Placements& inputs = strategy.inputs;
  if (is_variadic && std::ranges::count(inputs, inputs[0]) == std::ssize(inputs)) {
    return Form{{inputs[0].kind}, true, strategy.output.kind};
  }
  if (is_variadic && inputs.size() > 2) return std::nullopt;
  Form form{.output = strategy.output.kind};
  std::ranges::transform(inputs, std::back_inserter(form.inputs), &Placement::kind);
  return form;
}

std::vector<Draft> learn(const Names& names, const Form& form, bool is_variadic,
                         const std::deque<Observation>& observations) {
  std::set<Target> targets;
  for (const Observation& seen : observations) {
    for (const Strategy& strategy : seen.valid) {
      if (form_of(strategy, is_variadic) == form && is_telling(names, seen, strategy)) {
        targets.emplace(&seen, strategy);
      }
    }
  }
  std::vector<Draft> drafts = Learner(names, form, observations).cover(targets);
  prune(drafts, targets);
  return drafts;
}

Rule finish(const Draft& draft) {
  std::vector<std::vector<Expression>> alternatives = draft.alternatives;
  std::vector<Expression> conditions;
  for (const Expression& test : draft.alternatives[0]) {
    const auto is_same = [text = to_string(test)](const Expression& other) {
      return to_string(other) == text;
    };
    const auto has_it = [&](const auto& tests) { return std::ranges::any_of(tests, is_same); };
    if (!std::ranges::all_of(alternatives, has_it)) continue;
    conditions.push_back(test);
    for (std::vector<Expression>& tests : alternatives) std::erase_if(tests, is_same);
  }
  if (std::ranges::none_of(alternatives, &std::vector<Expression>::empty)) {
    std::vector<Expression> either;
    either.reserve(alternatives.size());
    for (const auto& tests : alternatives) either.push_back(combined(Expression::all, tests));
    conditions.push_back(combined(Expression::any, either));
  }
  Rule rule = draft.rule;
  name_fixed_dim(rule, conditions);
  if (!conditions.empty()) rule.condition = combined(Expression::all, conditions);
  return rule;
}

}  // namespace fusewright::sharding
