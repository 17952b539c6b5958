// Reads rules by recursive descent, in the spellings that people and language models use.
#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include <fusewright/dsl/override.h>
#include <fusewright/sharding/rules/rule.h>

namespace fusewright::sharding {
namespace {

using TermKind = Expression::Kind;

constexpr size_t longest_text = 4000;
constexpr int deepest_nesting = 32;

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

class Parser {
 public:
  Parser(std::string_view text, const Names& names) : text_(text), names_(names) {
    require(text.size() <= longest_text, "a rule of {} bytes is past the limit of {}", text.size(),
            longest_text);
  }

  template <typename T>
  T whole(T (Parser::*read)(), const char* continuation) {
    T result = (this->*read)();
    if (next() < text_.size()) expected(continuation);
    return result;
  }

  Rule rule() {
    Rule rule;
    do {
      rule.repeats = !rule.inputs.empty() && accept({"...", "…"});
      if (!rule.repeats) rule.inputs.push_back(pattern());
    } while (!rule.repeats && accept({","}));
    if (!accept({"->", "→"})) expected("\",\" or \"->\"");
    rule.output = output();
    if (accept({"when", "if"})) rule.condition = condition();
    return rule;
  }

  std::optional<Pattern> output() {
    if (!accept({"invalid"})) return pattern();
    for (size_t start = next(); start < text_.size(); start = next()) {
      // Only the keyword as the grammar spells it starts a condition: prose has "when" too.
      if (text_.substr(start).starts_with("WHEN ")) break;
      at_ += std::max<size_t>(word().size(), 1);
    }
    return std::nullopt;
  }

  Expression whole_condition() {
    accept({"when"});
    return condition();
  }

  Expression condition() {
    const Override depth(depth_, depth_ + 1);
    if (depth_ > deepest_nesting)
      refuse(next(), fmt::format("it nests over {} deep", deepest_nesting));
    return joined_by(TermKind::any, {"or", "||"}, &Parser::conjunction);
  }

  Expression term() {
    Expression sum = remainder();
    while (!text_.substr(next()).starts_with("->")) {
      const bool adds = accept({"+"});
      if (!adds && !accept({"-", "−"})) break;
      sum =
          arithmetic(adds ? TermKind::add : TermKind::subtract, std::move(sum), &Parser::remainder);
    }
    return sum;
  }

 private:
  using Spellings = std::initializer_list<std::string_view>;
  using Reader = Expression (Parser::*)();

  size_t next() {
    while (at_ < text_.size() && std::isspace(static_cast<unsigned char>(text_[at_])) != 0) ++at_;
    return at_;
  }

  std::string_view word() {
    const std::string_view rest = text_.substr(next());
    return {rest.begin(), std::ranges::find_if_not(rest, is_word_character)};
  }

  /// Words match whole, in any letter case.
  bool accept(Spellings spellings) {
    for (const std::string_view spelling : spellings) {
      const std::string_view found =
          is_word_character(spelling[0]) ? word() : text_.substr(next(), spelling.size());
      if (!std::ranges::equal(found, spelling, {},
                              [](char c) { return c >= 'A' && c <= 'Z' ? char(c + 32) : c; })) {
        continue;
      }
      at_ += spelling.size();
      return true;
    }
    return false;
  }

  void expect(std::string_view spelling) {
    if (!accept({spelling})) expected(fmt::format("{:?}", spelling));
  }

  [[noreturn]] void refuse(size_t position, const std::string& why) const {
    const auto starts_character = [](char c) { return (c & 0xC0) != 0x80; };
    const auto column = std::ranges::count_if(text_.substr(0, position), starts_character);
    std::string line(text_);
    std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, ' ');
    fail("column {}: {}\n  {}\n  {:>{}}", column + 1, why, line, "^", column + 1);
  }

  [[noreturn]] void expected(const std::string& what) {
    std::string_view found = word();
    if (found.empty()) found = text_.substr(at_, text_.substr(at_).find(' '));
    refuse(at_, fmt::format("expected {} but found {}", what,
                            found.empty() ? "the end" : fmt::format("{:?}", found)));
  }

  Pattern pattern() {
    if (accept({"r", "replicate", "replicated"})) {
      if (accept({"("})) expect(")");
      return {};
    }
    if (accept({"s", "shard"})) {
      expect("(");
      const Expression axis = as_number(&Parser::term);
      expect(")");
      return {Placement::sharded, axis};
    }
    if (!accept({"p", "partial"}))
      expected("a placement: R, S(d), P(sum), P(avg), P(max) or P(min)");
    if (!accept({"("}) || accept({")"})) return {Placement::sum};
    const bool quoted = accept({"\"", "'"});
    const Placement::Kind kind = accept({"sum"})           ? Placement::sum
                                 : accept({"avg", "mean"}) ? Placement::avg
                                 : accept({"max"})         ? Placement::max
                                 : accept({"min"})         ? Placement::min
                                                           : Placement::replicated;
    if (kind == Placement::replicated) expected("sum, avg, max or min");
    if (quoted) accept({"\"", "'"});
    expect(")");
    return {kind};
  }

  Expression joined_by(TermKind kind, Spellings spellings, Reader read) {
    Expression all{kind, {(this->*read)()}};
    while (accept(spellings)) all.operands.push_back((this->*read)());
    return all.operands.size() == 1 ? all.operands[0] : all;
  }

  Expression conjunction() { return joined_by(TermKind::all, {"and", "&&"}, &Parser::negation); }

  Expression negation() {
    bool negated = false;
    while (accept({"not"})) negated = !negated;
    return negated ? Expression{TermKind::negation, {comparison()}} : comparison();
  }

  /// Comparisons chain, as in `0 <= d < dim`.
  Expression comparison() {
    static const std::array<std::pair<TermKind, std::array<std::string_view, 2>>, 7> signs{
        {{TermKind::equal, {"==", "=="}},
         {TermKind::unequal, {"!=", "≠"}},
         {TermKind::less_equal, {"<=", "≤"}},
         {TermKind::greater_equal, {">=", "≥"}},
         {TermKind::less, {"<", "<"}},
         {TermKind::greater, {">", ">"}},
         {TermKind::member, {"in", "∈"}}}};
    const size_t start = next();
    Expression left = term();
    Expression chain{TermKind::all};
    while (true) {
      const bool negated = accept({"not"});
      const auto sign = std::ranges::find_if(signs, [&](const auto& each) {
        return (!negated || each.first == TermKind::member) &&
               accept({each.second[0], each.second[1]});
      });
      if (negated && sign == signs.end()) expected("IN");
      if (sign == signs.end()) break;
      if (left.is_condition()) refuse(start, "a condition cannot be compared");
      const Expression right = as_term(&Parser::term);
      const Expression test{sign->first, {std::exchange(left, right), right}};
      chain.operands.push_back(negated ? Expression{TermKind::negation, {test}} : test);
    }
    if (!chain.operands.empty()) return chain.operands.size() == 1 ? chain.operands[0] : chain;
    const bool is_flag = left.kind == TermKind::kwarg
                             ? names_.kwargs[left.position].kind == Attribute::flag
                             : left.kind == TermKind::number && !left.spelling.empty();
    // A term in parentheses is read as a condition first.
    const bool is_enclosed = start == opened_ && text_.substr(next(), 1).find_first_of("),") == 0;
    if (!left.is_condition() && !is_flag && !is_enclosed) expected("==, !=, <, <=, >, >= or IN");
    return left;
  }

  Expression as_term(Reader read) {
    const size_t start = next();
    Expression term = (this->*read)();
    if (term.is_condition()) refuse(start, "expected a term but found a condition");
    return term;
  }

  Expression as_number(Reader read) {
    const size_t start = next();
    Expression term = as_term(read);
    if (term.kind == TermKind::text || term.kind == TermKind::list)
      refuse(start, "expected a number");
    return term;
  }

  Expression arithmetic(TermKind kind, Expression left, Reader read) {
    if (left.is_condition()) refuse(at_ - 1, "a condition is no number");
    if (++operations_ > 200) refuse(at_ - 1, "it has over 200 operations");
    return {kind, {std::move(left), as_number(read)}};
  }

  Expression remainder() {
    Expression result = primary();
    while (accept({"%"}))
      result = arithmetic(TermKind::modulo, std::move(result), &Parser::primary);
    return result;
  }

  Expression primary() {
    const Override depth(depth_, depth_ + 1);
    const size_t start = next();
    if (depth_ > 2 * deepest_nesting)
      refuse(start, fmt::format("it nests over {} deep", deepest_nesting));
    if (accept({"("})) {
      const Override opened(opened_, next());
      Expression inner = condition();
      if (!inner.is_condition() && accept({","})) return list(")", {inner});
      expect(")");
      return inner;
    }
    if (accept({"["})) return list("]", {});
    if (accept({"{"})) return list("}", {});
    if (accept({"\"", "'"})) {
      const size_t end = text_.find(text_[start], at_);
      if (end == std::string_view::npos) refuse(start, "the quotation does not end");
      at_ = end + 1;
      return {.kind = TermKind::text,
              .spelling = std::string(text_.substr(start + 1, end - start - 1))};
    }
    if (const bool truth = accept({"true"}); truth || accept({"false"})) {
      return {.value = truth ? 1.0 : 0.0, .spelling = fmt::to_string(truth)};
    }
    const double sign = accept({"-", "−"}) ? -1 : 1;
    if (next() < text_.size() && std::isdigit(static_cast<unsigned char>(text_[at_])) != 0) {
      double value = 0;
      const auto [end, error] = std::from_chars(text_.begin() + at_, text_.end(), value);
      if (error != std::errc()) refuse(start, "the number is too large");
      at_ = end - text_.begin();
      return {.value = sign * value};
    }
    if (sign < 0) return arithmetic(TermKind::subtract, {}, &Parser::primary);
    return named();
  }

  Expression list(std::string_view closing, std::vector<Expression> entries) {
    while (!accept({closing})) {
      entries.push_back(as_term(&Parser::term));
      if (accept({","})) continue;
      expect(closing);
      break;
    }
    return {TermKind::list, std::move(entries)};
  }

  Expression index(std::string_view closing) {
    Expression at = as_number(&Parser::term);
    expect(closing);
    return at;
  }

  [[nodiscard]] std::optional<int> operand_named(std::string_view name) const {
    for (int position = 0; position < 64; ++position) {
      if (names_.operand(position) == name) return position;
    }
    if (name == "output" || name == "out") return Expression::output;
    return name == "input" || name == "self" || name == "x" ? std::optional(0) : std::nullopt;
  }

  Expression named() {
    const size_t start = next();
    const std::string name(word());
    if (name.empty()) expected("a term");
    at_ += name.size();
    const Attribute* kwarg = find_kwarg(name);
    const int position = kwarg == nullptr ? 0 : static_cast<int>(kwarg - names_.kwargs.data());
    const bool is_list = kwarg != nullptr && std::holds_alternative<Shape>(kwarg->value);
    if (accept({"."})) {
      const std::optional<int> operand = operand_named(name);
      if (!operand && !is_list) refuse(start, unknown("operand", name));
      if (accept({"ndim", "dim", "rank"})) {
        if (accept({"("})) expect(")");
        return {
            operand ? TermKind::ndim : TermKind::length, {}, 0, name, operand.value_or(position)};
      }
      const bool is_extent = operand && accept({"shape", "size"});
      if (!is_extent && !(operand && accept({"before"})))
        expected(operand ? "ndim or shape" : "ndim");
      const bool is_call = accept({"("});
      if (!is_call) expect("[");
      return {is_extent ? TermKind::extent : TermKind::before,
              {index(is_call ? ")" : "]")},
              0,
              name,
              *operand};
    }
    if (name == "d") {
      // Directly after the name, an apostrophe is a prime and opens no quotation.
      return {next() == start + 1 && accept({"'", "′", "’"}) ? TermKind::d_prime : TermKind::d};
    }
    if (name == "e") return {TermKind::e};
    if (name == "world" || name == "world_size") return {TermKind::world};
    if (kwarg == nullptr && name == "ndim") return {TermKind::ndim, {}, 0, names_.operand(0)};
    if (kwarg == nullptr) refuse(start, unknown("term", name));
    if (is_list && accept({"["})) return {TermKind::entry, {index("]")}, 0, name, position};
    return {TermKind::kwarg, {}, 0, name, position};
  }

  /// `dim` is the op's own dim, whatever the op calls it.
  [[nodiscard]] const Attribute* find_kwarg(const std::string& name) const {
    if (const Attribute* kwarg = names_.find_kwarg(name)) return kwarg;
    if (name == "keepdim") return names_.find_kwarg("keepdims");
    if (name != "dim" || std::ranges::count_if(names_.kwargs, is_axis) != 1) return nullptr;
    return &*std::ranges::find_if(names_.kwargs, is_axis);
  }

  [[nodiscard]] std::string unknown(const char* what, const std::string& name) const {
    std::vector<std::string> terms{"d", "d'", "world"};
    for (const Attribute& kwarg : names_.kwargs) {
      if (kwarg.name != result_kwarg || !names_.results.empty()) terms.push_back(kwarg.name);
    }
    for (size_t i = 0; i < std::max<size_t>(names_.operands.size(), 1); ++i) {
      terms.push_back(fmt::format("{0}.ndim, {0}.shape[d]", names_.operand(i)));
    }
    return fmt::format("{} has no {} {:?}; its terms are {}", names_.name, what, name,
                       fmt::join(terms, ", "));
  }

  std::string_view text_;
  const Names& names_;
  size_t at_ = 0;
  size_t opened_ = std::string_view::npos;  // where the contents of the innermost parentheses start
  int depth_ = 0;
  int operations_ = 0;
};

}  // namespace

Expression parse_condition(std::string_view text, const Names& names) {
  return Parser(text, names).whole(&Parser::whole_condition, "AND, OR or the end");
}

Expression parse_term(std::string_view text, const Names& names) {
  return Parser(text, names).whole(&Parser::term, "+, -, % or the end");
}

std::optional<Pattern> parse_pattern(std::string_view text, const Names& names) {
  return Parser(text, names).whole(&Parser::output, "the end");
}

Rule parse_rule(std::string_view text, const Names& names) {
  return Parser(text, names).whole(&Parser::rule, "WHEN, AND, OR or the end");
}

}  // namespace fusewright::sharding
