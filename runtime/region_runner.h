#pragma once

#include <array>

#include <fusewright/runtime/executor.h>

namespace fusewright::runtime {

/// Runs the regions of one branch or loop step, each in an executor of its own.
class RegionRunner {
 public:
  /// `step` belongs to the program of `outer`.
  RegionRunner(const Executable& outer, const Step& step, Queue& queue, Exchange* exchange);
  RegionRunner(const RegionRunner&) = delete;
  RegionRunner& operator=(const RegionRunner&) = delete;
  ~RegionRunner();

  /// False if there was no memory for it.
  explicit operator bool() const;

  /// Whether the results have their places before a run, as they do if the step defines no size.
  /// A loop then collects its values there.
  [[nodiscard]] bool has_places() const { return control_.definitions.count == 0; }

  /// `dims` and `frame` are those of the enclosing program.
  Status run(const int64_t* dims, const Frame& frame);
  /// Valid until the next run.
  [[nodiscard]] const View& result(int index) const { return results_[index]; }
  /// Copies the results that are not yet in their places.
  Status store_results(const Frame& frame);

  /// Does both, for a tile whose sizes are the `scalars` of its frame.
  Status run_tile(const Frame& frame);

 private:
  Status branch(const int64_t* dims);
  Status loop(const int64_t* dims);
  Status read_condition(bool& holds);
  Status call(int region, const int64_t* dims, int64_t iteration);
  Status iterate(const int64_t* dims, int64_t iteration);
  [[nodiscard]] bool is_in_place(int carried) const;
  [[nodiscard]] int source_of(int collected) const;
  /// The place of one iteration in a result that has its final place already.
  [[nodiscard]] Pages part_of(int result, const int64_t* dims, int64_t iteration) const;
  Status append(int result, int64_t iteration);

  const Program& outer_;
  const Control& control_;
  bool is_loop_;
  Queue& queue_;
  std::array<Executor*, 2> executors_{};
  HeapArray<int64_t> tile_dims_;
  HeapArray<View> operands_;
  HeapArray<View> outputs_;  // of the last call
  HeapArray<View> results_;
  HeapArray<Pages> memory_;  // by result: a loop's state, and what it has collected
  HeapArray<int64_t> symbols_;
  HeapArray<const void*> input_addresses_;
  HeapArray<void*> output_addresses_;
};

}  // namespace fusewright::runtime
