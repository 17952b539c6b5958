#include <fusewright/generators/tuning/cases.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include <fusewright/dsl/reference/reference.h>
#include <fusewright/generators/library.h>
#include <fusewright/generators/support/digest.h>
#include <fusewright/generators/support/process.h>
#include <fusewright/runtime/weights_file.h>

namespace fusewright::gpu {

using Json = nlohmann::ordered_json;

namespace {

std::string member(const std::string& name, const Json& entry) {
  return fmt::format("\"{}\": {}", name,
                     entry.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace

CaseWriter::CaseWriter(std::filesystem::path folder) : folder_(std::move(folder)) {
  make_directories(folder_);
}

void CaseWriter::add(const std::string& name, const CompiledModel& model, const Dim::Bindings& dims,
                     const Reference& reference, const std::string& record) {
  const Signature& signature = model.signature;
  Json entry{{"symbols", signature.symbols},
             {"dims", Json::object()},
             {"inputs", Json::array()},
             {"weights", ""},
             {"record", Json::parse(record)}};
  if (const auto file = add_library(name, model)) {
    const MappedFile weights = map_file(*file);
    const std::string shared = digest(weights.bytes) + ".weights";
    if (!std::filesystem::exists(folder_ / shared)) write_file(folder_ / shared, {weights.bytes});
    std::filesystem::remove(*file);
    entry["weights"] = shared;
  }

  const auto describe = [&](const Signature::Port& port, const Array& array) {
    return Json{{"name", port.name},
                {"dtype", to_string(array.dtype())},
                {"offset", store(array)},
                {"bytes", array.bytes()}};
  };
  for (const std::string& symbol : signature.symbols)
    entry["dims"][symbol] = dims.at(symbol).value();
  for (const Signature::Port& port : signature.inputs)
    entry["inputs"].push_back(describe(port, reference.feed().at(port.name)));
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    Json output = describe(signature.outputs[i], reference.outputs()[i]);
    output.update({{"unrounded_offset", store(reference.unrounded()[i])},
                   {"row", reference.outputs()[i].shape().empty()
                               ? 1
                               : reference.outputs()[i].shape().back().value()},
                   {"relative", reference.tolerance(i).relative},
                   {"absolute", reference.tolerance(i).absolute}});
    entry["outputs"].push_back(output);
  }
  cases_.push_back(member(name, entry));
}

void CaseWriter::add_made_up(const std::string& name, CompiledModel model, const Feed& integers) {
  constexpr int64_t period = 4099;  // A prime, so that no two rows are alike.
  const auto run_of = [&](const char* data, const TensorType& type) {
    const int64_t bytes = bytes_of(type).value();
    const int64_t stored =
        is_float(type.dtype) ? std::min(bytes, period * size_of(type.dtype)) : bytes;
    return Json{{"offset", store({data, static_cast<size_t>(stored)})},
                {"period", stored},
                {"bytes", bytes}};
  };
  Json entry{{"symbols", Json::array()},
             {"dims", Json::object()},
             {"weights", ""},
             {"made_up", Json::array()}};
  for (const auto& [offset, type] : model.weight_tensors) {
    char* const data = static_cast<char*>(model.weights.data()) + offset;
    Json run = run_of(data, type);
    for (int64_t i = run["period"], step = i, end = run["bytes"]; i < end; ++i)
      data[i] = data[i - step];
    run["position"] = runtime::weights_file_offset + offset;
    entry["made_up"].push_back(run);
  }
  if (const auto file = add_library(name, model)) {
    const MappedFile weights = map_file(*file);
    constexpr size_t header = sizeof(runtime::WeightsHeader);
    entry["made_up"].push_back({{"offset", store(weights.bytes.substr(0, header))},
                                {"period", header},
                                {"bytes", header},
                                {"position", 0}});
    entry["weights_bytes"] = weights.bytes.size();
    std::filesystem::remove(*file);
  }

  std::minstd_rand random;
  for (const auto& [port, type] : model.signature.inputs) {
    Array values = is_float(type.dtype) ? Array({type.dtype, {period}}) : integers.at(port);
    for (int64_t i = 0; is_float(type.dtype) && i < period; ++i) {
      values.set_number(i, std::normal_distribution()(random));
    }
    entry["inputs"].push_back(run_of(static_cast<const char*>(values.data()), type));
  }
  for (const auto& [port, type] : model.signature.outputs)
    entry["outputs"].push_back({{"bytes", bytes_of(type).value()}});
  cases_.push_back(member(name, entry));
}

std::optional<std::filesystem::path> CaseWriter::add_library(const std::string& name,
                                                             const CompiledModel& model) {
  const std::vector<std::string> files = write_library(model, scratch_.path(), name);
  link_ = joined(link_, {"-u", name + "_run", scratch_ / ("lib" + name + ".a")});
  const std::string weights = name + ".weights";
  return std::ranges::count(files, weights) > 0 ? std::optional(scratch_ / weights) : std::nullopt;
}

size_t CaseWriter::store(const Array& array) {
  return store({static_cast<const char*>(array.data()), array.bytes()});
}

size_t CaseWriter::store(std::string_view bytes) {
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
