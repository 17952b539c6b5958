// The tiles of a GEMM whose lhs has many zeros. A microkernel skips them, one K block at a time.
#pragma once

#include <fusewright/schedules/cpu/gemm/operands.h>

namespace fusewright::gemm {

class ZeroSkipping : protected Operands {
 protected:
  using Operands::Operands;

  /// The sum at `at`, which is in the loops of `levels`. All K blocks but the last come at `task`.
  [[nodiscard]] Expr sum_skipping_zeros(const Index& at, const Levels& levels,
                                        const Halide::LoopLevel& task);

 private:
  /// What is computed of the rhs at compile time.
  struct Weights {
    Tensor panels;
    Tensor are_finite;
  };

  [[nodiscard]] Weights prepare_weights();
  [[nodiscard]] Dim blocks_in_tap() const;
  [[nodiscard]] Dim block_count() const;
  [[nodiscard]] Index depth_at(const Expr& block) const;
  [[nodiscard]] Tensor sums(const std::string& name, int outer, const Dim& rows) const;
  [[nodiscard]] bool lies_along_memory(const Tensor& lhs) const;
  [[nodiscard]] Tensor row_addresses(const Levels& levels, bool is_last_k_block) const;
  [[nodiscard]] Expr multiply(const Weights& weights, const Index& at, const Levels& levels,
                              const Tensor& rows, const Expr& out, const Expr& totals) const;
};

}  // namespace fusewright::gemm
