#include <algorithm>

#include <fusewright/frontends/cli/job.h>
#include <fusewright/frontends/cli/json.h>
#include <fusewright/frontends/cli/load.h>
#include <fusewright/generators/checking/profile.h>
#include <fusewright/generators/checking/sample_inputs.h>
#include <fusewright/runtime/cpu/thread_pool.h>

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

Json to_json(const std::vector<StepProfile>& steps, const MachineLimits& limits) {
  Json listed = Json::array();
  double seconds = 0;
  double at_the_limits = 0;
  for (const StepProfile& step : steps) {
    seconds += step.seconds;
    at_the_limits += step.seconds * std::min(step.share_of(limits), 1.0);
    listed.push_back({{"about", step.about},
                      {"median_us", step.seconds * 1e6},
                      {"flops", step.flops},
                      {"bytes", step.bytes},
                      {"share_of_limit", step.share_of(limits)}});
  }
  return {{"peak_gflops", limits.flops / 1e9},
          {"copy_gbps", limits.bytes / 1e9},
          {"share_of_roofline", at_the_limits / seconds},
          {"steps", listed}};
}

void print_profile(const std::vector<StepProfile>& steps, const MachineLimits& limits) {
  fmt::print("limits: {:.1f} GFLOP/s, and {:.1f} GB/s read plus written\n", limits.flops / 1e9,
             limits.bytes / 1e9);
  fmt::print("{:>10} {:>6} {:>8} {:>7} {:>9}  step\n", "us", "time", "GFLOP/s", "GB/s", "of limit");
  double total = 0;
  for (const StepProfile& step : steps) total += step.seconds;
  for (const StepProfile& step : steps) {
    fmt::print("{:10.1f} {:5.1f}% {:8.1f} {:7.1f} {:8.0f}%  {}\n", step.seconds * 1e6,
               100 * step.seconds / total, step.flops / step.seconds / 1e9,
               step.bytes / step.seconds / 1e9, 100 * step.share_of(limits), step.about);
  }
}

}  // namespace

int bench(const Arguments& arguments) {
  if (arguments.profile && (compile_options(arguments).gpu || !arguments.shards.empty())) {
    throw UsageError("--profile is for a model that runs on one process's CPUs");
  }
  Feed feed = read_feed(arguments.inputs);
  const Graph graph = load_graph(arguments.models[0], arguments, feed);
  feed = sample_inputs(graph, feed, dims_for(graph, arguments));
  Job::Started started = Job::current().start(graph, feed, arguments);
  auto& [model, session] = started;
  Session::Call call = started.session.prepare_with_state(feed);
  session.time(call, 1);
  const std::vector<double> sent = Job::current().gather(static_cast<double>(session.bytes_sent()));
  const std::vector<double> times =
      time_calls(session, call, arguments.seconds, model.gpu.has_value());
  const std::string isa = to_string(model.gpu ? Processor(*model.gpu) : host_isa());

  const auto percentile = [&](size_t p) { return times[(times.size() - 1) * p / 100]; };
  std::map<std::string, int64_t> dims;
  for (const auto& [name, size] : bind_symbols(signature_of(graph), feed))
    dims[name] = size.value();
  const auto steps = arguments.profile ? profile(model, session, call, arguments.seconds)
                                       : std::vector<StepProfile>{};
  if (arguments.json) {
    Json json{{"median_us", percentile(50)},
              {"p10_us", percentile(10)},
              {"p90_us", percentile(90)},
              {"kernels", model.report.kernels},
              {"intermediate_bytes", session.intermediate_bytes(call)},
              {"threads", runtime::thread_count()},
              {"sent_bytes", std::vector<int64_t>(sent.begin(), sent.end())},
              {"isa", isa},
              {"dims", dims}};
    if (arguments.profile) json["profile"] = to_json(steps, measure_limits());
    print(json);
    return 0;
  }
  fmt::print("{:.2f} us a call (10%: {:.2f}, 90%: {:.2f}); kernels={} threads={} isa={}",
             percentile(50), percentile(10), percentile(90), model.report.kernels,
             runtime::thread_count(), isa);
  if (sent.size() > 1) fmt::print(" ranks={}", sent.size());
  for (const auto& [name, size] : dims) fmt::print(" {}={}", name, size);
  fmt::print("\n");
  if (arguments.profile) print_profile(steps, measure_limits());
  return 0;
}

}  // namespace fusewright::cli
