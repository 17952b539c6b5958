// Instantiates generators/gpu/templates/scan.h and reduce.h: the kernels that divide a long row
// among the blocks of the whole device. How it is divided depends on the sizes alone.
#include <algorithm>

#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/gpu/grid.h>
#include <fusewright/schedules/gpu/templates/problem.h>
#include <fusewright/schedules/gpu/templates/templates.h>

namespace fusewright::gpu {
namespace {

/// Enough parts of each row to fill the device, of which none is very short.
Dim parts_for(const Kernel& k, const Dim& rows, const Dim& length) {
  constexpr int shortest = 4096;
  const int blocks = 8 * k.processor().gpu.value().multiprocessors();
  return max(min(blocks / max(rows, 1), length / shortest), 1);
}

/// Adds what both templates have.
void add_rows(Problem& problem, const Dim& rows, const Dim& parts, const Expr& identity,
              const Expr& combined, DType dtype, int threads) {
  problem.constant("threads", threads);
  problem.add("m", rows);
  problem.add("parts", cast(DType::i32, dim_as(DType::i64, parts)));
  problem.add("identity", identity);
  problem.add(
      {"combine",
       {{Scanned::total_value, halide_type(dtype)}, {Scanned::next_value, halide_type(dtype)}},
       Functor::scalar,
       problem.lowering().lower(ir::expand(combined))});
  problem.add_scratch("partials", {dtype, {rows * parts}});
}

constexpr int warp_totals_bytes = 64;

/// Returns a tensor in scratch memory that has the stage's values.
Tensor reduce_on_device(Kernel& k, const Stage& stage, const ir::Resolver& known) {
  const Reduction& reduction = stage.reduction.value();
  const DType dtype = stage.type.dtype;
  const Shape extents = reduction.extents();
  const Shape outer = without(extents, {static_cast<int>(extents.size()) - 1});
  const Dim rows = product(stage.type.shape);
  const Dim parts = parts_for(k, rows, product(extents));
  std::optional<Tensor> totals;
  instantiate(k, [&](Problem& problem) {
    add_rows(problem, rows, parts, identity_of(reduction.combiner, dtype),
             combine(reduction.combiner, ir::placeholder(dtype, Scanned::total_value),
                     ir::placeholder(dtype, Scanned::next_value)),
             dtype, block_threads);
    const int lanes = runs_along_memory(stage) && problem.is_multiple(extents.back(), 4) ? 4 : 1;
    problem.constant("lanes", lanes);
    problem.add("outer", product(outer));
    problem.add("n", extents.back());
    FunctorLowering lowering = problem.lowering(lanes, extents);
    const Index at = locate(lowering.coordinate("m", 0, false), stage.type.shape);
    Index reduced = locate(lowering.coordinate("outer", 0, false), outer);
    reduced.push_back(lowering.coordinate("n", extents.back(), false, true));
    problem.add({"terms",
                 {{"m"}, {"outer"}, {"n"}},
                 Functor::lanes,
                 lowering.lower(ir::expand(reduction.term(at, reduced), known))});
    totals = problem.add_scratch("totals", stage.type);
    problem.instance().launches = {
        {"fw_reduce_parts", blocks_for(rows * parts), block_threads, warp_totals_bytes},
        {"fw_reduce_totals", blocks_for(rows), block_threads, warp_totals_bytes}};
  });
  return totals.value();
}

}  // namespace

bool try_device_reductions(Kernel& k) {
  constexpr int max_rows = 64;
  constexpr int min_length = 1 << 15;
  const std::vector<const Stage*> stages = reductions_in(k);
  const auto any_reduction = [&](const ir::Read& read) {
    const Stage* stage = k.trace().find_stage(read.source);
    return stage != nullptr && stage->reduction ? literal(stage->type.dtype, 0) : Expr();
  };
  Dim slack = 0;
  for (const Stage* stage : stages) {
    const Dim rows = k.trace().resolved(product(stage->type.shape));
    const Dim length = k.trace().resolved(product(stage->reduction.value().extents()));
    const Expr term =
        ir::expand(stage->reduction->term(axis_vars(stage->type.rank())), any_reduction);
    // A softmax over a batch of sequences is common, and would pay for a variant that it never
    // uses.
    if ((!rows.is_constant() && !length.is_constant()) || !reads_only_arguments(k.trace(), term))
      return false;
    slack = min(slack, min(max_rows - rows, length - min_length));
  }
  if (!k.trace().when(slack)) return false;

  std::map<std::string, Tensor> totals;
  const ir::Resolver known = [&](const ir::Read& read) {
    const auto found = totals.find(read.source);
    return found == totals.end() ? Expr() : ir::expand(found->second(read.index));
  };
  for (const Stage* stage : stages)
    totals.emplace(stage->func.name(), reduce_on_device(k, *stage, known));
  spread(k, k.shape(), [&](const Index& at) {
    std::vector<Expr> values;
    for (const Tensor& result : k.results()) values.push_back(ir::expand(result(at), known));
    return k.write_values(at, values);
  });
  return true;
}

bool try_scan(Kernel& k) {
  const Stage* found = find_plain_scan(k);
  if (found == nullptr) return false;
  const Stage& stage = *found;
  const Scanned& scan = stage.scan.value();
  const Shape others = without(k.shape(), {scan.axis});
  const Dim rows = product(others);
  const Dim length = k.shape()[scan.axis];
  // A thread for each row is better if rows are short, or are many and lie side by side in memory.
  const bool is_contiguous = product(only(k.shape(), axis_range(scan.axis + 1, k.rank()))) == 1;
  if ((16 - length).is_nonnegative() || (!is_contiguous && !k.trace().when(4096 - rows)))
    return false;

  const auto element = [&](const Expr& /*batch*/, const Expr& m, const Expr& n) {
    Index at = locate(m, others);
    at.insert(at.begin() + scan.axis, n);
    return at;
  };
  const Dim parts = parts_for(k, rows, length);
  const int threads = (512 - length).is_nonnegative() ? 64 : block_threads;
  instantiate(k, [&](Problem& problem) {
    add_rows(problem, rows, parts, scan.identity, scan.combined, stage.type.dtype, threads);
    problem.constant("exclusive", scan.exclusive);
    problem.constant("reverse", scan.reverse);
    problem.add("n", length);
    const int lanes = problem.lanes_for(length);
    FunctorLowering lowering = problem.lowering(lanes);
    const Expr m = lowering.coordinate("m", 0, false);
    const Index at = element(0, m, lowering.coordinate("n", length, false, true));
    problem.add(
        {"terms", {{"m"}, {"n"}}, Functor::lanes, lowering.lower(ir::expand(scan.terms(at)))});
    problem.add_epilogue({{&stage}, element, rows, length, 1, 1, lanes});
    std::vector<Template::Launch>& launches = problem.instance().launches;
    if (parts != 1) {
      launches.push_back({"fw_scan_partials", blocks_for(rows * parts * min(parts - 1, 1)), threads,
                          warp_totals_bytes});
    }
    launches.push_back({"fw_scan", blocks_for(rows * parts), threads, warp_totals_bytes});
  });
  return true;
}

}  // namespace fusewright::gpu
