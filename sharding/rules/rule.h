// Conditional rules: `S(d), S(d) -> S(d) WHEN d != dim`. docs/sharding.md has the grammar.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <fusewright/sharding/rules/operator.h>
#include <fusewright/sharding/rules/placement.h>

namespace fusewright::sharding {

/// A term or a condition.
struct Expression {
  enum Kind : uint8_t {
    number,
    text,
    list,
    d,
    d_prime,  ///< `d` after the reduced dims are dropped.
    e,        ///< A second dim, for the result.
    world,
    kwarg,
    entry,   ///< Of a list: `perm[d]`.
    length,  ///< Of a list: `perm.ndim`.
    ndim,
    extent,  ///< `input.shape[d]`
    before,  ///< `input.before[d]`, the product of the extents before dim `d`.
    add,
    subtract,
    modulo,
    // The rest are conditions.
    equal,
    unequal,
    less,
    less_equal,
    greater,
    greater_equal,
    member,
    negation,
    all,
    any,
  };
  /// What stands for the result where an operand could.
  static constexpr int output = -1;

  Kind kind = number;
  std::vector<Expression> operands;
  double value = 0;
  std::string spelling;  ///< Of a text, a truth value, a keyword argument or an operand.
  int position = 0;      ///< Of that keyword argument or operand.

  [[nodiscard]] bool is_condition() const { return kind >= equal; }
  [[nodiscard]] bool mentions(Kind wanted) const;
};

/// A placement whose dim is a term.
struct Pattern {
  Placement::Kind kind = Placement::replicated;
  Expression axis;
};

struct Rule {
  std::vector<Pattern> inputs;
  bool repeats = false;           ///< The last input stands for any further ones too.
  std::optional<Pattern> output;  ///< None is INVALID: the result then has no placement at all.
  std::optional<Expression> condition;
};

// A syntax error, or a name that the op lacks, is refused with its column.
Expression parse_condition(std::string_view text, const Names& names);
Expression parse_term(std::string_view text, const Names& names);
/// None for INVALID, whatever words follow it.
std::optional<Pattern> parse_pattern(std::string_view text, const Names& names);
Rule parse_rule(std::string_view text, const Names& names);

std::string to_string(const Expression& expression);
std::string to_string(const std::optional<Pattern>& pattern);
std::string to_string(const Rule& rule);

/// What the terms of a rule read: one case on one number of ranks, with dims normalised.
struct Facts {
  struct Kwarg {
    std::vector<double> numbers;
    std::string text;
    bool is_list = false;
    bool is_axis = false;
  };
  std::vector<std::vector<int64_t>> shapes;
  std::vector<bool> floats;
  std::vector<int64_t> output;
  std::vector<Kwarg> kwargs;  ///< In the order of `Names::kwargs`.
  int world = 2;

  Facts(const Names& names, const Case& use, int world);
  /// The values of `d` and `e` are those below this.
  [[nodiscard]] int dims() const;
};

/// The values of a rule's variables.
struct Point {
  int d = 0;
  int e = 0;
  int member = -1;  ///< Which entry a list of dims stands for, in a rule that shards it: `S(dim)`.
};

/// None where it is undefined, as the extent of a dim that does not exist is.
std::optional<double> evaluate(const Expression& term, const Facts& facts, const Point& point);
/// A comparison with an undefined term is false.
bool holds(const Expression& condition, const Facts& facts, const Point& point);

/// What a rule says of one case.
struct Claim {
  Placements inputs;
  std::optional<Placement> output;
  auto operator<=>(const Claim&) const = default;
};

/// What the rule would claim at `point` if it had no condition. Nothing if the inputs cannot be
/// placed so.
std::optional<Claim> instantiate(const Rule& rule, const Facts& facts, const Point& point);
/// The points that the rule ranges over.
std::vector<Point> points_of(const Rule& rule, const Facts& facts);
/// Without repeats.
std::vector<Claim> claims_of(const Rule& rule, const Facts& facts);
bool claims(const Rule& rule, const Facts& facts, const Strategy& strategy);

}  // namespace fusewright::sharding
