#include <fusewright/sharding/rules/cases.h>

#include <algorithm>
#include <array>
#include <set>

#include <fusewright/dsl/override.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/sharding/rules/rule.h>
#include <fusewright/sharding/rules/variants.h>

namespace fusewright::sharding {
namespace {

constexpr int steps = 500;
constexpr size_t max_bases = 34;
constexpr size_t max_variadic_operands = 5;

/// A measure of how long the case takes to simulate.
int64_t elements_of(const Case& use) {
  int64_t most = std::max(product(use.output).value() / 2, use.terms / 8);
  for (const TensorType& type : use.operands) most = std::max(most, product(type.shape).value());
  return most;
}

int rank_of(const Example& use) {
  int rank = 0;
  for (const TensorType& type : use.operands) rank = std::max(rank, type.rank());
  return rank;
}

size_t count_operand_extents(const Example& use) {
  size_t count = 0;
  for (const TensorType& type : use.operands) count += type.shape.size();
  return count;
}

void replace_extent(Example& use, const Operator& op, const Dim& old, const Dim& value) {
  for (Dim* extent : extents_in(use, op.kwargs)) *extent = *extent == old ? value : *extent;
}

std::optional<Case> admit(const Operator& op, Example use, std::optional<int> variant = {}) {
  for (const TensorType& type : use.operands) {
    if (std::ranges::any_of(type.shape, [](const Dim& n) { return n.value() < 1; })) return {};
  }
  const Binding binding = op.bind(use);
  if (!binding.refusal.empty() || (variant && binding.variant != variant)) return std::nullopt;
  if (product(binding.result.shape) == 0) return std::nullopt;
  for (const Attribute& kwarg : op.kwargs) {
    if (kwarg.kind == Attribute::result_shape) use.attrs[kwarg.name] = binding.result.shape;
  }
  return Case{std::move(use), binding.result.shape, binding.terms};
}

/// The example with numbers for its symbols, and with small extents where it stays valid.
Case seed(const Operator& op, Example example) {
  constexpr std::array small{4, 6, 5, 3, 7, 2, 8};
  Dim::Bindings sizes;
  for (TensorType& type : example.operands) {
    for (Dim& extent : type.shape) {
      for (const std::string& name : extent.symbols())
        sizes.emplace(name, small.at(sizes.size() % 7));
      extent = extent == 0 ? 2 : extent.substitute(sizes);
    }
  }
  example.attrs = substitute(example.attrs, sizes);
  Case use = op.resolve(example);
  for (size_t attempt = 0; attempt < 4 * small.size(); ++attempt) {
    for (size_t i = 0; i < extents_in(use, op.kwargs).size(); ++i) {
      const std::vector<Dim*> extents = extents_in(use, op.kwargs);
      const Dim value = small.at(attempt % small.size());
      const bool is_taken = std::ranges::any_of(extents, [&](Dim* n) { return *n == value; });
      if (extents[i]->value() <= 8 || (is_taken && attempt < 2 * small.size())) continue;
      Example changed = use;
      replace_extent(changed, op, *extents[i], value);
      use = admit(op, changed).value_or(use);
    }
  }
  return use;
}

/// A tolerance has no bearing on sharding, and a negative one gives only NaN.
bool is_swept(const Attribute& kwarg) {
  const auto* number = std::get_if<double>(&kwarg.value);
  return number == nullptr || *number <= 0 || *number >= 1e-3;
}

/// The settings of a case that need a compilation, and all pairs of them.
std::vector<std::string> settings_of(const Operator& op, const Case& use) {
  const Facts facts(op, use, 2);
  std::vector<std::string> singles{fmt::format("{} operands", use.operands.size()),
                                   fmt::format("rank {}", use.output.size())};
  for (size_t i = 0; i < std::min<size_t>(use.operands.size(), 3); ++i) {
    singles.push_back(fmt::format("#{} rank {}", i, use.operands[i].rank()));
  }
  for (size_t k = 0; k < op.kwargs.size(); ++k) {
    const Facts::Kwarg& value = facts.kwargs[k];
    std::set<double> distinct;
    for (const double entry : value.numbers) distinct.insert(std::min(entry, 2.0));
    if (op.kwargs[k].kind == Attribute::integers) {
      singles.push_back(fmt::format("{} holds {}", k, distinct));
    } else {
      singles.push_back(holds_extents(op.kwargs[k])
                            ? fmt::format("{} has {}", k, value.numbers.size())
                            : fmt::format("{} is {}{}", k, value.numbers, value.text));
    }
  }
  std::vector<std::string> all;
  for (size_t i = 0; i < singles.size(); ++i) {
    // Each number of operands has rules of its own, and so needs every setting.
    all.insert(all.end(), 4, singles[0] + " with " + singles[i]);
    for (size_t j = 1; j < i; ++j) all.push_back(singles[j] + " and " + singles[i]);
  }
  return all;
}

/// The seeds come first. Those of a rank above `usual_rank` come last, and only a few.
std::vector<Case> in_order_of_coverage(const Operator& op, const std::vector<Case>& pool,
                                       int usual_rank, size_t seeds) {
  std::vector<std::vector<std::string>> settings;
  settings.reserve(pool.size());
  for (const Case& use : pool) settings.push_back(settings_of(op, use));
  std::set<std::string> covered;
  std::vector<Case> chosen(pool.begin(), pool.begin() + std::ptrdiff_t(seeds));
  for (size_t i = 0; i < seeds; ++i) covered.insert(settings[i].begin(), settings[i].end());
  const auto choose = [&](size_t count, bool high) {
    for (; count > 0; --count) {
      std::pair<int64_t, size_t> best{0, 0};
      for (size_t i = 0; i < pool.size(); ++i) {
        if ((rank_of(pool[i]) > usual_rank) != high) continue;
        const int64_t gain = std::ranges::count_if(
            settings[i], [&](const std::string& s) { return !covered.contains(s); });
        if (gain > best.first) best = {gain, i};
      }
      if (best.first == 0) return;
      chosen.push_back(pool[best.second]);
      covered.insert(settings[best.second].begin(), settings[best.second].end());
    }
  };
  choose(max_bases - 2 - std::min(seeds, max_bases / 2), false);
  choose(2, true);
  return chosen;
}

}  // namespace

std::vector<Case> seeds_of(const Operator& op) {
  std::vector<Case> seeds;
  for (const Example& example : op.examples) {
    if (!example.operands.empty()) seeds.push_back(seed(op, example));
  }
  require(!seeds.empty(), "{} has no example with operands to start from", op.name);
  return seeds;
}

CaseSource::CaseSource(const Operator& op, Hints hints)
    : op_(op), hints_(std::move(hints)), seeds_(seeds_of(op)) {
  const Case smallest = std::ranges::min(seeds_, {}, elements_of);
  max_elements_ = std::max(max_elements_, elements_of(smallest) / 2);
  std::erase_if(seeds_, [&](const Case& use) { return elements_of(use) > 4 * max_elements_; });
  for (const Case& use : seeds_) highest_rank_ = std::max(highest_rank_, rank_of(use));
  Example many = smallest;
  many.operands.resize(8, many.operands.back());
  variadic_ = admit(op_, many).has_value();

  for (Case& use : seeds_) use = elements_of(use) > max_elements_ ? vary(use, 0) : use;
  pool_ = seeds_;
  std::set<std::vector<std::string>> seen;
  for (int i = 0; i < steps; ++i) {
    std::optional<Case> next =
        step(i % 3 == 0 ? seeds_[pick(seeds_.size())] : pool_[pick(pool_.size())]);
    while (next && seen.insert(settings_of(op, *next)).second) {
      pool_.push_back(*next);
      next->operands.pop_back();
      next = next->operands.empty() ? std::nullopt : admit(op, *next);
    }
  }
  bases_ = in_order_of_coverage(op, pool_, highest_rank_, seeds_.size());
}

int64_t CaseSource::some_extent() {
  constexpr std::array usual{2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8, 9, 12};
  if (!hints_.extents.empty() && pick(4) == 0) return hints_.extents[pick(hints_.extents.size())];
  return usual.at(pick(usual.size()));
}

/// Deals one list of factors out to the axes of the operand, and another way to those of the
/// result.
void CaseSource::recut(Example& use) {
  const auto kwarg = std::ranges::find(op_.kwargs, Attribute::result_shape, &Attribute::kind);
  if (kwarg == op_.kwargs.end()) return;
  const std::array shapes{&use.operands[0].shape, &std::get<Shape>(use.attrs.at(kwarg->name))};
  if (shapes[0]->empty() || shapes[1]->empty()) return;
  Shape factors(std::max(shapes[0]->size(), shapes[1]->size()) + pick(2));
  for (Dim& factor : factors)
    factor = pick(8) == 0 ? 1 : std::min<int64_t>(some_extent(), 2 + pick(5));
  for (Shape* shape : shapes) {
    Shape merged = factors;
    while (merged.size() > shape->size()) {
      const auto at = merged.begin() + std::ptrdiff_t(pick(merged.size() - 1));
      at[0] = at[0] * at[1];
      merged.erase(at + 1);
    }
    *shape = merged;
  }
}

void CaseSource::twist(Example& use) {
  const std::vector<Dim*> extents = extents_in(use, op_.kwargs);
  if (extents.empty()) return;
  const size_t chosen = pick(extents.size());
  Dim& one = *extents[chosen];
  Dim& another = *extents[pick(extents.size())];
  Shape& a = use.operands[pick(use.operands.size())].shape;
  const Shape& b = use.operands[pick(use.operands.size())].shape;
  const auto amount = static_cast<int64_t>(pick(2));
  switch (pick(9)) {
    case 0: replace_extent(use, op_, Dim(one), 1); break;
    case 1:
    case 2: one = chosen < count_operand_extents(use) ? 1 : amount; break;
    case 3: one = some_extent(); break;
    case 4: one = another; break;
    case 5:
      one = one * (2 + amount);
      if (pick(2) == 0) another = another * (2 + amount);
      break;
    case 6:
      one = one + 1 + amount;
      another = another + 1 + amount;
      break;
    case 7:
      for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
        if (pick(5) != 0) a[a.size() - back] = b[b.size() - back];
      }
      break;
    default:
      const size_t i = pick(highest_rank_);
      const size_t j = pick(highest_rank_);
      for (TensorType& type : use.operands) {
        if (std::max(i, j) < type.shape.size()) std::swap(type.shape[i], type.shape[j]);
      }
  }
}

Case CaseSource::vary(const Case& base, int twists) {
  const std::optional<int> variant = op_.bind(base).variant;
  Case use = base;
  const auto attempt = [&](const auto& change) {
    Example changed = use;
    change(changed);
    const std::optional<Case> next = admit(op_, changed, variant);
    const bool fits = next && elements_of(*next) <= std::max(max_elements_, elements_of(use));
    if (fits) use = *next;
    return fits;
  };
  Example original = base;
  const std::vector<Dim*> before = extents_in(original, op_.kwargs);
  for (size_t first = 0; first < count_operand_extents(base); ++first) {
    const auto is_partner = [&](const Dim* extent) { return *extent == *before[first]; };
    if (*std::ranges::find_if(before, is_partner) != before[first]) continue;
    if (*before[first] == 1 && pick(2) == 0) continue;
    attempt([&](Example& changed) {
      const std::vector<Dim*> now = extents_in(changed, op_.kwargs);
      const int64_t value = some_extent();
      const bool with_kwargs = pick(4) != 0;
      for (size_t i = 0; i < (with_kwargs ? now.size() : count_operand_extents(base)); ++i) {
        if (is_partner(before[i])) *now[i] = value;
      }
    });
  }
  attempt([&](Example& changed) { recut(changed); });
  for (int tries = 4 * twists; tries > 0 && twists > 0; --tries) {
    twists -= attempt([&](Example& changed) { twist(changed); });
  }
  return use;
}

std::vector<Case> CaseSource::neighbours(const Case& use) const {
  const std::optional<int> variant = op_.bind(use).variant;
  std::vector<Case> cases;
  Example changed = use;
  for (Dim* extent : extents_in(changed, op_.kwargs)) {
    const Override larger(*extent, *extent + 1);
    if (const std::optional<Case> next = admit(op_, changed, variant)) cases.push_back(*next);
  }
  return cases;
}

std::vector<Case> CaseSource::smaller(const Case& use) const {
  const std::optional<int> variant = op_.bind(use).variant;
  std::vector<Case> cases;
  Example original = use;
  const std::vector<Dim*> extents = extents_in(original, op_.kwargs);
  for (size_t i = 0; i < extents.size(); ++i) {
    for (int64_t value = 1; value < extents[i]->value(); ++value) {
      std::array<Example, 2> changed{use, use};
      replace_extent(changed[0], op_, *extents[i], value);
      *extents_in(changed[1], op_.kwargs)[i] = value;
      for (const Example& each : changed) {
        if (const std::optional<Case> next = admit(op_, each, variant)) cases.push_back(*next);
      }
    }
  }
  return cases;
}

void CaseSource::insert_axis(Example& use) {
  const Dim extent = std::min<int64_t>(some_extent(), 2 + pick(4));
  const size_t offset = pick(2) == 0 ? 0 : pick(rank_of(use) + 1);
  const bool from_end = offset > 0 && pick(2) == 0;
  const auto insert = [&](Shape& list, const Dim& entry) {
    if (offset > list.size()) return;
    list.insert(
        from_end ? list.end() - std::ptrdiff_t(offset - 1) : list.begin() + std::ptrdiff_t(offset),
        entry);
  };
  const bool to_all = pick(2) == 0;
  for (TensorType& type : use.operands) {
    if (to_all || pick(2) == 0) insert(type.shape, extent);
  }
  for (const Attribute& kwarg : op_.kwargs) {
    auto* list = std::get_if<Shape>(&use.attrs.at(kwarg.name));
    if (list == nullptr || list->empty() || is_axis(kwarg) || pick(3) == 0) continue;
    if (kwarg.kind == Attribute::order) {
      list->emplace_back(list->size());
    } else if (kwarg.kind != Attribute::extent) {
      const bool is_shape =
          kwarg.kind == Attribute::result_shape || (holds_extents(kwarg) && pick(2) == 0);
      insert(*list, is_shape ? extent : Dim((*list)[pick(list->size())]));
    }
  }
}

void CaseSource::remove_axis(Example& use) {
  const size_t offset = pick(2) == 0 ? 0 : pick(rank_of(use) + 1);
  const bool from_end = pick(3) == 0;
  const auto remove = [&](Shape& list) {
    if (offset >= list.size()) return;
    list.erase(list.begin() + std::ptrdiff_t(from_end ? list.size() - 1 - offset : offset));
  };
  const bool from_all = pick(2) == 0;
  for (TensorType& type : use.operands) {
    if (from_all || pick(2) == 0) remove(type.shape);
  }
  for (const Attribute& kwarg : op_.kwargs) {
    auto* list = std::get_if<Shape>(&use.attrs.at(kwarg.name));
    if (list == nullptr || list->empty() || is_axis(kwarg) || pick(3) == 0) continue;
    if (kwarg.kind == Attribute::order) {
      std::erase(*list, list->size() - 1);
    } else if (kwarg.kind != Attribute::extent) {
      remove(*list);
    }
  }
}

void CaseSource::change_kwarg(Example& use) {
  if (op_.kwargs.empty()) return;
  const Attribute& kwarg = op_.kwargs[pick(op_.kwargs.size())];
  Attr& value = use.attrs.at(kwarg.name);
  if (hints_.values.contains(kwarg.name) && !hints_.values.at(kwarg.name).empty() && pick(2) == 0) {
    const std::vector<Attr>& hinted = hints_.values.at(kwarg.name);
    value = hinted[pick(hinted.size())];
    return;
  }
  if (!is_swept(kwarg)) return;
  std::vector<Attr> values = all_values(kwarg, use.operands[0].rank());
  // Lists of axes far outnumber single ones, which are the commoner.
  if (kwarg.kind == Attribute::axes && pick(2) == 0)
    values.resize(std::min<size_t>(values.size(), use.operands[0].rank()));
  values.push_back(pick(2) == 0 ? kwarg.value : seeds_[pick(seeds_.size())].attrs.at(kwarg.name));
  if (kwarg.kind == Attribute::integer) {
    for (const int64_t n : {-1, 0, 1, 2, 3, 4}) values.emplace_back(n);
  } else if (kwarg.kind == Attribute::number) {
    for (const double x : {-2.5, -0.5, 0.0, 0.5, 1.0, 2.5}) values.emplace_back(x);
  } else if (kwarg.kind == Attribute::integers || kwarg.kind == Attribute::extents) {
    Shape list = std::get<Shape>(pick(2) == 0 ? value : values.back());
    if (list.empty()) list.resize(pick(use.operands[0].rank() + 1));
    for (const int n : {0, 1, 2, 3}) values.emplace_back(Shape(list.size(), n));
    if (!list.empty()) list[pick(list.size())] = pick(4);
    values.insert(values.end(), 2, list);
  }
  value = values[pick(values.size())];
}

void CaseSource::change_arity(Example& use) {
  const std::vector<TensorType>& others = seeds_[pick(seeds_.size())].operands;
  if (pick(2) == 0 && use.operands.size() > 1) {
    use.operands.pop_back();
  } else if (others.size() > use.operands.size()) {
    const std::vector<Dim*> extents = extents_in(use, op_.kwargs);
    TensorType added = others[use.operands.size()];
    for (Dim& extent : added.shape)
      extent = extents.empty() ? extent : *extents[pick(extents.size())];
    use.operands.push_back(added);
  } else if (use.operands.size() < max_variadic_operands) {
    use.operands.push_back(use.operands.back());
  }
}

std::optional<Case> CaseSource::repair(const Example& use, int tries) {
  std::optional<Case> valid = admit(op_, use);
  if (valid || !op_.bind(use).variant) return valid;
  for (int i = 0; i < tries && !valid; ++i) {
    Example changed = use;
    i == 0 ? recut(changed) : twist(changed);
    if (i % 3 == 2) twist(changed);
    valid = admit(op_, changed);
  }
  return valid;
}

std::optional<Case> CaseSource::step(const Case& from) {
  Example use = from;
  for (size_t changes = 1 + pick(2); changes > 0; --changes) {
    switch (pick(10)) {
      case 0:
      case 1: insert_axis(use); break;
      case 2:
      case 3: remove_axis(use); break;
      case 4: change_arity(use); break;
      case 5:
        // A short last axis may be part of the op's meaning, as that of coordinates is.
        if (use.operands.size() > 1 && use.operands[1].rank() > 0)
          use.operands[1].shape.back() = 1 + pick(3);
        break;
      case 6: {
        const Shape other = use.operands[pick(use.operands.size())].shape;
        use.operands[pick(use.operands.size())].shape = other;
        break;
      }
      default: change_kwarg(use);
    }
  }
  if (rank_of(use) > highest_rank_ + 1) return std::nullopt;
  std::optional<Case> next = repair(use, 16);
  if (!next || std::ssize(next->output) > highest_rank_ + 2) return std::nullopt;
  if (elements_of(*next) > max_elements_) next = vary(*next, 0);
  return elements_of(*next) <= 2 * max_elements_ ? next : std::nullopt;
}

}  // namespace fusewright::sharding
