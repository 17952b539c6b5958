#include <fusewright/generators/tune.h>

#include <unistd.h>

#include <chrono>

#include <fusewright/frontends/cli/load.h>
#include <fusewright/generators/sparseflow/graphs.h>
#include <fusewright/generators/support/files.h>

namespace fusewright::cli {
namespace {

/// A terminal has one line that changes. A log gets one every few seconds.
class ProgressLine {
 public:
  void operator()(const TunedKernel& kernel, double seconds_left) {
    if (!on_terminal_ && Clock::now() < due_) return;
    due_ = Clock::now() + std::chrono::seconds(5);
    const std::string best = kernel.default_us > 0
                                 ? fmt::format("{:.2f} us ({:.2f}x)", kernel.tuned_us(),
                                               kernel.default_us / kernel.tuned_us())
                                 : "none";
    const std::string line =
        fmt::format("tuning: {:.0f} s left; trial {}, best {}; {}", seconds_left,
                    kernel.trials.size() + 1, best, kernel.about);
    fmt::print(stderr, fmt::runtime(on_terminal_ ? "\r\033[K{:.79}" : "{}\n"), line);
  }

  void clear() const {
    if (on_terminal_) fmt::print(stderr, "\r\033[K");
  }

 private:
  using Clock = std::chrono::steady_clock;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  Clock::time_point due_;
};

}  // namespace

int tune(const Arguments& arguments) {
  if (arguments.records.empty() && arguments.pack.empty())
    throw UsageError("tune needs --records FILE");
  if (!arguments.html.empty()) require_writable(arguments.html);
  if (arguments.pack.empty() && !std::filesystem::exists(arguments.records))
    require_writable(arguments.records);
  Feed feed = read_feed(arguments.inputs);
  Graph graph = load_graph(arguments.models[0], arguments, feed);
  Arguments unread = arguments;
  unread.records.clear();
  TuneOptions options{compile_options(unread), all_dims_for(graph, arguments), arguments.records,
                      arguments.budget, arguments.trials};
  for (Dim::Bindings& dims : options.sizes) dims = bind_symbols(signature_of(graph), feed, dims);
  for (const std::string& symbol : graph.symbols()) {
    require(options.sizes[0].contains(symbol), "say which sizes to tune for, as in --dim {}=1,128",
            symbol);
  }
  if (!arguments.shards.empty() && options.sizes.size() > 1)
    throw UsageError("with --shard, tune one size at a time");
  graph = one_ranks_part(std::move(graph), arguments, options.sizes[0]);
  options.trial_seconds = arguments.trial_seconds;
  // The library's kernels take any size, and an autoscheduler's only one.
  if (!arguments.autoschedulers || arguments.models[0] == sparseflow::model_name)
    options.autoschedulers.clear();
  if (!arguments.pack.empty()) {
    options.progress = [](const TunedKernel& kernel, double) {
      fmt::print(stderr, "packing: {}\n", kernel.about);
    };
    pack_candidates(graph, options, arguments.pack);
    fmt::print("{}\n", (std::filesystem::path(arguments.pack) / "time_candidates.py").string());
    return 0;
  }

  const ProgressLine progress;
  options.progress = progress;
  const TuneResult result = fusewright::tune(graph, options);
  progress.clear();
  fmt::print("{}", to_string(result));
  if (!arguments.html.empty()) write_file(arguments.html, {to_html(result)});
  for (const TunedKernel& kernel : result.kernels) {
    require(kernel.failure.empty(), "{} was not tuned: {}", kernel.about, kernel.failure);
    if (kernel.default_us > 0 || kernel.trials.empty()) continue;
    fail("the default schedule of {} does not run: {}", kernel.about, kernel.trials.back().detail);
  }
  return 0;
}

}  // namespace fusewright::cli
