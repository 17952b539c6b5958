#pragma once

#include <memory>
#include <vector>

#include <fusewright/generators/compile.h>
#include <fusewright/runtime/distributed/communicator.h>
#include <fusewright/runtime/observer.h>

namespace fusewright {

/// Runs a compiled model in this process, with the executor and the kernels that a compiled library
/// would ship. Use one session for each thread; sessions of one model share its weights,
/// except on a GPU. There the session has the device's buffers, and a run copies to and from them.
class Session {
 public:
  /// One call with its arguments checked and its outputs allocated, which can be run many times.
  /// An output whose shape depends on data is empty until it has run.
  struct Call {
    std::vector<Array> inputs;
    std::vector<Array> outputs;
    std::vector<int64_t> symbols;
  };

  explicit Session(const CompiledModel& model);
  /// For one rank's part of a sharded model; `fusewright_over_mpi` makes a communicator. All ranks
  /// make and run their sessions together, and an Error in either is thrown on all.
  Session(const CompiledModel& model, const fusewright_communicator& communicator);
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  /// The graph's outputs, in order. A call that fails leaves the session usable.
  std::vector<Array> run(const Feed& feed);

  /// `dims` gives the symbols that the shapes of the inputs do not.
  [[nodiscard]] Call prepare(const Feed& feed, const Dim::Bindings& dims = {}) const;
  /// The memory that the call needs for intermediates whose sizes are known beforehand.
  [[nodiscard]] int64_t intermediate_bytes(const Call& call) const;
  /// Allocates nothing, at sizes that the session has seen, except for an output whose shape
  /// changes.
  void run_prepared(Call& call, runtime::Observer* observer = nullptr);
  /// The mean seconds of so many runs in a row. It leaves out the copies to and from a GPU, and
  /// the outputs of `call` are unspecified afterwards.
  double time(Call& call, int repeats);
  /// The bytes of tensors that this rank has sent to others, in all its runs.
  [[nodiscard]] int64_t bytes_sent() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fusewright
