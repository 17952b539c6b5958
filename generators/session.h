#pragma once

#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <fusewright/generators/compile.h>
#include <fusewright/runtime/distributed/communicator.h>
#include <fusewright/runtime/gpu/allocator.h>
#include <fusewright/runtime/observer.h>

namespace fusewright {

/// A compiled model whose kernels are linked into this process, and whose weights are where those
/// read them: for a GPU, on the device that is current. Copies of it, and its sessions, share all
/// that.
class LoadedModel {
 public:
  explicit LoadedModel(const CompiledModel& model);

 private:
  friend class Session;
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

/// Where a session queues its work on a GPU, and where it gets its memory.
struct GpuStream {
  void* stream = nullptr;
  runtime::GpuAllocator allocator;
};

/// Runs a compiled model in this process, with the executor and the kernels that a compiled library
/// would ship. Use one session for each thread. On a GPU, `run` copies to and from the device, and
/// `run_on_device` and `launch` do not.
class Session {
 public:
  /// One call with its arguments checked and its outputs allocated, which can be run many times.
  /// An output whose shape depends on data is empty until it has run.
  struct Call {
    std::vector<Array> inputs;
    std::vector<Array> outputs;
    std::vector<int64_t> symbols;
  };

  explicit Session(const LoadedModel& model, const GpuStream& stream = {});
  explicit Session(const CompiledModel& model) : Session(LoadedModel(model)) {}
  /// For one rank's part of a sharded model; `fusewright_over_mpi` makes a communicator. All ranks
  /// make and run their sessions together, and an Error in either is thrown on all.
  Session(const CompiledModel& model, const fusewright_communicator& communicator);
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  /// The graph's outputs, in order, but for those that are state. A call that fails leaves the
  /// session usable, and its state as it was.
  std::vector<Array> run(const Feed& feed);

  /// Gives memory for the output of that number.
  using Allocate = std::function<void*(size_t output, const TensorType& type)>;
  /// The same on tensors that lie where the kernels run: each array of `feed` is an `Array::view`
  /// of such memory. On a GPU the kernels may still be running when it returns.
  void run_on_device(const Feed& feed, const Allocate& allocate);
  /// The same with no check of the tensors' types. The lists are in the order of the signature, and
  /// no output's shape may depend on data. An output may lie where an input does.
  void launch(std::span<const int64_t> symbols, std::span<const void* const> inputs,
              std::span<void* const> outputs);

  /// `dims` gives the symbols that the shapes of the inputs do not. The elements of the outputs are
  /// unspecified until the call has run.
  [[nodiscard]] Call prepare(const Feed& feed, const Dim::Bindings& dims = {}) const;
  /// The same, after it has written each state that `feed` has an array for.
  [[nodiscard]] Call prepare_with_state(Feed feed, const Dim::Bindings& dims = {});
  /// The memory that the call needs for intermediates whose sizes are known beforehand.
  [[nodiscard]] int64_t intermediate_bytes(const Call& call) const;
  /// Allocates nothing, at sizes that the session has seen, except for an output whose shape
  /// changes. A call that is observed does not lengthen the state.
  void run_prepared(Call& call, runtime::Observer* observer = nullptr);
  /// The mean seconds of so many runs in a row. It leaves out the copies to and from a GPU, and
  /// the outputs of `call` and the elements of the state are unspecified afterwards.
  double time(Call& call, int repeats);
  /// The bytes of tensors that this rank has sent to others, in all its runs.
  [[nodiscard]] int64_t bytes_sent() const;

  // The state that `CompileOptions::state` asked for, by the names of its inputs. At first one that
  // grows is empty, and any other is zeros.
  void reset_state() { cut_state(0); }
  /// That of the longest state that grows.
  [[nodiscard]] int64_t state_length() const;
  /// Keeps at most so much of each state. One that does not grow can only be cut to 0.
  void cut_state(int64_t length);
  /// The next call makes room for that length.
  void reserve_state(int64_t length);
  [[nodiscard]] Array read_state(const std::string& name) const;
  void write_state(const std::string& name, const Array& value);
  /// The values of the symbols in the last call, with the lengths and the capacities of the state.
  [[nodiscard]] Dim::Bindings last_dims() const;

 private:
  struct Context;
  struct Sizes;
  [[nodiscard]] Sizes find_sizes(const Feed& feed, const Dim::Bindings& dims) const;

  /// A call without its outputs, and their types.
  [[nodiscard]] std::pair<Call, std::vector<TensorType>> check(const Feed& feed,
                                                               const Dim::Bindings& dims) const;

  std::unique_ptr<Context> context_;
};

}  // namespace fusewright
