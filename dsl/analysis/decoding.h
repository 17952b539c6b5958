// Splits a constant operand into what is stored and how that is decoded.
//
// Fusion hands a schedule one expression for the operand, such as
//
//   f32((w[n, k / 2] >> k % 2 * 4 & 15) - 8) * f32(scales[n, k / 32])
//
// Packing its value would store 32 bits for each weight. So the schedule packs its parts, here four
// bits for each k and an f16 for each 32, and its kernel computes the rest. No op is known by name,
// so a user's own format gets the same.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include <fusewright/dsl/tensor.h>

namespace fusewright {

/// The least and the greatest value of an integer.
struct Range {
  int64_t low, high;

  [[nodiscard]] bool fits(DType dtype) const;
};

/// Of an expanded integer value of up to 32 bits, from its types and its operations.
std::optional<Range> range_of(const Expr& value);

/// An operand of shape [matrices, depth…, columns]. Here k counts all of its depth axes together.
class Decoding {
 public:
  struct Part {
    Expr value;
    Dim run;  ///< It is the same for each aligned run of so many k.
    /// For levels, which are integers that fit in 4 or 8 bits, the least. Levels are stored as how
    /// far they lie above it.
    std::optional<int64_t> low;
    int bits = 0;
  };

  /// value = scale * (level - 2^(bits - 1)) + offset, where `level` is a part as it is stored.
  struct Affine {
    int level;
    Expr scale;
    Expr offset;  ///< Undefined if it is zero.
  };

  /// Gives one part as it is stored: levels in 32 bits, and anything else in its own type.
  using Load = std::function<Expr(int part)>;

  /// `value` is expanded, and in terms of the `axis_vars` of `shape`, which must be constant.
  Decoding(const Expr& value, Shape shape);

  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }
  /// Whether storing the parts takes less than storing the value.
  [[nodiscard]] bool is_narrow() const { return is_narrow_; }

  /// What is to be stored of a part.
  [[nodiscard]] Expr encode(int part, const Expr& matrix, const Expr& k, const Expr& column) const;
  /// The operand's element, or else `formula`, which is from `as_affine`.
  [[nodiscard]] Expr decode(const Expr& matrix, const Expr& k, const Expr& column, const Load& load,
                            const Expr& formula = {}) const;

  /// That form, if only the levels change within aligned runs of `block`. It leaves out any
  /// rounding to 16 bits.
  [[nodiscard]] std::optional<Affine> as_affine(int block) const;

 private:
  [[nodiscard]] Index index(const Expr& matrix, const Expr& k, const Expr& column) const;

  Shape shape_;
  std::vector<Part> parts_;
  Expr formula_;  // of a placeholder for each part
  bool is_narrow_ = false;
};

}  // namespace fusewright
