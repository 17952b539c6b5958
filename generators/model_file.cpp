#include <fusewright/generators/model_file.h>

#include <nlohmann/json.hpp>

#include <fusewright/generators/support/digest.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/generators/support/throw_unless_ok.h>
#include <fusewright/runtime/weights_file.h>

namespace fusewright {

// These are found by argument-dependent lookup. A dim is a number, a name, or [operation, a, b].
// NOLINTBEGIN(misc-use-internal-linkage)
void to_json(nlohmann::json& json, const Dim& dim) {
  const auto leaf = [](const auto& value) { return nlohmann::json(value); };
  json = dim.fold<nlohmann::json>(leaf, leaf,
                                  [](Dim::Operation operation, const auto& a, const auto& b) {
                                    return nlohmann::json::array({operation, a, b});
                                  });
}

void from_json(const nlohmann::json& json, Dim& dim) {
  if (json.is_array()) {
    dim = apply_operation(json.at(0).get<Dim::Operation>(), json.at(1).get<Dim>(),
                          json.at(2).get<Dim>());
  } else {
    dim = json.is_string() ? Dim(json.get<std::string>()) : Dim(json.get<int64_t>());
  }
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorType, dtype, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Signature::Port, name, type)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(State, past, present, type, axis, next_length, capacity,
                                   only_appends)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Signature, symbols, inputs, outputs, states)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelObject, name, bytes)
// NOLINTEND(misc-use-internal-linkage)

namespace {

constexpr std::string_view magic = "FWMODEL ";
constexpr std::string_view model_version = "1\n";

/// The program image and the kernels are made for one runtime. This archive has all of it.
std::string runtime_digest() { return digest(map_file(support_file("libruntime-gpu.a")).bytes); }

}  // namespace

std::string serialize(const StoredModel& stored) {
  const CompiledModel& model = stored.model;
  std::string body;
  nlohmann::json::to_msgpack({{"runtime", runtime_digest()},
                              {"target", model.gpu ? to_string(*model.gpu) : ""},
                              {"signature", model.signature},
                              {"image", model.image},
                              {"kernels", model.kernels},
                              {"report", stored.report}},
                             body);
  return fmt::format("{}{}{}{}", magic, model_version, digest(body), body);
}

StoredModel deserialize(std::string_view bytes, const std::string& origin) {
  require(bytes.starts_with(magic), "{} is not a compiled Fusewright model", origin);
  bytes.remove_prefix(magic.size());
  require(bytes.starts_with(model_version),
          "{} has a format version that this release does not read", origin);
  bytes.remove_prefix(model_version.size());
  require(bytes.size() >= digest_length && bytes.starts_with(digest(bytes.substr(digest_length))),
          "{} is damaged: its checksum does not match", origin);
  const auto json = nlohmann::json::from_msgpack(bytes.substr(digest_length));
  require(json.at("runtime") == runtime_digest(),
          "{} was compiled for another runtime of Fusewright; compile the model again", origin);
  StoredModel stored{{.weights = Array(u8({0}))}, json.at("report")};
  json.at("signature").get_to(stored.model.signature);
  json.at("image").get_to(stored.model.image);
  json.at("kernels").get_to(stored.model.kernels);
  if (const std::string target = json.at("target"); !target.empty())
    stored.model.gpu = parse_gpu(target);
  return stored;
}

Array read_weights(const CompiledModel& model, const std::filesystem::path& path) {
  const runtime::Program& program = model.program();
  if (program.weights_bytes == 0) return Array(u8({0}));
  runtime::Pages pages;
  throw_unless_ok(runtime::load_weights_file(path.c_str(), program, pages));
  return Array::view(u8({program.weights_bytes}),
                     {pages.data, [pages](const void*) { runtime::release_pages(pages); }});
}

}  // namespace fusewright
