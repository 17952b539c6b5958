#pragma once

#include <optional>
#include <string>

#include <fusewright/frontends/cli/arguments.h>
#include <fusewright/generators/session.h>
#include <fusewright/runtime/distributed/ranks.h>

namespace fusewright::cli {

/// The processes that run one command together. Until `join`, and without a launcher, it is this
/// one alone.
class Job {
 public:
  static Job& current();

  /// Starts MPI, if a launcher such as `mpirun` started this process.
  void join();

  [[nodiscard]] int size() const { return ranks_ ? ranks_->communicator().world : 1; }
  /// Only the leader prints and writes files.
  [[nodiscard]] bool leads() const { return !ranks_ || ranks_->communicator().rank == 0; }

  struct Started {
    CompiledModel model;
    Session session;

    /// All the outputs of `graph`, with those that are state.
    std::vector<Array> run(const Graph& graph, const Feed& feed, const Dim::Bindings& dims = {});
  };
  /// Compiles the graph, or with --shard this rank's part of it at the sizes of `feed`.
  Started start(const Graph& graph, const Feed& feed, const Arguments& arguments);

  /// What each rank passed, in order.
  std::vector<double> gather(double value);

  /// Waits for all ranks to come to their end, and gives the first failure among them.
  std::optional<std::string> conclude(const std::optional<std::string>& failure);
  void leave();

 private:
  std::optional<runtime::Ranks> ranks_;
  int local_rank_ = 0;
  void (*finish_)() = nullptr;
};

}  // namespace fusewright::cli
