#include <fusewright/schedules/carried.h>

#include <fusewright/dsl/halide/ir.h>

namespace fusewright {

Halide::Func carried(const std::string& name, int rank, const std::vector<Halide::Type>& types,
                     const std::function<Exprs(const Exprs& last, const Index&)>& next,
                     const Halide::LoopLevel& loop, const Halide::LoopLevel& outer) {
  const Index i = axis_vars(rank);
  Exprs nothing;
  for (const Halide::Type& type : types) nothing.push_back(Halide::undef(type));
  Halide::Func state = stage(name);
  state(halide_order(i)) = Halide::Tuple(nothing);
  state(halide_order(i)) = Halide::Tuple(next(fields_of(state, i), i));
  return state.compute_at(loop).hoist_storage(outer);
}

void use_in_every_iteration(const Halide::Func& consumer, const Expr& read) {
  ir::edit_first_value(consumer, [&](const Expr& value) { return ir::after(read, value); });
}

}  // namespace fusewright
