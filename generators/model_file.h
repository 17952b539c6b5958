// A compiled model as bytes, for another process of the same build to run. They hold machine code.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <fusewright/generators/compiled_model.h>

namespace fusewright {

/// All that a `Session` or `write_library` needs of a model, and its report as text.
struct StoredModel {
  CompiledModel model;
  std::string report;
};

/// Without the weights.
std::string serialize(const StoredModel& stored);
/// `origin` names the bytes in messages. The model's weights are empty.
StoredModel deserialize(std::string_view bytes, const std::string& origin);

/// Those in a weights file, if it belongs to `model`.
Array read_weights(const CompiledModel& model, const std::filesystem::path& path);

}  // namespace fusewright
