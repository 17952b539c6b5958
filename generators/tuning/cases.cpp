#include <fusewright/generators/tuning/cases.h>

#include <nlohmann/json.hpp>

#include <fusewright/dsl/reference/reference.h>
#include <fusewright/generators/library.h>
#include <fusewright/generators/support/digest.h>
#include <fusewright/generators/support/process.h>

namespace fusewright::gpu {

using Json = nlohmann::ordered_json;

CaseWriter::CaseWriter(std::filesystem::path folder) : folder_(std::move(folder)) {
  make_directories(folder_);
}

void CaseWriter::add(const std::string& name, const CompiledModel& model, const Dim::Bindings& dims,
                     const Reference& reference,
                     const std::string& record) {
  const Signature& signature = model.signature;
  Json entry{{"symbols", signature.symbols},
             {"dims", Json::object()},
             {"inputs", Json::array()},
             {"weights", ""},
             {"record", Json::parse(record)}};
  for (const std::string& file : write_library(model, scratch_.path(), name)) {
    if (!file.ends_with(".weights")) continue;
    const MappedFile weights = map_file(scratch_ / file);
    const std::string shared = digest(weights.bytes) + ".weights";
    if (!std::filesystem::exists(folder_ / shared)) write_file(folder_ / shared, {weights.bytes});
    std::filesystem::remove(scratch_ / file);
    entry["weights"] = shared;
  }
  link_ = joined(link_, {"-u", name + "_run", scratch_ / ("lib" + name + ".a")});

  const auto describe = [&](const Signature::Port& port, const Array& array) {
    return Json{{"name", port.name}, {"dtype", to_string(array.dtype())}, {"offset", store(array)}, {"bytes", array.bytes()}};
  };
  for (const std::string& symbol : signature.symbols)
    entry["dims"][symbol] = dims.at(symbol).value();
  for (const Signature::Port& port : signature.inputs)
    entry["inputs"].push_back(describe(port, reference.feed().at(port.name)));
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    Json output = describe(signature.outputs[i], reference.outputs()[i]);
    output.update({{"unrounded_offset", store(reference.unrounded()[i])},
                   {"row", reference.outputs()[i].shape().empty() ? 1 : reference.outputs()[i].shape().back().value()},
 {"relative", reference.tolerance(i).relative},
                   {"absolute", reference.tolerance(i).absolute}});
    entry["outputs"].push_back(output);
  }
  cases_.push_back(
      fmt::format("\"{}\": {}", name, entry.dump(-1, ' ', false, Json::error_handler_t::replace)));
}

size_t CaseWriter::store(const Array& array) {
  const std::string_view bytes(static_cast<const char*>(array.data()), array.bytes());
  const auto [place, is_new] = offsets_.try_emplace(digest(bytes), data_.size());
  if (is_new) data_ += bytes;
  return place->second;
}

void CaseWriter::finish() const {
  write_file(folder_ / "cases.json", {fmt::format("{{\n{}\n}}\n", fmt::join(cases_, ",\n"))});
  write_file(folder_ / "cases.bin", {data_});
  run_tool(joined(joined(c_compiler(), link_),
                  {"-lpthread", "-lm", "-ldl", "-o", folder_ / "cases.so"}));
}

}  // namespace fusewright::gpu
