#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/gpu/grid.h>

namespace fusewright::gpu {

// Two launches, however many checks there are: threads search their shares of the elements, and a
// block for each check takes the earliest find.
Halide::Func schedule_checks(Trace& trace, const Gpu& gpu) {
  constexpr int max_searchers = 2048;
  const std::vector<Check>& checks = trace.checks;
  Dim most = 1;
  for (const Check& check : checks) most = max(most, product(check.values.shape()));
  const Dim searchers = min(most, max_searchers);
  const Expr none = identity_of(Combiner::min, DType::i64);

  // `body` for element `flat` of check `which`, if it has so many.
  const auto inspect = [&](const Expr& which, const Expr& flat, Expr result, const auto& body) {
    for (int c = 0; c < std::ssize(checks); ++c) {
      const Shape& shape = checks[c].values.shape();
      result = ir::branch(which == c && flat < dim_as(DType::i64, product(shape)),
                          ir::expand(body(checks[c], locate(flat, shape))), result);
    }
    return result;
  };
  const Shape shares{checks.size(), searchers, ceil_div(most, searchers)};
  const Tensor finds = reduce("finds", Combiner::min, shares, {2}, [&](const Index& i) {
    const Expr flat = cast(DType::i64, i[2]) * searchers + i[1];
    return inspect(i[0], flat, none, [&](const Check& check, const Index& at) {
      return Halide::select(check.valid(at), none, flat);
    });
  });
  const Tensor first = reduce("first", Combiner::min, finds.shape(), {1}, finds);
  const Tensor faults = compute("faults", {checks.size(), 2}, [&](const Index& i) {
    return inspect(
        i[0], first({i[0]}), literal(DType::i64, -1), [&](const Check& check, const Index& at) {
          return Halide::select(i[1] == 0, check.positions(at), cast(DType::i64, check.values(at)));
        });
  });

  Kernel k(trace, {.results = {faults}, .processor = gpu});
  schedule_rows(k, block_threads);
  gpu::place_remaining_stages(k);
  return k.output();
}

}  // namespace fusewright::gpu
