#pragma once

#include <Halide.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include <fusewright/dsl/halide/trace.h>
#include <fusewright/dsl/processor.h>
#include <fusewright/schedules/config.h>

namespace fusewright {

namespace gpu {
struct Template;
}

/// What a GPU kernel of the SparseFlow library must be like. A model's kernels are `plain`.
enum class GpuStyle : uint8_t {
  plain,
  any_geometry,   ///< Its threads share nothing.
  portable_tiles  ///< One source for every GPU, with 256 threads and 48 KB of shared memory.
};

/// One pipeline while it is being scheduled: the merged algorithms of a group, for one processor
/// and one setting of the knobs. An op's `schedule` receives it.
class Kernel {
 public:
  struct Setup {
    std::vector<Tensor> results;   ///< All of one shape. They share the loop nest.
    const Node* anchor = nullptr;  ///< The node whose stages `stage` finds.
    Processor processor;
    Config config;
    std::set<std::string> constant_buffers;
    GpuStyle style = GpuStyle::plain;
    std::optional<int> threads;  ///< Without it, the kernel asks for their number when it runs.
    Precision precision = Precision::f32;
    int piece = 0;  ///< See `cut_into_pieces`.
  };
  /// A tensor that is computed once, at compile time, and the argument that it then arrives in.
  struct Precomputed {
    Tensor tensor;
    std::string buffer;
  };

  Kernel(Trace& trace, Setup setup) : trace_(trace), setup_(std::move(setup)) {}

  /// How many elements fit in a vector register.
  [[nodiscard]] int lanes(DType dtype = DType::f32) const;
  [[nodiscard]] Isa isa() const { return setup_.processor.isa; }
  [[nodiscard]] const Processor& processor() const { return setup_.processor; }
  [[nodiscard]] GpuStyle style() const { return setup_.style; }
  [[nodiscard]] Precision precision() const { return setup_.precision; }
  /// The same, or what the algorithm allows for that stage.
  [[nodiscard]] Precision precision_of(const Stage& stage) const {
    return std::max(precision(), stage.precision);
  }

  /// How many threads of a CPU run it. That may decide how work is divided, but never a result.
  [[nodiscard]] Dim threads() const;

  /// A new symbol for `size`, which is never negative and depends on no loop.
  [[nodiscard]] Dim symbol_for(const Expr& size) const;

  /// The results' leading axes, `count` rows in all, that a kernel can take a run of at a time.
  struct RowTiling {
    Dim count;
    std::set<std::string> sliced;  ///< The buffers that have a row for each. It reads no other row.
  };
  /// The name of the scalar argument that says how many rows such a call has. No model can have it.
  static constexpr std::string_view rows_symbol{"\0rows", 5};
  /// Gives the number of rows that the kernel is to compute, from the first on. It may be called
  /// with fewer than all, and with its results and the sliced buffers moved on to any row.
  Dim take_rows_in_tiles(RowTiling tiling);

  /// Declares a choice and reads it. The first value is the default.
  int knob(const std::string& name, const std::vector<int>& values);
  /// Whether a record or an option gives that knob a value.
  [[nodiscard]] bool is_set(const std::string& knob) const { return setup_.config.contains(knob); }

  [[nodiscard]] const Shape& shape() const { return setup_.results[0].shape(); }
  [[nodiscard]] int rank() const { return setup_.results[0].rank(); }

  /// The Func that stores the group's results, with any epilogue inlined into it. Its loops are
  /// `axis_var(0)` and on.
  Halide::Func output();

  /// The anchor's stage of that name.
  [[nodiscard]] const Stage& stage(const std::string& name) const;
  [[nodiscard]] Halide::Func func(const std::string& name) const { return stage(name).func; }

  // The rest is for schedule families, which may restate how a stage is computed or stored.

  [[nodiscard]] Trace& trace() const { return trace_; }
  [[nodiscard]] const std::vector<Tensor>& results() const { return setup_.results; }

  /// The stages that the output depends on, producers first.
  [[nodiscard]] std::vector<const Stage*> stages_in_use() const;

  /// Gives the results other extents, before any loop is scheduled. Their Funcs stay the same.
  void reshape(const Shape& shape);

  /// Makes everything that read `stage` read `replacement`.
  void replace(const Stage& stage, const Tensor& replacement);

  /// In place of the plain definition of `output`: adds an update that stores the results at `at`,
  /// where each anchor is known to have the value given. The updates together must cover the
  /// output, each element once.
  Halide::Stage write(const Index& at, const std::map<const Stage*, Expr>& anchors);
  /// The same, given the value of each result.
  Halide::Stage write_values(const Index& at, const std::vector<Expr>& values);
  /// For an op that works in place: what the output holds at `at` so far.
  Expr written(const Index& at);

  /// Halide takes time quadratic in the size of a pipeline. This makes the kernel `count` of them,
  /// which run in turn and together write the output, and gives the number of the one to schedule
  /// now.
  int cut_into_pieces(int count) {
    pieces_ = count;
    return setup_.piece;
  }
  [[nodiscard]] int pieces() const { return pieces_; }

  /// Whether `tensor` depends on the model's weights alone.
  [[nodiscard]] bool is_constant(const Tensor& tensor) const;
  /// Moves the computation of such a tensor to compile time.
  Tensor precompute(const Tensor& tensor);

  /// On a GPU, makes the launches of a template. They come before those of `output`, which the
  /// kernel then has only if something asks for it.
  void add_template(std::shared_ptr<const gpu::Template> instance) {
    templates_.push_back(std::move(instance));
  }
  [[nodiscard]] bool has_output() const { return output_ || templates_.empty(); }

  /// Names the dot-product instruction of a CPU's main loop, for reports.
  void set_instruction(std::string name) { instruction_ = std::move(name); }

  /// Says that the bits of a row may depend on how many others there are. Such a kernel is never
  /// run on a tile of the batch, whose size depends on the threads.
  void forgo_batch_invariance() { is_batch_invariant_ = false; }

  /// Says that the last update of the output stores each element once. The result may then take the
  /// memory of an operand that only this update reads, and only at the element that it stores.
  void allow_in_place() { allows_in_place_ = true; }

  /// Says that many elements of an operand of the anchor are likely to be zero.
  void expect_zeros() { expects_zeros_ = true; }
  /// Says that it runs many times in a call, in the body of a loop.
  void expect_repeats() { expects_repeats_ = true; }

  /// Tells the user, in `explain`, why the kernel misses a faster schedule.
  void add_note(std::string note) { notes_.push_back(std::move(note)); }

  [[nodiscard]] const std::string& instruction() const { return instruction_; }
  [[nodiscard]] bool expects_zeros() const { return expects_zeros_; }
  [[nodiscard]] bool expects_repeats() const { return expects_repeats_; }
  [[nodiscard]] bool is_batch_invariant() const { return is_batch_invariant_; }
  [[nodiscard]] const std::optional<RowTiling>& row_tiling() const { return row_tiling_; }
  /// The names of the buffers whose memory the result may take.
  [[nodiscard]] std::set<std::string> overwritable() const;
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  [[nodiscard]] const auto& templates() const { return templates_; }
  [[nodiscard]] const std::vector<Precomputed>& precomputed() const { return precomputed_; }
  [[nodiscard]] const Knobs& knobs() const { return knobs_; }

 private:
  void define_output(const std::vector<Expr>& values);

  Trace& trace_;
  Setup setup_;
  std::optional<Halide::Func> output_;
  std::vector<Precomputed> precomputed_;
  std::vector<std::shared_ptr<const gpu::Template>> templates_;
  Knobs knobs_;
  std::string instruction_;
  std::vector<std::string> notes_;
  std::optional<RowTiling> row_tiling_;
  int pieces_ = 1;
  bool is_batch_invariant_ = true;
  bool allows_in_place_ = false;
  bool expects_zeros_ = false;
  bool expects_repeats_ = false;
};

}  // namespace fusewright
