// What libFuzzer calls. `--reader=NAME` picks the reader, and tools/fuzz.py prepares its folder. A
// reader may refuse with an Error that names the file; anything else that it throws is a finding.
#include <cstdlib>
#include <cstring>
#include <map>

#include <fusewright/dsl/lower.h>
#include <fusewright/frontends/onnx/import.h>
#include <fusewright/frontends/tensor_file.h>
#include <fusewright/generators/kernel/records.h>
#include <fusewright/generators/support/cache_folder.h>
#include <fusewright/generators/support/digest.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/runtime/weights_file.h>
#include <fusewright/sharding/rules/proposal.h>

#include "mutate_protobuf.h"

namespace fusewright::test {
namespace {

template <typename Read>
auto read_as(const std::string& path, std::string_view bytes, const Read& read)
    -> std::optional<decltype(read(path))> {
  write_file(path, {bytes});
  try {
    return read(path);
  } catch (const Error& error) {
    ensure(std::strstr(error.what(), path.c_str()) != nullptr, "no file is named: {}",
           error.what());
    return std::nullopt;
  }
}

std::string_view bytes_in(const Array& array) {
  return {static_cast<const char*>(array.data()), array.bytes()};
}

void model(std::string_view bytes) {
  const auto graph =
      read_as("input.onnx", bytes, [](const std::string& path) { return import_onnx(path); });
  try {
    if (graph) to_string(lower(*graph));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a guard may fail only once lowered
  }
}

/// The folder has links to a file outside it, which holds this word.
void tensor(const std::string& path, std::string_view bytes) {
  constexpr std::string_view outside = "outsider";
  const std::optional<NamedArray> read = read_as(path, bytes, read_tensor);
  if (!read) return;
  ensure(!bytes_in(read->array).starts_with(outside) || bytes.find(outside) != std::string::npos,
         "it read outside the folder");
  const Array again = read_tensor(write_tensor(*read, ".", "copy")).array;
  ensure(again.type() == read->array.type() && bytes_in(again) == bytes_in(read->array),
         "it changed when it was written");
}

void weights(std::string_view bytes) {
  static const MappedFile sample = map_file("sample.weights");
  runtime::WeightsHeader header;
  sample.bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  runtime::Program program{};
  program.weights_layout = header.layout;
  program.weights_bytes = header.bytes;

  write_file("input.weights", {bytes});
  runtime::Pages file;
  if (runtime::load_weights_file("input.weights", program, file) != runtime::Status::ok) {
    ensure(std::strstr(runtime::last_error(), "input.weights") != nullptr, "no file is named");
    return;
  }
  // Weights may differ only along with their checksum, which libFuzzer can learn from comparisons.
  ensure(bytes.size() == sample.bytes.size(), "a file of another size was taken");
  ensure(!bytes.starts_with(sample.bytes.substr(0, sizeof header)) ||
             bytes.ends_with(sample.bytes.substr(runtime::weights_file_offset)),
         "damaged weights were taken");
  runtime::release_pages(file);
}

void records(std::string_view bytes) {
  const auto read = [](const std::string& path) { return read_records(path, [](const auto&) {}); };
  for (const Record& record : read_as("input.jsonl", bytes, read).value_or(std::vector<Record>{})) {
    const std::string line = to_json(record);
    ensure(to_json(read_as("copy.jsonl", line, read).value().at(0)) == line, "{} changed", line);
  }
}

void apply_to_examples(const sharding::Rule& rule, const sharding::Operator& op) {
  static std::map<std::string, sharding::Case> cases;
  const std::string name = qualified_name(op);
  if (!cases.contains(name)) cases.emplace(name, op.resolve(op.examples.at(0)));
  claims_of(rule, sharding::Facts(op, cases.at(name), 2));
}

void proposal(std::string_view bytes) try {
  const sharding::Proposal read = sharding::read_proposal(bytes);
  for (const sharding::Rule& rule : read.readable_rules()) apply_to_examples(rule, read.op);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the command adds the file's name
}

void condition(std::string_view bytes) {
  static const sharding::Operator op("torch.sum");
  sharding::Rule rule;
  try {
    rule = parse_rule(bytes, op);
  } catch (const Error&) {
    return;
  }
  apply_to_examples(rule, op);
}

void cache_entry(std::string_view bytes) {
  const std::string name = std::string(cache_prefix) + "entry";
  store_cached(name, std::string(bytes));
  ensure(load_cached(name) == bytes, "an entry was lost");
  std::string entry(map_file(name).bytes);
  const size_t place = short_digest(entry) % entry.size();
  const std::string truncated = entry.substr(0, place);
  entry[place] ^= 1;
  for (const std::string_view damaged : {bytes, {truncated}, {entry}}) {
    write_file(name, {damaged});
    const std::optional<std::string> loaded = load_cached(name);
    ensure(!loaded || (damaged == bytes && bytes.ends_with(*loaded)), "a damaged entry was taken");
  }
}

struct Reader {
  void (*read)(std::string_view);
  bool is_protobuf = false;
};

const std::map<std::string, Reader> readers{
    {"--reader=onnx", {model, true}},
    {"--reader=external-data", {[](std::string_view bytes) { tensor("input.pb", bytes); }, true}},
    {"--reader=npy", {[](std::string_view bytes) { tensor("input.npy", bytes); }}},
    {"--reader=weights", {weights}},
    {"--reader=records", {records}},
    {"--reader=proposal", {proposal}},
    {"--reader=condition", {condition}},
    {"--reader=cache", {cache_entry}},
};

const Reader* chosen = nullptr;

}  // namespace
}  // namespace fusewright::test

using namespace fusewright::test;

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** arguments) {
  chosen = &readers.at((*arguments)[1]);
  return setenv("FUSEWRIGHT_CACHE_DIR", ".", 1);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->read({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  if (!chosen->is_protobuf || seed % 8 == 0) return LLVMFuzzerMutate(data, size, room);
  return mutate_protobuf({data, data + size}, seed).copy(reinterpret_cast<char*>(data), room);
}
// NOLINTEND(readability-identifier-naming)
