#include <fusewright/sharding/rules/vocabulary.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace fusewright::sharding {
namespace {

bool has_kwarg(const Names& names, Attribute::Kind kind) {
  return std::ranges::count(names.kwargs, kind, &Attribute::kind) > 0;
}

std::string name_of(const Names& names, int position) {
  return position == Expression::output ? "output" : names.operand(position);
}

/// The dim of `position` that broadcasting pairs with dim `d` of `anchor`.
std::string aligned(const Names& names, int position, int anchor) {
  return fmt::format("d + {}.ndim - {}.ndim", name_of(names, position), name_of(names, anchor));
}

class Comparisons {
 public:
  Comparisons(const Names& names, const Rule& rule, const std::vector<const Facts*>& facts)
      : names_(names), rule_(rule), facts_(facts) {
    const auto first = std::ranges::find(rule.inputs, Placement::sharded, &Pattern::kind);
    const bool cuts_output = rule.output->kind == Placement::sharded;
    if (first != rule.inputs.end()) anchor_ = static_cast<int>(first - rule.inputs.begin());
    if (!anchor_ && cuts_output) anchor_ = Expression::output;
    if (anchor_) compare_dims();
    compare_kwargs();
    if (anchor_) compare_extents();
    if (anchor_) compare_with_coordinates();
    compare_ranks();
    std::ranges::stable_sort(phrases, {}, &Phrase::cost);
  }

  std::vector<Phrase> phrases;

 private:
  void add(int cost, const std::string& left, std::initializer_list<const char*> signs,
           const std::string& right) {
    for (const char* sign : signs) {
      const std::string text = fmt::format("{} {} {}", left, sign, right);
      if (seen_.insert(text).second) phrases.push_back({parse_condition(text, names_), cost});
    }
  }

  [[nodiscard]] std::string name(int position) const { return name_of(names_, position); }
  [[nodiscard]] int inputs() const { return static_cast<int>(rule_.inputs.size()); }

  [[nodiscard]] bool has_fixed_rank() const {
    return std::ranges::all_of(facts_, [&](const Facts* facts) {
      return facts->shapes[0].size() == facts_[0]->shapes[0].size();
    });
  }

  void compare_dims() {
    const std::string rank = name(*anchor_) + ".ndim";
    for (const Attribute& kwarg : names_.kwargs) {
      if (is_axis(kwarg)) add(2, "d", {"!=", "==", "<", ">", "<=", ">="}, kwarg.name);
      if (kwarg.kind == Attribute::integer && kwarg.name != result_kwarg)
        add(4, "d", {"<", ">="}, kwarg.name);
      if (kwarg.kind == Attribute::order && rule_.output->axis.mentions(Expression::e)) {
        add(2, kwarg.name + "[e]", {"=="}, "d");
      }
      if (kwarg.kind == Attribute::extents && !has_fixed_rank()) {
        add(4, "d", {"<"}, fmt::format("{} - {}.ndim", rank, kwarg.name));
      }
    }
    for (int dim = 0; dim <= 3; ++dim) {
      add(3, "d", {"==", "<"}, fmt::to_string(dim));
      add(4, "d", {">=", "!="}, fmt::to_string(dim));
    }
    for (int back = 1; back <= 3 && !has_fixed_rank(); ++back) {
      add(3, "d", {"==", "<", ">=", "!="}, fmt::format("{} - {}", rank, back));
    }
    for (int other = 0; other < inputs(); ++other) {
      if (other != anchor_)
        add(4, "d", {"<", ">="}, fmt::format("{} - {}.ndim", rank, name(other)));
    }
  }

  /// The last axis of an operand of ids may count the dims that they index.
  void compare_with_coordinates() {
    for (int i = 0; i < inputs() && !facts_.empty(); ++i) {
      if (i == anchor_ || facts_[0]->floats[i]) continue;
      add(6, "d", {">="}, name(i) + ".shape[-1]");
      for (const Attribute& kwarg : names_.kwargs) {
        if (kwarg.kind != Attribute::integer || kwarg.name == result_kwarg) continue;
        add(6, "d", {">="}, fmt::format("{}.shape[-1] + {}", name(i), kwarg.name));
      }
    }
  }

  void compare_kwargs() {
    for (size_t k = 0; k < names_.kwargs.size(); ++k) {
      const auto& [kwarg, kind, fallback, choices] = names_.kwargs[k];
      std::set<double> numbers;
      std::set<std::string> texts;
      for (const Facts* facts : facts_) {
        numbers.insert(facts->kwargs[k].numbers.begin(), facts->kwargs[k].numbers.end());
        texts.insert(facts->kwargs[k].text);
      }
      if (kind == Attribute::flag) {
        for (const char* truth : {"true", "false"}) add(2, kwarg, {"=="}, truth);
      } else if (kind == Attribute::choice || kind == Attribute::text) {
        for (const std::string& text : texts) {
          add(2, kwarg, {"=="}, fmt::format("'{}'", text));
          if (kind == Attribute::choice) add(3, kwarg, {"!="}, fmt::format("'{}'", text));
        }
      } else if (kind == Attribute::integer || kind == Attribute::number) {
        add(2, kwarg, {">=", "<=", ">", "<"}, "0");
        for (const double number : numbers) {
          // What holds at any other single value does so by accident.
          const bool is_special =
              number == 0 || number == 1 || fallback == Attr(number) || kwarg == result_kwarg ||
              (std::abs(number) < 1e9 && fallback == Attr(static_cast<int64_t>(number)));
          if (is_special && std::isfinite(number)) add(3, kwarg, {"=="}, fmt::to_string(number));
        }
      } else if (kind == Attribute::integers || kind == Attribute::extents) {
        if (!anchor_ || !is_as_long_as_shape(k)) continue;
        for (const char* neutral : {"0", "1"}) add(3, kwarg + "[d]", {"=="}, neutral);
      }
    }
  }

  [[nodiscard]] bool is_as_long_as_shape(size_t kwarg) const {
    return std::ranges::all_of(facts_, [&](const Facts* facts) {
      const size_t length = facts->kwargs[kwarg].numbers.size();
      return length == 0 || length == facts->shapes[0].size();
    });
  }

  /// Where the result's shape is computed, its extents say nothing that the inputs' do not, and
  /// agree with them by accident: padding by 1 and by -1 leaves an extent as it was.
  void compare_extents() {
    std::vector<std::string> cut;
    std::vector<std::string> whole;
    for (int i = 0; i < inputs(); ++i) {
      if (rule_.inputs[i].kind == Placement::sharded) {
        cut.push_back(fmt::format("{}.shape[{}]", name(i), to_string(rule_.inputs[i].axis)));
        continue;
      }
      whole.push_back(fmt::format("{}.shape[d]", name(i)));
      whole.push_back(fmt::format("{}.shape[{}]", name(i), aligned(names_, i, *anchor_)));
      if (anchor_ == Expression::output)
        add(4, "d", {"<"}, fmt::format("output.ndim - {}.ndim", name(i)));
    }
    if (has_kwarg(names_, Attribute::result_shape) && rule_.output->kind == Placement::sharded) {
      const std::string axis = to_string(rule_.output->axis);
      cut.push_back(fmt::format("output.shape[{}]", axis));
      if (anchor_ != Expression::output) {
        add(4, name(*anchor_) + ".before[d]", {"=="}, fmt::format("output.before[{}]", axis));
      }
    }
    for (size_t i = 0; i < cut.size(); ++i) {
      for (size_t j = 0; j < i; ++j) add(4, cut[j], {"=="}, cut[i]);
      add(5, cut[i] + " % world", {"=="}, "0");
    }
    for (size_t i = 0; i < whole.size(); ++i)
      add(4 + static_cast<int>(i % 2), whole[i], {"=="}, "1");
  }

  void compare_ranks() {
    for (int i = 0; i < inputs(); ++i) {
      for (int j = 0; j < i; ++j) add(5, name(j) + ".ndim", {"==", ">=", "<="}, name(i) + ".ndim");
      for (const char* rank : {"0", "1", "2"}) add(3, name(i) + ".ndim", {"==", ">", "<="}, rank);
    }
  }

  const Names& names_;
  const Rule& rule_;
  const std::vector<const Facts*>& facts_;
  std::optional<int> anchor_;
  std::set<std::string> seen_;
};

}  // namespace

std::vector<Phrase> dim_terms(const Names& names, int position, int anchor) {
  std::vector<Phrase> terms;
  const auto add = [&](int cost, const std::string& text) {
    terms.push_back({parse_term(text, names), cost});
  };
  add(0, "d");
  if (position == anchor) return terms;
  const bool is_output = position == Expression::output;
  if (is_output && std::ranges::any_of(names.kwargs, is_axis)) add(1, "d'");
  if (is_output &&
      (has_kwarg(names, Attribute::order) || has_kwarg(names, Attribute::result_shape))) {
    add(3, "e");
  }
  for (const char* fixed : {"0", "1"}) add(1, fixed);
  for (const char* shifted : {"d - 1", "d + 1"}) add(2, shifted);
  add(3, aligned(names, position, anchor));
  for (const int back : {1, 2}) add(3, fmt::format("{}.ndim - {}", name_of(names, position), back));
  for (const Attribute& kwarg : names.kwargs) {
    if (kwarg.kind != Attribute::axis) continue;
    add(2, kwarg.name);
    add(3, fmt::format("d {} {}", is_output ? '+' : '-', kwarg.name));
  }
  std::ranges::stable_sort(terms, {}, &Phrase::cost);
  return terms;
}

std::vector<Phrase> comparisons(const Names& names, const Rule& rule,
                                const std::vector<const Facts*>& facts) {
  return Comparisons(names, rule, facts).phrases;
}

}  // namespace fusewright::sharding
