// The order of a reduction's operations depends on the threads of a row and on the warp, and never
// on timing: there are no atomics.
#include <algorithm>
#include <bit>

#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/gpu/rows.h>
#include <fusewright/schedules/gpu/templates/templates.h>
#include <fusewright/schedules/long_sums.h>

namespace fusewright::gpu {
namespace {

constexpr int thread_axis = 1;

/// The most lanes, up to `most`, that divide `extent`.
int lanes_in(const Dim& extent, int most) {
  while (most > 1 && extent % most != 0) most /= 2;
  return most;
}

int lanes_for(const Stage& stage, int most) {
  return runs_along_memory(stage) ? lanes_in(stage.reduction.value().extents().back(), most) : 1;
}

/// Each thread loads and stores up to 16 bytes of a row at a time.
int widest_vector(const Kernel& k) {
  return std::clamp(16 / size_of(k.results()[0].dtype()), 1, 8);
}

/// Few enough for each thread to have several terms, and enough to occupy the GPU.
int threads_for_a_row(const Kernel& k) {
  constexpr int many_threads = 1 << 14;
  const Dim rows = product(without(k.shape(), swept_axes(k)));
  const bool few_rows = rows.is_constant() && rows.value() < many_threads;
  int threads = 1;
  for (const Stage* stage : reductions_in(k)) {
    const Dim length = product(stage->reduction.value().extents());
    const int terms_per_thread = std::max(8, 2 * lanes_for(*stage, widest_vector(k)));
    int64_t useful = length.is_constant() ? length.value() / terms_per_thread
                     : few_rows           ? many_threads / std::max<int64_t>(rows.value(), 1)
                                          : k.processor().gpu.value().warp();
    // Otherwise it is neighbouring rows that are neighbours in memory.
    if (!runs_along_memory(*stage)) {
      useful = few_rows ? std::min(useful, many_threads / std::max<int64_t>(rows.value(), 1)) : 1;
    }
    threads =
        std::max<int>(threads, std::bit_floor<uint64_t>(std::min<int64_t>(useful, block_threads)));
  }
  return threads;
}

}  // namespace

Expr RowReductions::restate(const Expr& value) {
  return ir::expand(value, [&](const ir::Read& read) {
    if (Expr held = setup_.known ? setup_.known(read) : Expr(); held.defined()) return held;
    const Stage* stage = k_.trace().find_stage(read.source);
    if (stage == nullptr || !stage->reduction || ir::is_placed(stage->func)) return Expr();
    for (const Expr& coordinate : read.index) {
      std::set<std::string> variables = ir::variables_in(coordinate);
      for (const int axis : {0, thread_axis}) variables.erase(axis_var(axis).name());
      if (!variables.empty()) return Expr();
    }
    const auto found = std::ranges::find_if(totals_, [&](const Known& known) {
      return known.stage == stage && ir::same_index(known.at, read.index);
    });
    if (found != totals_.end()) return found->total(axis_vars(2));
    const Tensor total = reduce(*stage, read.index);
    totals_.push_back({stage, read.index, total});
    return total(axis_vars(2));
  });
}

Tensor RowReductions::reduce(const Stage& stage, const Index& at) {
  const Reduction& reduction = stage.reduction.value();
  const Index own = axis_vars(2);
  const Expr slot = own[thread_axis] % setup_.width;
  const int lanes = setup_.lanes > 1 ? lanes_for(stage, setup_.lanes) : 1;
  const int last = static_cast<int>(reduction.axes.size()) - 1;
  const Items vectors(with(reduction.extents(), last, reduction.extents()[last] / lanes),
                      setup_.width);
  Halide::RDom step = domain({vectors.loop_extent()});
  step.where(vectors.exists(step.x, slot));
  const Index in_lane = axis_vars(3);
  Index reduced = vectors.at(step.x, slot);
  if (lanes > 1) reduced[last] = reduced[last] * lanes + in_lane[2];
  const DType dtype = accumulator_type(k_, stage, setup_.width * lanes);
  const Expr term = cast(dtype, restate(reduction.term(at, reduced)));

  const Tensor by_lane(fusewright::stage(stage.name + "_lanes"),
                       {dtype, {setup_.blocks, block_threads, lanes}});
  Halide::Func func = by_lane.func();
  func(halide_order(in_lane)) = identity_of(reduction.combiner, dtype);
  // A term that is the same everywhere would not bring its domain with it.
  func(halide_order(in_lane)) =
      combine(reduction.combiner, by_lane(in_lane), ir::depending_on(step.x, term));
  place_by_thread(by_lane, thread_axis, setup_.block);
  func.update().reorder(axis_var(2), step.x).gpu_threads(axis_var(thread_axis));
  if (lanes > 1) func.vectorize(axis_var(2)).update().vectorize(axis_var(2));

  const Tensor partial =
      compute(stage.name + "_partial", {setup_.blocks, block_threads}, [&](const Index& i) {
        Index values;
        for (int lane = 0; lane < lanes; ++lane) values.push_back(by_lane({i[0], i[1], lane}));
        for (size_t half = values.size() / 2; half > 0; half /= 2) {
          for (size_t j = 0; j < half; ++j)
            values[j] = combine(reduction.combiner, values[j], values[j + half]);
        }
        return cast(stage.type.dtype, values[0]);
      });
  place_by_thread(partial, thread_axis, setup_.block);
  return combine_threads(stage, partial);
}

Tensor RowReductions::combine_threads(const Stage& stage, Tensor partial) {
  const Combiner combiner = stage.reduction.value().combiner;
  const auto step = [&](const char* name, bool shared, const auto& body) {
    const Tensor before = partial;
    partial = compute(stage.name + name, before.shape(), [&](const Index& i) {
      const auto of = [&](const Expr& thread) { return before({i[0], thread}); };
      return body(of, i[thread_axis]);
    });
    place_by_thread(partial, thread_axis, setup_.block, shared);
  };
  const auto same = [](const auto& of, const Expr& thread) { return of(thread); };

  const int warp = k_.processor().gpu.value().warp();
  for (int distance = std::min(setup_.width, warp) / 2; distance > 0; distance /= 2) {
    step("_pair", false, [&](const auto& of, const Expr& thread) {
      // This is thread ^ distance, which Halide cannot bound.
      const Expr partner = thread + distance - thread / distance % 2 * 2 * distance;
      return combine(combiner, of(thread), of(within(partner, block_threads)));
    });
  }
  if (setup_.width > warp) {
    step("_warps", true, same);
    step("_total", false, [&](const auto& of, const Expr& thread) {
      const Expr first = thread / setup_.width * setup_.width;
      Expr total = of(first);
      for (int next = warp; next < setup_.width; next += warp) {
        total = combine(combiner, total, of(first + next));
      }
      return total;
    });
  }
  if (setup_.shared) step("_shared", true, same);
  return partial;
}

void schedule_rows(Kernel& k, int threads) {
  require(threads > 0 && threads <= block_threads && std::has_single_bit<unsigned>(threads),
          "the threads of a row must be a power of two up to {}, not {}", block_threads, threads);
  const Axes swept = swept_axes(k);
  const Axes kept = without(axis_range(0, k.rank()), swept);
  const Items rows(only(k.shape(), kept), block_threads / threads);
  const bool sweeps_memory = !swept.empty() && swept.back() == k.rank() - 1;
  const int lanes = sweeps_memory ? lanes_in(k.shape().back(), widest_vector(k)) : 1;
  Shape vectors = only(k.shape(), swept);
  if (lanes > 1) vectors.back() = vectors.back() / lanes;
  const Items sweep(vectors, threads);
  // Spare threads must take part in the shuffles, so they repeat the last row.
  const auto element = [&](const Index& i) {
    const Index coordinates =
        joined(rows.nearest(i[0], i[1] / threads), sweep.at(i[2], i[1] % threads));
    const Axes axes = joined(kept, swept);
    Index at(k.rank());
    for (int n = 0; n < k.rank(); ++n) at[axes[n]] = coordinates[n];
    if (lanes > 1) at.back() = at.back() * lanes + i[3];
    return at;
  };

  Halide::LoopLevel block;
  RowReductions reductions(
      k, {.blocks = rows.groups(), .width = threads, .block = block, .lanes = widest_vector(k)});
  Halide::RDom loop = domain({lanes, sweep.loop_extent(), block_threads, rows.loop_extent()});
  loop.where(rows.exists(loop.w, loop.z / threads) && sweep.exists(loop.y, loop.z % threads));
  const Index here{loop.w, loop.z, loop.y, loop.x};
  std::vector<Expr> values;
  for (const Tensor& result : k.results()) {
    const Tensor value =
        compute("value", {rows.groups(), block_threads, sweep.groups(), lanes},
                [&](const Index& i) { return reductions.restate(result(element(i))); });
    values.push_back(value(here));
  }
  Halide::Stage write =
      k.write_values(element(here), values).gpu_threads(loop.z).gpu_blocks(loop.w);
  if (lanes > 1) write.vectorize(loop.x);
  block.set({k.output(), loop.w});
}

void schedule_reductions(Kernel& k) {
  if (try_window(k) || try_device_reductions(k)) return;
  schedule_rows(k, knob_from(k, "row_threads", threads_for_a_row(k), {1, 4, 16, 32, 64, 256}));
}

}  // namespace fusewright::gpu
