#include <fusewright/frontends/cli/job.h>
#include <fusewright/frontends/cli/load.h>
#include <fusewright/frontends/tensor_file.h>
#include <fusewright/generators/library.h>
#include <fusewright/generators/session.h>
#include <fusewright/generators/support/files.h>

namespace fusewright::cli {
namespace {

sharding::ShardPlan plan_for(const Graph& graph, const Arguments& arguments) {
  sharding::ShardOptions options = shard_options(arguments);
  options.dims = dims_for(graph, arguments);
  return plan_shards(graph, options);
}

}  // namespace

int shard_plan(const Arguments& arguments) {
  const sharding::ShardPlan plan = plan_for(load_for_compiling(arguments).first, arguments);
  fmt::print("{}", arguments.json ? to_json(plan) : to_string(plan));
  return 0;
}

int run(const Arguments& arguments) {
  Feed feed = read_feed(arguments.inputs);
  const Graph graph = load_graph(arguments.models[0], arguments, feed);
  // Inputs that are state may be left out.
  const auto bind = arguments.states.empty() ? bind_call : bind_symbols;
  const Dim::Bindings dims = bind(signature_of(graph), feed, dims_for(graph, arguments));
  const std::vector<Array> outputs =
      Job::current().start(graph, feed, arguments).run(graph, feed, dims);
  if (!Job::current().leads()) return 0;

  make_directories(arguments.directory);
  const ScratchDirectory scratch(arguments.directory);
  std::vector<std::string> files;
  files.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    files.push_back(write_tensor({graph.outputs()[i].name, outputs[i]}, scratch.path(),
                                 fmt::format("output_{}", i)));
  }
  scratch.publish(files, arguments.directory);
  return 0;
}

int compile(const Arguments& arguments) {
  const auto [graph, options] = load_for_compiling(arguments);
  const std::vector<std::string> files =
      arguments.shards.empty()
          ? write_library(fusewright::compile(graph, options), arguments.directory, arguments.name)
          : write_library(plan_for(graph, arguments), options, arguments.directory, arguments.name);
  for (const std::string& file : files) {
    fmt::print("{}\n", (std::filesystem::path(arguments.directory) / file).string());
  }
  return 0;
}

}  // namespace fusewright::cli
