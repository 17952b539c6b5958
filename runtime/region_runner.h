#pragma once

#include <array>

#include <fusewright/runtime/executor.h>

namespace fusewright::runtime {

/// Runs the regions of one branch or loop step, each in an executor of its own.
class RegionRunner {
 public:
  /// `control` belongs to the program of `outer`.
  RegionRunner(const Executable& outer, const Control& control, Queue& queue, Exchange* exchange);
  RegionRunner(const RegionRunner&) = delete;
  RegionRunner& operator=(const RegionRunner&) = delete;
  ~RegionRunner();

  /// False if there was no memory for it.
  explicit operator bool() const;

  /// To be filled before each run.
  [[nodiscard]] View* operands() const { return operands_.data(); }
  /// Whether the results have their places before a run, as they do if the step defines no size.
  [[nodiscard]] bool has_places() const { return control_.definitions.count == 0; }
  /// Valid until the next run. With `has_places`, they are to be filled with those before each run,
  /// and a loop collects its values there.
  [[nodiscard]] View* results() const { return results_.data(); }

  // `dims` are those of the enclosing program.
  Status branch(const int64_t* dims);
  Status loop(const int64_t* dims);

 private:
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
  Queue& queue_;
  std::array<Executor*, 2> executors_{};
  HeapArray<View> operands_;
  HeapArray<View> outputs_;  // of the last call
  HeapArray<View> results_;
  HeapArray<Pages> memory_;  // by result: a loop's state, and what it has collected
  HeapArray<int64_t> symbols_;
  HeapArray<const void*> input_addresses_;
  HeapArray<void*> output_addresses_;
};

}  // namespace fusewright::runtime
