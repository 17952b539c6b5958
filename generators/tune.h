#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <fusewright/generators/compile.h>

namespace fusewright {

/// One kernel at one size, and what is known of it.
struct TunedKernel {
  std::string about;
  int uses = 0;                ///< In the graph, over all the sizes.
  std::vector<Record> trials;  ///< In order, those of earlier runs first.
  double default_us = 0;       ///< 0 if the default has not been timed.
  std::optional<Record> winner;
  std::string failure;   ///< Why no candidate could be checked, if none could.
  std::string schedule;  ///< The winner's, or else the default, as text.

  [[nodiscard]] double tuned_us() const { return default_us * (winner ? winner->relative : 1); }
};

struct TuneOptions {
  /// The target and the options for fusion. With several instruction sets, the widest that this CPU
  /// has is tuned.
  CompileOptions compile;
  /// Each gives every symbol.
  std::vector<Dim::Bindings> sizes{{}};
  /// It is read first if it exists, and each trial is appended as it ends.
  std::filesystem::path records;
  /// In seconds. The trial that is running at the end is finished, and then the whole graph is
  /// timed.
  double budget = 60;
  int max_trials = INT32_MAX;  ///< For each kernel.
  std::vector<std::string> autoschedulers = all_autoschedulers;
  /// For compiling, checking and timing one candidate.
  double trial_seconds = 60;
  int64_t trial_bytes = int64_t{8} << 30;

  std::function<void(const TunedKernel& next, double seconds_left)> progress;
  /// In place of the clock, in seconds.
  std::function<double()> clock;
  /// In place of timing, in microseconds above 0. It is called in the child process, after the
  /// check.
  std::function<double(const Candidate&)> cost;
};

struct TuneResult {
  struct Whole {
    Dim::Bindings dims;
    double default_us, tuned_us;
  };
  std::vector<TunedKernel> kernels;  ///< The costliest first.
  std::vector<Whole> graph;          ///< For each size at which anything was found.
};

/// Searches for the fastest schedule of each kernel, on this machine with its present number of
/// threads. To use what it finds, compile with `records = read_records(file)`.
TuneResult tune(const Graph& graph, const TuneOptions& options);

/// For a GPU on another machine: compiles up to `max_trials` candidates of each kernel into
/// `folder`, with a script that times them there and writes records.
void pack_candidates(const Graph& graph, const TuneOptions& options,
                     const std::filesystem::path& folder);

/// A table of default against tuned.
std::string to_string(const TuneResult& result);
/// A page that needs nothing else, with a plot of each kernel's trials and its schedule.
std::string to_html(const TuneResult& result);

}  // namespace fusewright
