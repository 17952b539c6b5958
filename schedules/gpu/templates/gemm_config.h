// The tile and the pipeline of a GEMM, from a model of one multiprocessor and from the knobs.
#pragma once

#include <vector>

#include <fusewright/schedules/gpu/templates/operand.h>

namespace fusewright::gpu {

struct GemmShape {
  Dim batches, m, n, k;
  Element element = Element::f16;
  const std::vector<Operand>* operands = nullptr;  ///< A, and then each B.
  bool may_split = true;
};

struct GemmConfig {
  bool wgmma = false;  ///< Otherwise it is the multistage template.
  int block_m = 0, block_n = 0, block_k = 0;
  int stages = 2;
  int threads = 0;
  int slices = 1;  ///< Of each K block, among the warps of a block.
  Dim splits = 1;  ///< Of K, among blocks.
  int shared_bytes = 0;
  int blocks_per_sm = 1;
  int producer_registers = 0;  ///< For `setmaxnreg`; 0 if all warps have the same.

  [[nodiscard]] Operand::Tiling tiling(int operand, Element element) const;
  bool operator==(const GemmConfig&) const = default;
};

/// For symbolic sizes it may ask the trace for up to three variants: M of at most 16, too few tiles
/// to fill the GPU, and many.
GemmConfig choose_gemm_config(Kernel& k, const GemmShape& shape);

}  // namespace fusewright::gpu
