#pragma once

#include <vector>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/gpu/grid.h>

namespace fusewright::gpu {

/// The reductions of a block whose threads, `width` at a time, each have one row.
class RowReductions {
 public:
  struct Setup {
    Dim blocks;
    int width = 1;
    Halide::LoopLevel block;
    bool shared = false;  ///< Other threads than the row's own will read the results.
    ir::Resolver known;   ///< For reads of other stages that the block holds.
    int lanes = 1;        ///< The most neighbours that a thread loads at a time.
  };
  RowReductions(Kernel& k, Setup setup) : k_(k), setup_(std::move(setup)) {}

  /// `value`, in which axes 0 and 1 are the block and the thread, with each reduction that depends
  /// on those alone computed by the threads of the row. The others stay as they are.
  Expr restate(const Expr& value);

 private:
  struct Known {
    const Stage* stage;
    Index at;
    Tensor total;
  };

  Tensor reduce(const Stage& stage, const Index& at);
  Tensor combine_threads(const Stage& stage, Tensor partial);

  Kernel& k_;
  Setup setup_;
  std::vector<Known> totals_;
};

}  // namespace fusewright::gpu
