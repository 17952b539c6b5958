// The Halide generators of the SparseFlow library for x86.
#include <Halide.h>

#include <algorithm>

#include <fusewright/dsl/halide/legalize.h>
#include <fusewright/dsl/halide/target.h>
#include <fusewright/dsl/lower.h>
#include <fusewright/fusion/merge.h>
#include <fusewright/fusion/schedule.h>
#include <fusewright/generators/kernel/generate.h>
#include <fusewright/generators/kernel/lowering_passes.h>
#include <fusewright/generators/kernel/workload_key.h>
#include <fusewright/generators/sparseflow/graphs.h>

namespace fusewright {
namespace {

template <typename Derived>
class OpGenerator : public Halide::Generator<Derived> {
 public:
  Halide::GeneratorParam<std::string> dtype{"dtype", "f32"};
  Halide::GeneratorParam<std::string> records{"records", "none"};

 protected:
  [[nodiscard]] DType element() const { return parse_dtype(dtype.value()); }

  /// Declares the kernel's arguments: the graph's symbols, its inputs, and its output.
  void declare(const Graph& graph) {
    graph_ = lower(graph);
    for (const std::string& symbol : graph_.symbols()) {
      sizes_.push_back(this->template add_input<int32_t>(symbol));
    }
    for (const Value& input : graph_.inputs()) {
      inputs_.push_back(this->template add_input<Halide::Buffer<>>(
          input.label(), halide_type(input.dtype()), input.rank()));
    }
    const Value result = graph_.outputs()[0].value;
    output_ = this->template add_output<Halide::Buffer<>>("out", halide_type(result.dtype()),
                                                          result.rank());
  }

  /// Defines the output. `adjust` may add to its schedule. `outcomes` choose a variant, as for a
  /// `Trace`.
  void define(bool scheduled, const std::function<void(Halide::Func)>& adjust = {},
              std::optional<std::vector<bool>> outcomes = std::nullopt) {
    Trace trace(std::move(outcomes));
    for (size_t i = 0; i < sizes_.size(); ++i) trace.bind(graph_.symbols()[i], *sizes_[i]);
    const Group only = group(graph_).groups.at(0);
    std::vector<Tensor> tensors;
    for (const Value& value : only.inputs) {
      const Halide::ImageParam buffer =
          *inputs_[std::ranges::find(graph_.inputs(), value) - graph_.inputs().begin()];
      lay_out_densely(buffer.parameter(), value.shape());
      tensors.push_back(trace.argument(buffer.parameter(), value.type()));
    }
    const auto* named = std::ranges::find(
        all_isas, this->get_target().with_feature(Halide::Target::NoAsserts), kernel_target);
    require(named != all_isas.end(), "{} is no target of ours", this->get_target().to_string());
    const Isa isa = *named;
    Kernel kernel(trace,
                  {merge(only, tensors, only.outputs), only.anchor, isa, tuned_knobs(only, isa)});
    if (scheduled) schedule(kernel, only);
    lay_out_densely(kernel.output().output_buffer().parameter(), kernel.shape());
    if (adjust) adjust(kernel.output());
    legalize(kernel.output(), isa, scheduled);
    *output_ = kernel.output();
    add_lowering_passes(this->get_pipeline(), isa);
    drop_shape_checks(this->get_pipeline());
    configure_llvm();
  }

 private:
  [[nodiscard]] Config tuned_knobs(const Group& only, Isa isa) const {
    if (records.value() == "none") return {};
    const Knobs knobs = KernelGenerator({isa}, {}).generate(only).knobs();
    return tuned_for_all_sizes(only, isa, knobs, read_records(records.value()), warn_on_stderr);
  }

  Graph graph_;
  std::vector<Halide::GeneratorInput<int32_t>*> sizes_;
  std::vector<Halide::GeneratorInput<Halide::Buffer<>>*> inputs_;
  Halide::GeneratorOutput<Halide::Buffer<>>* output_ = nullptr;
};

/// (M, K, N, a, b, mask, out). The op's schedule obeys any mask, so one kernel serves all patterns.
class MaskedMatmul : public OpGenerator<MaskedMatmul> {
 public:
  void configure() { declare(sparseflow::matmul_graph(element(), 2, 4)); }

  void generate() { define(true); }
};

/// Its variant for the sizes that `streaming_slacks` allows.
class StreamedMatmul : public OpGenerator<StreamedMatmul> {
 public:
  void configure() { declare(sparseflow::matmul_graph(element(), 2, 4)); }

  void generate() { define(true, {}, std::vector{true}); }
};

/// The same with no schedule, and so with no scratch memory.
class PlainMatmul : public OpGenerator<PlainMatmul> {
 public:
  void configure() { declare(sparseflow::matmul_graph(element(), 2, 4)); }

  void generate() { define(false); }
};

/// (rows, width, batch, lookups, table, ids, out): a run of one segment's lookups.
class GatherRows : public OpGenerator<GatherRows> {
 public:
  void configure() { declare(sparseflow::gather_graph(element())); }

  void generate() {
    define(true, [](Halide::Func out) {
      for (const int width : {16, 32, 64, 128}) out.specialize(Expr(Dim("width")) == width);
    });
  }
};

}  // namespace
}  // namespace fusewright

HALIDE_REGISTER_GENERATOR(fusewright::MaskedMatmul, masked_matmul)
HALIDE_REGISTER_GENERATOR(fusewright::StreamedMatmul, streamed_matmul)
HALIDE_REGISTER_GENERATOR(fusewright::PlainMatmul, plain_matmul)
HALIDE_REGISTER_GENERATOR(fusewright::GatherRows, gather_rows)
