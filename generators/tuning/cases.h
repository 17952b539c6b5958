#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fusewright/dsl/reference/reference.h>
#include <fusewright/generators/compile.h>
#include <fusewright/generators/support/files.h>

namespace fusewright::gpu {

/// Writes compiled graphs, with inputs and expected outputs, for scripts to run on a machine that
/// has a GPU and no compiler: cases.so with the C API of each, their weights, and cases.json, which
/// says where in cases.bin each tensor is. Tensors and weights that are equal are stored once.
class CaseWriter {
 public:
  explicit CaseWriter(std::filesystem::path folder);

  /// `record`, if there is one, is the JSON of the tuning record that timing the case will fill in.
  void add(const std::string& name, const CompiledModel& model, const Dim::Bindings& dims,
           const Reference& reference, const std::string& record = "null");
  /// A case that is only for timing, of fixed sizes. Its large tensors of floats, weights included,
  /// are each stored as a short run, which the scripts repeat. It makes `model.weights` so too.
  /// `integers` has the other inputs.
  void add_made_up(const std::string& name, CompiledModel model, const Feed& integers);
  void finish() const;

 private:
  /// Returns its offset in cases.bin.
  size_t store(std::string_view bytes);
  size_t store(const Array& array);
  /// Returns the path of its weights file, if it has one.
  std::optional<std::filesystem::path> add_library(const std::string& name,
                                                   const CompiledModel& model);

  std::filesystem::path folder_;
  ScratchDirectory scratch_;
  std::vector<std::string> link_{"-shared", "-s"};
  std::vector<std::string> cases_;  // members of a JSON object
  std::string data_;
  std::map<std::string, size_t> offsets_;  // by digest
};

}  // namespace fusewright::gpu
