#include <fusewright/frontends/onnx/import.h>

#include <fusewright/frontends/onnx/embedding_bag.h>
#include <fusewright/frontends/onnx/importer.h>
#include <fusewright/frontends/onnx/merged_models.h>

namespace fusewright {

Graph import_onnx(const std::filesystem::path& path, const ImportOptions& options) {
  onnx::ModelProto model = onnx::read_model(path);
  try {
    onnx::recognise_embedding_bags(model);
    onnx::separate_dims_of_branches(model.graph);
    Dim::Bindings sizes;
    for (ImportOptions attempt = options;;) {
      try {
        Graph graph = onnx::Importer(model, attempt, sizes).run();
        for (const auto& [file, mapped] : model.external) {
          if (options.external_files != nullptr) options.external_files->insert(file);
        }
        return graph;
      } catch (const onnx::MustFix& needed) {
        sizes.emplace(needed.symbol, needed.size);
      } catch (const onnx::MustBind& needed) {
        for (const std::string& name : needed.inputs) {
          attempt.bind.emplace(name, options.bind_if_needed.at(name));
        }
      }
    }
  } catch (const std::runtime_error& error) {
    const std::string_view cause = error.what();
    fail("cannot import {:?}:{}{}", path.string(), cause.starts_with('\n') ? "" : " ", cause);
  }
}

std::vector<std::string> onnx_op_types() {
  std::vector<std::string> types;
  for (const auto& [type, rule] : onnx::import_rules()) {
    if (type != onnx::pooled_lookup_op) types.push_back(type);
  }
  return types;
}

}  // namespace fusewright
