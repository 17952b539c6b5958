#include <fusewright/schedules/long_sums.h>

#include <fusewright/dsl/math.h>

namespace fusewright {

DType accumulator_type(Kernel& k, const Stage& stage, int ways) {
  const Reduction& reduction = stage.reduction.value();
  if (reduction.combiner != Combiner::sum || stage.type.dtype != DType::f32)
    return stage.type.dtype;
  const Dim spare = Dim(max_f32_chain) * ways - k.trace().resolved(product(reduction.extents()));
  return k.trace().always_specialize(spare) ? DType::f32 : DType::f64;
}

const Stage* with_wide_accumulator(Kernel& k, const Stage* given) {
  const Stage& stage = *given;
  const DType dtype = accumulator_type(k, stage, 1);
  if (dtype == stage.type.dtype) return given;
  const Reduction& reduction = stage.reduction.value();
  const Tensor wide = sum(stage.name + "_wide", reduction.terms.shape(), reduction.axes,
                          [&](const Index& i) { return cast(dtype, reduction.terms(i)); });
  k.replace(stage, compute(stage.name + "_rounded", wide.shape(),
                           [&](const Index& i) { return cast(stage.type.dtype, wide(i)); }));
  return k.trace().find_stage(wide.func().name());
}

}  // namespace fusewright
