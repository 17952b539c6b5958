// Index arithmetic in a normal form. Fused reshapes and transposes split an index and put it
// together again; in this form they cancel, and what is left shows whether an access is contiguous
// and aligned. Halide's simplifier cannot do that, because strides may be symbolic.
#pragma once

#include <Halide.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fusewright/dsl/halide/trace.h>

namespace fusewright::gpu {

/// The sizes that a kernel takes to be multiples of a vector. At first it grants every such wish
/// that could be true. `settle` then asks the trace for all at once, so there are at most two
/// variants.
class Divisibility {
 public:
  using Wish = std::pair<Dim, int>;

  /// Whether each size is a multiple of its number.
  bool holds(const std::vector<Wish>& wishes);
  /// Returns whether the wishes were granted.
  bool settle(Trace& trace);

 private:
  std::vector<Wish> granted_;
  bool is_open_ = true;
};

/// `constant` plus the sum of `coefficient * atom`. The coefficients depend on sizes alone, and an
/// atom is a coordinate or anything else that is not linear.
struct Affine {
  std::map<int, Dim> terms;  ///< By the number of the atom.
  Dim constant;
  bool is_nonnegative = false;  ///< False means unknown.

  friend Affine operator+(Affine a, const Affine& b);
  friend Affine operator*(Affine a, const Dim& factor);
  friend Affine operator-(const Affine& a, const Affine& b) { return a + b * -1; }
};

/// The atoms of the indices in one functor, which works on `lanes` neighbouring elements.
class IndexAlgebra {
 public:
  /// Turns an expression that the algebra cannot see into, such as a read, into a functor's.
  using LowerOpaque = std::function<Expr(const Expr&)>;
  /// The atom for the position within the vector.
  static constexpr int lane_atom = 0;
  static Expr lane();

  /// None of `extents` is 0 where the functor runs.
  IndexAlgebra(Trace& trace, Divisibility& divisibility, Shape extents, int lanes);

  /// A variable for `value`, which is not negative and is a multiple of `multiple`.
  Expr coordinate(const Expr& value, int multiple = 1);
  [[nodiscard]] std::optional<int> atom_of(const Expr& variable) const;
  /// From now on, takes the comparisons that `condition` joins by "and" to be true.
  void assume(const Expr& condition, const LowerOpaque& lower);

  Affine normalize(const Expr& index, const LowerOpaque& lower);
  /// The terms that mention the variable `varying` come last, so that the rest can be hoisted.
  [[nodiscard]] Expr expression(const Affine& form, DType dtype,
                                const std::string& varying = {}) const;

  /// Whether the lanes are neighbours, of which the first is at a multiple of their number.
  bool is_vector(const Affine& offset);
  /// Whether some atom of `form` mentions the variable.
  [[nodiscard]] bool mentions(const Affine& form, const std::string& variable) const;

 private:
  struct Atom {
    Expr value;
    bool is_nonnegative = false;
    int multiple = 1;
  };

  Affine atom(const Atom& wanted);
  Affine compute(const Expr& index, const LowerOpaque& lower);
  Affine divide(Affine numerator, const Dim& divisor);
  Affine extreme(const Affine& a, const Affine& b, bool is_min);
  [[nodiscard]] bool is_positive(const Dim& size) const;
  [[nodiscard]] bool is_known_nonnegative(const Affine& form) const;
  [[nodiscard]] std::vector<Divisibility::Wish> wishes_for(const Affine& form, int multiple) const;

  Trace& trace_;
  Divisibility& divisibility_;
  Shape extents_;
  int lanes_;
  std::vector<Atom> atoms_;
  std::map<std::string, int> coordinates_;
  std::vector<Affine> facts_;  // each is at least 0
  std::map<Expr, Affine, Halide::ExprCompare> known_;
};

}  // namespace fusewright::gpu
