// How a constant rhs is held in the weights: the parts of its `Decoding`, each packed at compile
// time. The layout depends on the operand and the precision alone, so kernels for every instruction
// set, and lookups in a tied embedding, share one copy.
#pragma once

#include <optional>
#include <vector>

#include <fusewright/dsl/analysis/decoding.h>
#include <fusewright/runtime/cpu/microkernels/microkernels.h>
#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// `value(k)` for the k that share word `word` of a microkernel's rhs, in `bits` each. From `depth`
/// on there are zeros. The values must be unsigned, and fit.
Expr pack_word(int bits, const Expr& word, const Dim& depth,
               const std::function<Expr(const Expr& k)>& value);

/// On a CPU each part is [matrix, panel, k, lane], and on a GPU [matrix, column, k]. There, k
/// counts the part's runs, or its words.
class PackedOperand {
 public:
  /// `operand` is [matrices, depth…, columns]. Nothing unless it is a constant that is narrower
  /// than its type.
  static std::optional<PackedOperand> of(Kernel& k, const Tensor& operand, Precision precision);

  [[nodiscard]] const Decoding& decoding() const { return decoding_; }
  /// Its form for the block-scaled microkernel, if the precision allows that.
  [[nodiscard]] const std::optional<Decoding::Affine>& affine() const { return affine_; }
  /// Whether it is the words of the bf16 microkernel.
  [[nodiscard]] bool is_bf16_words() const { return is_bf16_words_; }

  /// A part as it lies in the weights.
  [[nodiscard]] const Tensor& stored(int part) const;
  /// The part that takes the most room.
  [[nodiscard]] int largest_part() const;
  /// Whether that is integers of up to 8 bits.
  [[nodiscard]] bool has_levels() const {
    return decoding_.parts()[largest_part()].low.has_value();
  }
  [[nodiscard]] int bits() const { return decoding_.parts()[largest_part()].bits; }
  /// How many k one element of that holds.
  [[nodiscard]] int k_pack() const { return k_pack(largest_part()); }

  /// The element in that lane of that panel, or else `formula`, which is from `affine`. Spare lanes
  /// repeat the last column.
  [[nodiscard]] Expr at(const Expr& matrix, const Expr& k, const Expr& panel, const Expr& lane,
                        const Expr& formula = {}) const;
  [[nodiscard]] Expr at(const Expr& matrix, const Expr& k, const Expr& column) const;

 private:
  PackedOperand(Kernel& k, Decoding decoding, const Shape& shape, Precision precision);

  [[nodiscard]] int k_pack(int part) const;
  [[nodiscard]] Expr load(int part, const Expr& k,
                          const std::function<Index(const Expr& k)>& place) const;

  Kernel* k_;
  Decoding decoding_;
  Dim matrices_, depth_, columns_;
  std::optional<Decoding::Affine> affine_;
  bool is_bf16_words_ = false;
  mutable std::vector<std::optional<Tensor>> stored_;
};

/// Makes the kernel read each stage of `declare_tied` from the weights of its contraction.
void read_tied_tables_packed(Kernel& k);

}  // namespace fusewright
