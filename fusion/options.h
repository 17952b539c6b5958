#pragma once

#include <cstdint>

namespace fusewright {

enum class Aggressiveness : uint8_t {
  /// Nothing is computed twice, and every result is bit for bit the unfused one.
  conservative,
  /// A consumer may compute a cheap value again each time that it reads it. Norms, softmax and GELU
  /// that were exported in pieces are recognised, and batch norms are folded.
  medium,
  /// A value that several kernels use may be computed in each.
  aggressive,
};

struct FusionOptions {
  /// Off, each op of the model is a kernel of its own.
  bool enable_fusion = true;
  /// The most ops of the model in a group. Reindexing and casts are free.
  int max_fusion_ops = 10;
  /// The least score, out of 100, that a fusion needs. At 50 it neither gains nor loses.
  int min_benefit_score = 50;
  bool enable_batch_norm_folding = true;
  /// Off, nothing but its own bias follows a convolution in its kernel.
  bool enable_conv_activation_fusion = true;
  /// On a CPU, convolutions may use Winograd's algorithm, which rounds otherwise.
  bool enable_winograd = true;
  Aggressiveness aggressiveness = Aggressiveness::medium;
  bool enable_gather_concat_fusion = true;
  /// Prints a line to standard error for each gather-concat.
  bool trace_gather_concat_fusion = false;
  /// Between convolutions, images are stored with their channels last.
  bool enable_channels_last = true;
  /// On a CPU, the expansion of an inverted residual shares a kernel with its depthwise
  /// convolution, and the products of an MLP take their rows a tile at a time.
  bool enable_tile_fusion = true;
  /// On a CPU, kernels with large activations take a symbolic batch a few items at a time, so that
  /// what one writes is still in the cache when the next reads it. Each thread takes its own items.
  bool enable_batch_tiling = true;
};

}  // namespace fusewright
