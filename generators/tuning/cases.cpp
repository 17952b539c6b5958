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
                     const Feed& feed, const std::vector<Array>& expected,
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

  const auto store = [&](const Signature::Port& port, const Array& array) {
    const std::string_view bytes(static_cast<const char*>(array.data()), array.bytes());
    const auto [place, is_new] = offsets_.try_emplace(digest(bytes), data_.size());
    if (is_new) data_ += bytes;
    const Tolerance tolerance = reference_tolerance(array);
    return Json{{"name", port.name},
                {"dtype", to_string(array.dtype())},
                {"offset", place->second},
                {"bytes", bytes.size()},
                {"relative", tolerance.relative},
                {"absolute", tolerance.absolute}};
  };
  for (const std::string& symbol : signature.symbols)
    entry["dims"][symbol] = dims.at(symbol).value();
  for (const Signature::Port& port : signature.inputs)
    entry["inputs"].push_back(store(port, feed.at(port.name)));
  for (size_t i = 0; i < expected.size(); ++i)
    entry["outputs"].push_back(store(signature.outputs[i], expected[i]));
  cases_.push_back(
      fmt::format("\"{}\": {}", name, entry.dump(-1, ' ', false, Json::error_handler_t::replace)));
}

void CaseWriter::finish() const {
  write_file(folder_ / "cases.json", {fmt::format("{{\n{}\n}}\n", fmt::join(cases_, ",\n"))});
  write_file(folder_ / "cases.bin", {data_});
  run_tool(joined(joined(c_compiler(), link_),
                  {"-lpthread", "-lm", "-ldl", "-o", folder_ / "cases.so"}));
}

}  // namespace fusewright::gpu
