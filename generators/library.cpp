#include <fusewright/generators/library.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <set>
#include <sstream>

#include <fusewright/generators/c_api.h>
#include <fusewright/generators/sharded.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/generators/support/process.h>
#include <fusewright/runtime/environment.h>
#include <fusewright/runtime/weights_file.h>

namespace fusewright {
namespace {

using Words = std::vector<std::string>;

void write_weights(const CompiledModel& model, const std::filesystem::path& path) {
  const runtime::Program& program = model.program();
  const runtime::WeightsHeader header{
      .layout = program.weights_layout,
      .bytes = program.weights_bytes,
      .checksum = runtime::checksum_of_weights(model.weights.data(), program.weights_bytes)};
  std::string start(runtime::weights_file_offset, '\0');
  std::memcpy(start.data(), &header, sizeof header);
  write_file(path,
             {start, {static_cast<const char*>(model.weights.data()), model.weights.bytes()}});
}

/// Those of an earlier model of that name would look like the new one's.
void remove_other_weights(const std::filesystem::path& directory, const std::string& name,
                          const Words& current) {
  const auto remove = [&](const std::string& file) {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(directory / file, ignored)) return false;
    const auto magic = runtime::WeightsHeader().magic;
    if (std::ranges::count(current, file) == 0 &&
        map_file(directory / file).bytes.starts_with({magic.data(), magic.size()})) {
      std::filesystem::remove(directory / file, ignored);
    }
    return true;
  };
  remove(name + ".weights");
  for (int rank = 0; remove(fmt::format("{}.weights.{}", name, rank));) ++rank;
}

/// Writes the header and the archive beside the files of `weights`, and moves all out of `scratch`.
Words publish(const std::vector<CompiledModel>& parts, const CApiOptions& options,
              const Words& weights, const ScratchDirectory& scratch) {
  const std::string& name = options.name;
  const CApi api = generate_c_api(parts, options);
  const Words files = joined(Words{name + ".h", "lib" + name + ".a"}, weights);
  write_file(scratch / files[0], {api.header});
  write_file(scratch / "entry.c", {api.source});
  write_file(scratch / "model-abi.h", {map_file(support_file("model_abi.h")).bytes});
  Words objects{scratch / (name + "-entry.o")};
  run_tool(joined(c_compiler(), {"-O1", "-fPIC", "-fno-strict-aliasing", "-c", scratch / "entry.c",
                                 "-o", objects[0]}));
  std::set<std::string> written;
  for (const CompiledModel& part : parts) {
    for (const KernelObject& kernel : part.kernels) {
      if (!written.insert(kernel.name).second) continue;
      write_file(objects.emplace_back(scratch / (kernel.name + ".o")), {kernel.bytes});
    }
  }

  const std::string archive = scratch / files[1];
  const char* const runtime = parts.front().gpu ? "libruntime-gpu.a" : "libruntime-cpu.a";
  write_file(archive, {map_file(support_file(runtime)).bytes});
  run_tool(joined(Words{"ar", "rsD", archive}, objects));
  run_tool({"objcopy", "-D", "--redefine-syms", support_file("cpu/kernel_imports.txt"), archive});
  // A build that is killed here must not leave a new header or archive beside old weights, since
  // build tools take those two as the sign that all is done.
  scratch.publish({files.rbegin(), files.rend()}, scratch.path().parent_path());
  remove_other_weights(scratch.path().parent_path(), name, weights);
  return files;
}

/// For each port of which a rank has only a part, how it is placed.
std::map<std::string, std::string> notes_on_ports(const sharding::GraphPlan& plan) {
  std::map<std::string, std::string> notes;
  const auto note = [&](const std::string& name, const sharding::Placement& placement) {
    if (placement != sharding::Placement{})
      notes[name] = fmt::format("; this rank's part, as {}", placement);
  };
  for (const Value& input : plan.graph->inputs())
    note(input.label(), plan.steps[input.node().id].choice.outputs[0]);
  auto placement = plan.steps.back().choice.inputs.begin();
  for (const GraphOutput& output : plan.graph->outputs()) note(output.name, *placement++);
  return notes;
}

}  // namespace

std::vector<std::string> c_compiler() {
  std::istringstream words(runtime::read_environment().cc);
  return {std::istream_iterator<std::string>(words), {}};
}

std::vector<std::string> write_library(const CompiledModel& model,
                                       const std::filesystem::path& directory,
                                       const std::string& name) {
  require_identifier(name);
  make_directories(directory);
  const ScratchDirectory scratch(directory);
  Words weights;
  if (model.weights.size() > 0)
    write_weights(model, scratch / weights.emplace_back(name + ".weights"));
  return publish({model},
                 {.name = name, .signature = model.signature, .has_weights = !weights.empty()},
                 weights, scratch);
}

std::vector<std::string> write_library(const sharding::ShardPlan& plan,
                                       const CompileOptions& options,
                                       const std::filesystem::path& directory,
                                       const std::string& name) {
  require_identifier(name);
  make_directories(directory);
  const ScratchDirectory scratch(directory);
  std::vector<CompiledModel> parts;
  Words weights;
  const uint64_t identity = fingerprint_of(plan);
  for (int rank = 0; rank < plan.options.ranks; ++rank) {
    CompiledModel& part = parts.emplace_back(compile(plan, rank, options, identity));
    write_weights(part, scratch / weights.emplace_back(fmt::format("{}.weights.{}", name, rank)));
    part.weights = Array(u8({0}));  // All of them may not fit in this machine's memory.
  }
  return publish(parts,
                 {name, signature_of(*plan.main.graph), notes_on_ports(plan.main), true, true},
                 weights, scratch);
}

}  // namespace fusewright
