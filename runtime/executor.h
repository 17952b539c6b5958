#pragma once

#include <cstdint>

#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/frame.h>
#include <fusewright/runtime/heap_array.h>
#include <fusewright/runtime/observer.h>
#include <fusewright/runtime/queue.h>
#include <fusewright/runtime/state_store.h>
#include <fusewright/runtime/tile_runner.h>

namespace fusewright::runtime {

/// Runs an executable, for one thread at a time. It keeps its memory and the plan for the last
/// sizes, so a call at sizes no larger than earlier ones allocates nothing. A call that fails
/// leaves it usable.
class Executor {
 public:
  /// That of a region shares the `exchange` of the one that it lies in.
  Executor(const Executable& executable, Queue& queue, Exchange* exchange = nullptr);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  /// `symbols`, `inputs` and `outputs` are the caller's, in the program's order. An output that the
  /// program hands over is a `View` to fill, which is valid until the next call. Tensors are in
  /// the queue's memory, and on a GPU the last kernels may still be running when this returns.
  /// The ranks of a sharded model call it together, and all get the same status and message.
  /// Unless it `commits`, the states keep their shapes, so the same call can be timed again.
  Status run(const int64_t* symbols, const void* const* inputs, void* const* outputs,
             bool commits = true);

  /// What a compiled library runs this executor's loops on.
  CallersPool pool;
  Observer* observer = nullptr;

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] StateStore& state() { return state_; }
  /// The values of the symbols in the last call, as far as it knew them.
  [[nodiscard]] std::span<const int64_t> known() const { return {symbols_.data(), known_}; }
  /// Null unless there are other ranks.
  [[nodiscard]] Exchange* exchange() const { return exchange_; }
  /// The memory of an output that is handed over. The caller may swap it for other memory.
  [[nodiscard]] Pages& memory_of(size_t output) const;

 private:
  /// A copy of a tensor of the caller's that cannot be used where it is: an input that an output
  /// overlaps, or one that is not aligned as a GPU's kernels need.
  struct Staged {
    Pages copy;
    void* original;  ///< Null unless this call uses the copy.
  };

  Status start(const int64_t* symbols);
  Status plan();
  Status choose_variants();
  Status bind(const void* const* inputs, void* const* outputs);
  Status find_overlaps();
  Status stage_ports();
  Status copy_back_outputs();
  Status execute_all();
  Status execute_steps(int first, int end);
  /// Runs that step and those `beside` it, on a thread each, if that gains.
  Progress run_side_by_side(int first, int end);
  Status reserve_blocks(const Step& step);
  Status execute(int position);
  Status measure(const Step& step);
  Status run_regions(int position);
  Status settle_checks(int end);
  Status report_faults(const Step& step);

  Executable executable_;
  const Program& program_;
  Queue* queue_;
  bool owns_exchange_;
  Exchange* exchange_;
  StateStore state_;
  bool may_stage_;  // No input can overlap an output that is handed over, as those of a region are.
  int settled_ = 0;             // the steps before this have had their checks read
  bool defers_checks_ = false;  // until something else has to wait for the GPU
  bool planned_ = false;
  size_t known_ = 0;  // of the symbols
  int64_t runs_ = 0;
  Pages arena_;
  HeapArray<Pages> blocks_;
  HeapArray<int64_t> symbols_;
  HeapArray<int64_t> dims_;
  Frame frame_;
  HeapArray<const Variant*> variants_;  // by step; null if it launches nothing
  TileRunner tiles_;
  HeapArray<uint8_t> faults_;      // the host's copy
  HeapArray<uint64_t> key_;        // of a call, for the queue's graphs
  HeapArray<Staged> staged_;       // by storage
  HeapArray<int32_t> by_address_;  // the storage of the ports
};

}  // namespace fusewright::runtime
