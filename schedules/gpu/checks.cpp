#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/gpu/grid.h>

namespace fusewright::gpu {

// A block for each check finds its first bad element. If there may be many elements, a launch
// before that has many threads each search a share.
Halide::Func schedule_checks(Trace& trace, const std::vector<Check>& checks, const Gpu& gpu) {
  constexpr int max_searchers = 4096;
  constexpr int together = 4;  // loads that a thread has in flight
  Dim most = 1;
  for (const Check& check : checks) most = max(most, product(check.values.shape()));
  const bool is_short = (2 * together * block_threads - most).is_nonnegative();
  const Dim searchers =
      is_short ? Dim(block_threads) : min(ceil_div(most, together), max_searchers);
  const Expr none = identity_of(Combiner::min, DType::i64);

  // `body` of check `which`, if that has an element `flat`.
  const auto inspect = [&](const Expr& which, const Expr& flat, Expr result, const auto& body) {
    for (int c = 0; c < std::ssize(checks); ++c) {
      const Expr count = dim_as(DType::i64, product(checks[c].values.shape()));
      result = ir::branch(which == c && flat < count, ir::expand(body(checks[c], count)), result);
    }
    return result;
  };
  const auto search = [&](const Expr& which, const Expr& searcher, const Expr& round) {
    const Expr start = cast(DType::i64, round) * together * searchers + searcher;
    return inspect(which, start, none, [&](const Check& check, const Expr& count) {
      Expr found = none;
      for (int i = 0; i < together; ++i) {
        const Expr flat = Halide::min(start + dim_as(DType::i64, searchers * i), count - 1);
        found = Halide::min(
            found, Halide::select(check.valid(locate(flat, check.values.shape())), none, flat));
      }
      return found;
    });
  };
  const Shape shares{checks.size(), ceil_div(most, searchers * together), searchers};
  const Body term = [&](const Index& i) { return search(i[0], i[2], i[1]); };
  const auto in_two_steps = [&] {
    const Tensor own = reduce("own", Combiner::min, shares, {1}, term);
    const Tensor finds = compute("finds", own.shape(), own);
    spread_loops(finds.func().compute_root(), {axis_var(1), axis_var(0)});
    own.func().compute_at(finds.func(), axis_var(1));
    return reduce("first", Combiner::min, finds.shape(), {1}, finds);
  };
  const Tensor first =
      is_short ? reduce("first", Combiner::min, shares, {1, 2}, term) : in_two_steps();
  const Tensor faults = compute("faults", {checks.size(), 2}, [&](const Index& i) {
    return inspect(i[0], first({i[0]}), literal(DType::i64, -1),
                   [&](const Check& check, const Expr& /*count*/) {
                     const Index at = locate(first({i[0]}), check.values.shape());
                     return Halide::select(i[1] == 0, check.positions(at),
                                           cast(DType::i64, check.values(at)));
                   });
  });

  Kernel k(trace, {.results = {faults}, .processor = gpu});
  schedule_rows(k, block_threads);
  gpu::place_remaining_stages(k);
  return k.output();
}

}  // namespace fusewright::gpu
