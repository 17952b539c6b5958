#pragma once

#include <filesystem>
#include <set>

#include <fusewright/ops/ops.h>

namespace fusewright {

struct ImportOptions {
  /// Inputs to fix. They become constants, and are no longer inputs of the graph.
  Feed bind;
  /// Inputs to fix in the same way, but only if a shape depends on their values, or if they
  /// override an initializer.
  Feed bind_if_needed;
  /// For Gather and EmbeddingBag.
  BadIds bad_ids = BadIds::error;
  /// If set, it is given the files of external data that were read.
  std::set<std::filesystem::path>* external_files = nullptr;
  /// Where the rank of an output depends on the sizes, it is the rank that these give. The shapes
  /// in `bind_if_needed` count too.
  Dim::Bindings expected_sizes;
};

/// Reads an ONNX model as a high-level graph. Named and unknown extents of inputs become symbols,
/// and arithmetic on shapes becomes dims. One error lists every op that cannot be imported.
Graph import_onnx(const std::filesystem::path& path, const ImportOptions& options = {});

/// The ops that `import_onnx` takes, as `Relu` or `domain::Name`, sorted.
std::vector<std::string> onnx_op_types();

}  // namespace fusewright
