// What a rule means, and how it prints.
#include <fusewright/sharding/rules/rule.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace fusewright::sharding {
namespace {

using Kind = Expression::Kind;

int precedence(Kind kind) {
  switch (kind) {
    case Kind::any: return 0;
    case Kind::all: return 1;
    case Kind::negation: return 2;
    case Kind::add:
    case Kind::subtract: return 4;
    case Kind::modulo: return 5;
    default: return kind >= Kind::equal ? 3 : 6;
  }
}

std::string text_at(const Expression& expression, int least) {
  const std::string text = to_string(expression);
  return precedence(expression.kind) < least ? "(" + text + ")" : text;
}

std::vector<int64_t> numbers_of(const Shape& shape) {
  std::vector<int64_t> numbers;
  for (const Dim& extent : shape) numbers.push_back(extent.value());
  return numbers;
}

class Evaluator {
 public:
  Evaluator(const Facts& facts, const Point& point) : facts_(facts), point_(point) {}

  [[nodiscard]] std::optional<double> number(const Expression& term) const {
    switch (term.kind) {
      case Kind::number: return term.value;
      case Kind::d: return point_.d;
      case Kind::d_prime: return after_dropping();
      case Kind::e: return point_.e;
      case Kind::world: return facts_.world;
      case Kind::kwarg: {
        const std::span<const double> all = numbers(term);
        return all.size() == 1 ? std::optional(all[0]) : std::nullopt;
      }
      case Kind::length: return facts_.kwargs[term.position].numbers.size();
      case Kind::entry: return entry(term);
      case Kind::ndim:
      case Kind::extent:
      case Kind::before: return of_shape(term);
      case Kind::add:
      case Kind::subtract:
      case Kind::modulo: return arithmetic(term);
      default: return std::nullopt;
    }
  }

  /// A negative literal counts from the end.
  [[nodiscard]] std::optional<int> position(const Expression& term, size_t size) const {
    const std::optional<double> value = number(term);
    if (!value || *value != std::floor(*value) || std::abs(*value) > INT16_MAX) return std::nullopt;
    return static_cast<int>(*value) + (term.kind == Kind::number && *value < 0 ? size : 0);
  }

  [[nodiscard]] bool holds(const Expression& condition) const {
    const auto each = [&](const Expression& operand) { return holds(operand); };
    switch (condition.kind) {
      case Kind::all: return std::ranges::all_of(condition.operands, each);
      case Kind::any: return std::ranges::any_of(condition.operands, each);
      case Kind::negation: return !holds(condition.operands[0]);
      default:
        if (!condition.is_condition()) return number(condition).value_or(0) != 0;
        return compare(condition.kind, condition.operands[0], condition.operands[1]);
    }
  }

 private:
  [[nodiscard]] std::span<const double> numbers(const Expression& kwarg) const {
    const Facts::Kwarg& facts = facts_.kwargs[kwarg.position];
    const std::span<const double> all = facts.numbers;
    const bool is_bound = facts.is_axis && facts.is_list && point_.member >= 0;
    return is_bound && point_.member < std::ssize(all) ? all.subspan(point_.member, 1) : all;
  }

  [[nodiscard]] double after_dropping() const {
    const auto reduced = std::ranges::find_if(facts_.kwargs, &Facts::Kwarg::is_axis);
    if (reduced == facts_.kwargs.end() || facts_.output.size() >= facts_.shapes[0].size()) {
      return point_.d;
    }
    return point_.d - static_cast<double>(std::ranges::count_if(
                          reduced->numbers, [&](double axis) { return axis < point_.d; }));
  }

  /// An empty list is an attribute that is not set, and its entries are 0.
  [[nodiscard]] std::optional<double> entry(const Expression& term) const {
    const std::vector<double>& list = facts_.kwargs[term.position].numbers;
    if (list.empty()) return 0;
    const int at = position(term.operands[0], list.size()).value_or(-1);
    return at >= 0 && at < std::ssize(list) ? std::optional(list[at]) : std::nullopt;
  }

  [[nodiscard]] std::optional<double> of_shape(const Expression& term) const {
    if (term.position >= std::ssize(facts_.shapes)) return std::nullopt;
    const auto& shape =
        term.position == Expression::output ? facts_.output : facts_.shapes[term.position];
    if (term.kind == Kind::ndim) return shape.size();
    const int at = position(term.operands[0], shape.size()).value_or(-1);
    if (at < 0 || at >= std::ssize(shape)) return std::nullopt;
    if (term.kind == Kind::extent) return shape[at];
    double product = 1;
    for (int axis = 0; axis < at; ++axis) product *= static_cast<double>(shape[axis]);
    return product;
  }

  [[nodiscard]] std::optional<double> arithmetic(const Expression& term) const {
    const std::optional<double> a = number(term.operands[0]);
    const std::optional<double> b = number(term.operands[1]);
    if (!a || !b || (term.kind == Kind::modulo && *b == 0)) return std::nullopt;
    if (term.kind == Kind::modulo) return *a - std::floor(*a / *b) * *b;
    return term.kind == Kind::add ? *a + *b : *a - *b;
  }

  [[nodiscard]] bool is_dim(const Expression& term) const {
    return term.kind == Kind::d ||
           (term.kind == Kind::kwarg && facts_.kwargs[term.position].is_axis);
  }

  [[nodiscard]] bool is_list(const Expression& term) const {
    return term.kind == Kind::list ||
           (term.kind == Kind::kwarg && facts_.kwargs[term.position].is_list);
  }

  [[nodiscard]] const std::string* text(const Expression& term) const {
    if (term.kind == Kind::text) return &term.spelling;
    if (term.kind != Kind::kwarg) return nullptr;
    const Facts::Kwarg& kwarg = facts_.kwargs[term.position];
    return kwarg.numbers.empty() && !kwarg.is_list ? &kwarg.text : nullptr;
  }

  /// Beside a dim, a negative literal counts from the end.
  [[nodiscard]] std::optional<std::vector<double>> entries(const Expression& term,
                                                           bool dims) const {
    if (term.kind == Kind::kwarg) return std::vector(numbers(term).begin(), numbers(term).end());
    std::vector<double> all;
    for (const Expression& each :
         term.kind == Kind::list ? std::span(term.operands) : std::span(&term, 1)) {
      const std::optional<double> value = number(each);
      if (!value) return std::nullopt;
      const bool from_end = dims && each.kind == Kind::number && *value < 0;
      all.push_back(*value + (from_end ? static_cast<double>(facts_.shapes[0].size()) : 0));
    }
    return all;
  }

  static bool relates(Kind kind, double a, double b) {
    switch (kind) {
      case Kind::unequal: return a != b;
      case Kind::less: return a < b;
      case Kind::less_equal: return a <= b;
      case Kind::greater: return a > b;
      case Kind::greater_equal: return a >= b;
      default: return a == b;
    }
  }

  /// A comparison with a list holds for every entry; but a dim equals a list of dims that has it.
  [[nodiscard]] bool compare(Kind kind, const Expression& a, const Expression& b) const {
    if (const std::string* word = text(a); word != nullptr || text(b) != nullptr) {
      const auto is_word = [&](const Expression& x) {
        return word && text(x) && *text(x) == *word;
      };
      if (kind == Kind::member) return is_word(b) || std::ranges::any_of(b.operands, is_word);
      return kind == Kind::unequal ? !is_word(b) : kind == Kind::equal && is_word(b);
    }
    const bool is_equality = kind == Kind::equal || kind == Kind::unequal || kind == Kind::member;
    const bool dims = is_dim(a) || is_dim(b);
    if (!is_list(a) && !is_list(b) && !(dims && is_equality && (a.value < 0 || b.value < 0))) {
      const std::optional<double> x = number(a);
      const std::optional<double> y = x ? number(b) : std::nullopt;
      return y && relates(kind, *x, *y);
    }
    const auto xs = entries(a, dims && is_equality);
    const auto ys = entries(b, dims && is_equality);
    if (!xs || !ys) return false;
    if (is_list(a) && is_list(b) && kind != Kind::member && is_equality) {
      return (*xs == *ys) == (kind == Kind::equal);
    }
    const auto in_ys = [&](double x) { return std::ranges::count(*ys, x) > 0; };
    if (kind == Kind::member) return std::ranges::all_of(*xs, in_ys);
    if (kind == Kind::equal && dims) return std::ranges::any_of(*xs, in_ys);
    return std::ranges::all_of(*xs, [&](double x) {
      return std::ranges::all_of(*ys, [&](double y) { return relates(kind, x, y); });
    });
  }

  const Facts& facts_;
  const Point& point_;
};

bool mentions(const Rule& rule, Kind kind) {
  const auto in = [&](const Pattern& pattern) { return pattern.axis.mentions(kind); };
  return std::ranges::any_of(rule.inputs, in) || (rule.output && in(*rule.output)) ||
         (rule.condition && rule.condition->mentions(kind));
}

/// How many entries the list of dims has that `term` mentions, if it mentions one.
int members_in(const Expression& term, const Facts& facts) {
  int members = 0;
  if (term.kind == Kind::kwarg) {
    const Facts::Kwarg& kwarg = facts.kwargs[term.position];
    if (kwarg.is_axis && kwarg.is_list) members = static_cast<int>(kwarg.numbers.size());
  }
  for (const Expression& operand : term.operands)
    members = std::max(members, members_in(operand, facts));
  return members;
}

}  // namespace

bool Expression::mentions(Kind wanted) const {
  return kind == wanted ||
         std::ranges::any_of(operands, [&](const Expression& x) { return x.mentions(wanted); });
}

std::string to_string(const Expression& expression) {
  const auto& [kind, operands, value, spelling, position] = expression;
  switch (kind) {
    case Kind::number: return spelling.empty() ? fmt::to_string(value) : spelling;
    case Kind::text: return fmt::format("'{}'", spelling);
    case Kind::d: return "d";
    case Kind::d_prime: return "d'";
    case Kind::e: return "e";
    case Kind::world: return "world";
    case Kind::kwarg: return spelling;
    case Kind::entry: return fmt::format("{}[{}]", spelling, to_string(operands[0]));
    case Kind::length:
    case Kind::ndim: return spelling + ".ndim";
    case Kind::extent: return fmt::format("{}.shape[{}]", spelling, to_string(operands[0]));
    case Kind::before: return fmt::format("{}.before[{}]", spelling, to_string(operands[0]));
    case Kind::negation: return "NOT " + text_at(operands[0], 6);
    default: break;
  }
  std::vector<std::string> parts;
  for (const Expression& operand : operands) {
    const bool is_right_side = !parts.empty() && kind < Kind::negation;
    parts.push_back(text_at(operand, kind == Kind::list ? 0 : precedence(kind) + is_right_side));
  }
  if (kind == Kind::list) return fmt::format("[{}]", fmt::join(parts, ", "));
  constexpr std::array signs{
      "+", "-", "%", "==", "!=", "<", "<=", ">", ">=", "IN", "", "AND", "OR"};
  return fmt::to_string(fmt::join(parts, fmt::format(" {} ", signs.at(kind - Kind::add))));
}

std::string to_string(const std::optional<Pattern>& pattern) {
  if (!pattern) return "INVALID";
  if (pattern->kind != Placement::sharded) return to_string(Placement{pattern->kind});
  return fmt::format("S({})", to_string(pattern->axis));
}

std::string to_string(const Rule& rule) {
  std::vector<std::string> inputs;
  inputs.reserve(rule.inputs.size() + 1);
  for (const Pattern& input : rule.inputs) inputs.push_back(to_string(input));
  if (rule.repeats) inputs.emplace_back("...");
  return fmt::format("{} -> {}{}", fmt::join(inputs, ", "), to_string(rule.output),
                     rule.condition ? " WHEN " + to_string(*rule.condition) : "");
}

Facts::Facts(const Names& names, const Case& use, int world)
    : output(numbers_of(use.output)), world(world) {
  for (const TensorType& type : use.operands) {
    shapes.push_back(numbers_of(type.shape));
    floats.push_back(is_float(type.dtype));
  }
  for (const Attribute& attribute : names.kwargs) {
    const Attr& value = use.attrs.at(attribute.name);
    Kwarg& kwarg = kwargs.emplace_back(Kwarg{.is_axis = is_axis(attribute)});
    if (const auto* text = std::get_if<std::string>(&value)) kwarg.text = *text;
    if (const auto* number = std::get_if<double>(&value)) kwarg.numbers = {*number};
    if (const auto* n = std::get_if<int64_t>(&value)) kwarg.numbers = {static_cast<double>(*n)};
    if (const auto* list = std::get_if<Shape>(&value)) {
      kwarg.is_list = attribute.kind != Attribute::extent;
      for (const Dim& entry : *list) kwarg.numbers.push_back(static_cast<double>(entry.value()));
    }
    if (!kwarg.is_axis && attribute.kind != Attribute::order) continue;
    const auto rank =
        static_cast<int>((attribute.kind == Attribute::result_axis ? output : shapes.at(0)).size());
    for (double& axis : kwarg.numbers) axis += axis < 0 ? rank : 0;
    if (!kwarg.numbers.empty()) continue;
    for (const int axis : axis_range(0, rank))
      kwarg.numbers.push_back(kwarg.is_axis ? axis : rank - 1 - axis);
  }
}

int Facts::dims() const {
  size_t most = std::max<size_t>(output.size(), 1);
  for (const auto& shape : shapes) most = std::max(most, shape.size());
  return static_cast<int>(most);
}

std::optional<double> evaluate(const Expression& term, const Facts& facts, const Point& point) {
  return Evaluator(facts, point).number(term);
}

bool holds(const Expression& condition, const Facts& facts, const Point& point) {
  return Evaluator(facts, point).holds(condition);
}

std::optional<Claim> instantiate(const Rule& rule, const Facts& facts, const Point& point) {
  const size_t count = facts.shapes.size();
  if (rule.repeats ? count < rule.inputs.size() : count != rule.inputs.size()) return std::nullopt;
  const Evaluator evaluator(facts, point);
  const auto place = [&](const Pattern& pattern, size_t rank) {
    const bool cut = pattern.kind == Placement::sharded;
    return Placement{pattern.kind, cut ? evaluator.position(pattern.axis, rank).value_or(-1) : 0};
  };
  Claim claim;
  for (size_t i = 0; i < count; ++i) {
    const int64_t rank = std::ssize(facts.shapes[i]);
    const Placement input = place(rule.inputs[std::min(i, rule.inputs.size() - 1)], rank);
    if (input.is_partial() && !facts.floats[i]) return std::nullopt;
    if (input.kind == Placement::sharded && (input.index < 0 || input.index >= rank))
      return std::nullopt;
    claim.inputs.push_back(input);
  }
  if (rule.output) claim.output = place(*rule.output, facts.output.size());
  return claim;
}

std::vector<Point> points_of(const Rule& rule, const Facts& facts) {
  const int ds = mentions(rule, Kind::d) || mentions(rule, Kind::d_prime) ? facts.dims() : 1;
  const int es = mentions(rule, Kind::e) ? static_cast<int>(facts.output.size()) : 1;
  int members = 0;
  for (const Pattern& input : rule.inputs)
    members = std::max(members, members_in(input.axis, facts));
  std::vector<Point> points;
  for (int d = 0; d < ds; ++d) {
    for (int e = 0; e < es; ++e) {
      for (int member = members == 0 ? -1 : 0; member < members; ++member)
        points.push_back({d, e, member});
    }
  }
  return points;
}

std::vector<Claim> claims_of(const Rule& rule, const Facts& facts) {
  std::vector<Claim> claims;
  for (const Point& point : points_of(rule, facts)) {
    if (rule.condition && !holds(*rule.condition, facts, point)) continue;
    const std::optional<Claim> claim = instantiate(rule, facts, point);
    if (claim && std::ranges::count(claims, *claim) == 0) claims.push_back(*claim);
  }
  return claims;
}

bool claims(const Rule& rule, const Facts& facts, const Strategy& strategy) {
  return std::ranges::count(claims_of(rule, facts), Claim{strategy.inputs, strategy.output}) > 0;
}

}  // namespace fusewright::sharding
