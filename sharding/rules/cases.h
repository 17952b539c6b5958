#pragma once

#include <optional>
#include <vector>

#include <fusewright/sharding/discover.h>

namespace fusewright::sharding {

/// The examples of an operator, with small numbers for their extents.
std::vector<Case> seeds_of(const Operator& op);

/// Makes up small, valid uses of an operator, knowing only its examples and the kinds of its
/// keyword arguments. It changes an example a step at a time, and the op's shape rule says which
/// steps are valid. The same operator always gets the same cases.
class CaseSource {
 public:
  struct Hints {
    KwargValues values;            ///< To try, beside those that the kinds suggest.
    std::vector<int64_t> extents;  ///< Likewise.
  };

  explicit CaseSource(const Operator& op, Hints hints = {});

  /// Uses that differ in ranks, keyword arguments or the number of operands, so that each needs a
  /// compilation. Each covers the most pairs of such settings that the earlier ones do not.
  [[nodiscard]] const std::vector<Case>& bases() const { return bases_; }
  /// All the uses that the bases were picked from.
  [[nodiscard]] const std::vector<Case>& pool() const { return pool_; }
  /// Whether the operator takes any number of operands.
  [[nodiscard]] bool is_variadic() const { return variadic_; }

  /// Other extents, which need no compilation. With no `twists` those that were equal stay so; each
  /// twist may make one of them 1, unequal to its partner, or equal to another.
  Case vary(const Case& base, int twists);
  /// With a rank, a keyword argument or the number of operands changed, if that is valid.
  std::optional<Case> step(const Case& from);
  /// The use itself if it is valid, or else with other extents, if so many tries find some.
  std::optional<Case> repair(const Example& use, int tries);
  /// The valid cases that have one extent larger by 1.
  [[nodiscard]] std::vector<Case> neighbours(const Case& use) const;
  /// The valid cases that have one extent, or all of one value, smaller.
  [[nodiscard]] std::vector<Case> smaller(const Case& use) const;

  /// Below `count`.
  size_t pick(size_t count) { return random_() % count; }

 private:
  int64_t some_extent();
  void twist(Example& use);
  void recut(Example& use);
  void insert_axis(Example& use);
  void remove_axis(Example& use);
  void change_kwarg(Example& use);
  void change_arity(Example& use);

  const Operator& op_;
  Hints hints_;
  Random random_;
  std::vector<Case> seeds_, pool_, bases_;
  int highest_rank_ = 4;
  int64_t max_elements_ = 1200;
  bool variadic_ = false;
};

}  // namespace fusewright::sharding
