// How kernels are compiled, by the kernel worker and by the SparseFlow generators alike. Callers
// check shapes before a launch, so a kernel checks nothing, and reads only the address from a
// buffer.
#pragma once

#include <Halide.h>

#include <utility>

#include <fusewright/dsl/halide_ir.h>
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

/// A lowering pass for prefetches. Halide's are `prefetchnta`, whose line is lost unless it is read
/// before it leaves the first cache. It has declared LLVM's intrinsic, so a call by name finds
/// that.
class KeepPrefetchedLines : public Halide::Internal::IRMutator {
  using Call = Halide::Internal::Call;
  using IRMutator::visit;

  Halide::Expr visit(const Call* call) override {
    if (!call->is_intrinsic(Call::prefetch)) return IRMutator::visit(call);
    constexpr int for_reading = 0;
    constexpr int into_all_caches = 3;
    constexpr int of_data = 1;
    const Halide::Expr offset = Halide::cast<int64_t>(call->args[1]) * call->type.bytes();
    const Halide::Expr address =
        Halide::reinterpret(Halide::Handle(), Halide::reinterpret<uint64_t>(call->args[0]) +
                                                  Halide::cast<uint64_t>(offset));
    const Halide::Expr hint =
        Call::make(Halide::Int(32), "llvm.prefetch.p0",
                   {address, for_reading, into_all_caches, of_data}, Call::Extern);
    return Call::make(call->type, Call::return_second,
                      {hint, Halide::Internal::make_zero(call->type)}, Call::Intrinsic);
  }
};

/// A lowering pass that asks for the number of threads once, since it may change at any time.
class CountThreadsOnce : public Halide::Internal::IRMutator {
 public:
  using IRMutator::mutate;

  Halide::Internal::Stmt mutate(const Halide::Internal::Stmt& statement) override {
    if (std::exchange(inside_, true)) return IRMutator::mutate(statement);
    const Halide::Internal::Stmt body = IRMutator::mutate(statement);
    inside_ = false;
    return call_.defined() ? Halide::Internal::LetStmt::make(name, call_, body) : body;
  }

 private:
  using Call = Halide::Internal::Call;
  using IRMutator::visit;

  Halide::Expr visit(const Call* call) override {
    if (call->name != ir::thread_count_call) return IRMutator::visit(call);
    call_ = Call::make(call->type, call->name, {}, Call::Extern);
    return Halide::Internal::Variable::make(call->type, name);
  }

  static constexpr const char* name = "thread_count";
  bool inside_ = false;
  Halide::Expr call_;
};

inline void add_lowering_passes(Halide::Pipeline pipeline) {
  const Halide::Parameter first_output = pipeline.outputs()[0].output_buffers()[0].parameter();
  pipeline.add_custom_lowering_pass(new UseConstrainedShapes(first_output));
  pipeline.add_custom_lowering_pass(new KeepPrefetchedLines);
  pipeline.add_custom_lowering_pass(new CountThreadsOnce);
}

}  // namespace fusewright
