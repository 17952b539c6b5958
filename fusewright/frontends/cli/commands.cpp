#include <algorithm>

#include <fusewright/frontends/cli/job.h>
#include <fusewright/frontends/cli/json.h>
#include <fusewright/frontends/cli/load.h>
#include <fusewright/frontends/tensor_file.h>
#include <fusewright/generators/files.h>
#include <fusewright/generators/library.h>
#include <fusewright/generators/sample_inputs.h>
#include <fusewright/generators/session.h>
#include <fusewright/runtime/thread_pool.h>

namespace fusewright::cli {
namespace {

/// The time of a call, in microseconds, for many calls, in ascending order.
std::vector<double> time_calls(Session& session, Session::Call& call, double seconds, bool on_gpu) {
  // All ranks go by the slowest one's time, and so make the same number of calls.
  const auto time = [&](int calls) {
    return std::ranges::max(Job::current().gather(session.time(call, calls) * 1e6));
  };
  // Warming up faults the pages in. Calls too short for the clock, or for the wait at the end of a
  // GPU's work not to count, are then timed in batches.
  time(2);
  const int batch = static_cast<int>(std::clamp((on_gpu ? 2000 : 20) / time(1), 1.0, 1000.0));
  std::vector<double> samples;
  for (double spent = 0; spent < seconds * 1e6 || samples.size() < 5;) {
    spent += std::max(batch * samples.emplace_back(time(batch)), 1.0);
  }
  std::ranges::sort(samples);
  return samples;
}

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
  const Dim::Bindings dims = bind_call(signature_of(graph), feed, dims_for(graph, arguments));
  Session session = Job::current().start(graph, feed, arguments).session;
  Session::Call call = session.prepare(feed, dims);
  session.run_prepared(call);
  if (!Job::current().leads()) return 0;

  make_directories(arguments.directory);
  const ScratchDirectory scratch(arguments.directory);
  std::vector<std::string> files;
  files.reserve(call.outputs.size());
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    files.push_back(write_tensor({graph.outputs()[i].name, call.outputs[i]}, scratch.path(),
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

int bench(const Arguments& arguments) {
  Feed feed = read_feed(arguments.inputs);
  const Graph graph = load_graph(arguments.models[0], arguments, feed);
  feed = sample_inputs(graph, feed, dims_for(graph, arguments));
  auto [model, session] = Job::current().start(graph, feed, arguments);
  Session::Call call = session.prepare(feed);
  session.time(call, 1);
  const std::vector<double> sent = Job::current().gather(static_cast<double>(session.bytes_sent()));
  const std::vector<double> times =
      time_calls(session, call, arguments.seconds, model.gpu.has_value());
  const std::string isa = to_string(model.gpu ? Processor(*model.gpu) : host_isa());

  const auto percentile = [&](size_t p) { return times[(times.size() - 1) * p / 100]; };
  std::map<std::string, int64_t> dims;
  for (const auto& [name, size] : bind_symbols(signature_of(graph), feed))
    dims[name] = size.value();
  if (arguments.json) {
    print({{"median_us", percentile(50)},
           {"p10_us", percentile(10)},
           {"p90_us", percentile(90)},
           {"kernels", model.report.kernels},
           {"intermediate_bytes", session.intermediate_bytes(call)},
           {"threads", runtime::thread_count()},
           {"sent_bytes", std::vector<int64_t>(sent.begin(), sent.end())},
           {"isa", isa},
           {"dims", dims}});
    return 0;
  }
  fmt::print("{:.2f} us a call (10%: {:.2f}, 90%: {:.2f}); kernels={} threads={} isa={}",
             percentile(50), percentile(10), percentile(90), model.report.kernels,
             runtime::thread_count(), isa);
  if (sent.size() > 1) fmt::print(" ranks={}", sent.size());
  for (const auto& [name, size] : dims) fmt::print(" {}={}", name, size);
  fmt::print("\n");
  return 0;
}

}  // namespace fusewright::cli
