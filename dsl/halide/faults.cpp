#include <fusewright/dsl/halide/faults.h>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>

namespace fusewright {

Tensor find_faults(const std::vector<Check>& checks) {
  Halide::Func faults = stage("faults");
  faults(halide_order(axis_vars(2))) = literal(DType::i64, -1);
  for (int c = 0; c < std::ssize(checks); ++c) {
    const Tensor& values = checks[c].values;
    // Along an axis that only repeats the values, the first will do.
    Shape shape = values.shape();
    const auto used = ir::variables_in(ir::expand(checks[c].valid(axis_vars(values.rank()))));
    for (int axis = 0; axis < values.rank(); ++axis) {
      if (!used.contains(axis_var(axis).name())) shape[axis] = min(shape[axis], 1);
    }
    std::vector<Expr> extents = halide_order({shape.begin(), shape.end()});
    extents.insert(extents.begin(), 2);
    Halide::RDom loop = domain(extents);
    const Halide::RVar field = loop[0];

    // Walking backwards leaves the first fault in place, and valid data costs one untaken branch.
    Index at;
    for (int axis = 0; axis < values.rank(); ++axis) {
      at.push_back(Expr(shape[axis] - 1) - loop[values.rank() - axis]);
    }
    loop.where(!checks[c].valid(at));
    faults(field, c) =
        Halide::select(field == 0, checks[c].positions(at), cast(DType::i64, values(at)));
    faults.update(c).unroll(field);
  }
  return {faults, i64({checks.size(), 2})};
}

void throw_first_fault(const std::vector<Check>& checks, const Array& faults) {
  for (int64_t c = 0; c < std::ssize(checks); ++c) {
    const int64_t flat = faults.integer(2 * c);
    if (flat < 0) continue;
    const auto& [before, between, after] = checks[c].wording;
    fail("{}{}{}{}{}", before, faults.integer(2 * c + 1), between,
         position_in(checks[c].shape, flat), after);
  }
}

}  // namespace fusewright
