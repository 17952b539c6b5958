// How kernels are compiled, by the kernel worker and by the SparseFlow generators alike. Callers
// check shapes before a launch, so a kernel checks nothing, and reads only the address from a
// buffer.
#pragma once

#include <Halide.h>

#include <fusewright/runtime/isa.h>

namespace fusewright {

inline Halide::Target halide_target(Isa isa) {
  std::string target = "x86-64-linux-no_runtime-no_asserts-no_bounds_query-large_buffers";
  if (isa >= Isa::avx2) target += "-sse41-avx-avx2-fma-f16c";
  if (isa >= Isa::avx512) target += "-avx512-avx512_skylake";
  return Halide::Target(target);
}

/// A lowering pass that replaces each read of a buffer's shape by the constraint on it. Constraints
/// alone do not do that: Halide learns that the two are equal, and then uses either.
class UseConstrainedShapes : public Halide::Internal::IRMutator {
 public:
  /// The outputs of a tuple take their mins and extents from `first_output`.
  explicit UseConstrainedShapes(Halide::Parameter first_output)
      : first_output_(std::move(first_output)) {}

 private:
  using Call = Halide::Internal::Call;
  using IRMutator::visit;

  Halide::Expr visit(const Call* call) override {
    if (call->name == Call::buffer_get_min) return 0;
    const bool stride = call->name == Call::buffer_get_stride;
    if (!stride && call->name != Call::buffer_get_extent) return IRMutator::visit(call);
    const Halide::Parameter buffer = call->args[0].as<Halide::Internal::Variable>()->param;
    const int d = static_cast<int>(Halide::Internal::as_const_int(call->args[1]).value());
    if (stride) return buffer.stride_constraint(d);
    return (buffer.extent_constraint(d).defined() ? buffer : first_output_).extent_constraint(d);
  }

  Halide::Parameter first_output_;
};

inline void use_constrained_shapes(Halide::Pipeline pipeline) {
  const Halide::Parameter first_output = pipeline.outputs()[0].output_buffers()[0].parameter();
  pipeline.add_custom_lowering_pass(new UseConstrainedShapes(first_output));
}

}  // namespace fusewright
