#include <fusewright/schedules/unscheduled.h>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>

namespace fusewright {

void leave_unscheduled(Kernel& k) {
  for (const Stage* original : reductions_in(k)) {
    const Reduction& reduction = original->reduction.value();
    const Index at = axis_vars(original->type.rank());
    // Only the term's own stage is expanded. Where the others go is the autoscheduler's choice.
    const auto keep_others = [&](const ir::Read& read) {
      if (read.source == reduction.terms.func().name()) return Expr();
      const Stage* source = k.trace().find_stage(read.source);
      return source == nullptr ? Expr() : Expr(source->func(halide_order(read.index)));
    };
    const auto factors = ir::as_product(ir::expand(reduction.term(at), keep_others));
    if (reduction.combiner != Combiner::sum || !factors) continue;
    const Tensor sums(stage("fused_sums"), original->type);
    sums.func()(halide_order(at)) = literal(sums.dtype(), 0);
    sums.func()(halide_order(at)) = chained_mul_add(factors->first, factors->second, sums(at));
    k.replace(*original,
              compute("sum", sums.shape(), [&](const Index& i) { return may_be_nan(sums(i)); }));
  }
}

}  // namespace fusewright
