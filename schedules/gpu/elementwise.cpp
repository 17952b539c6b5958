// out[i] = f(operands at i)
//
//   block
//     thread: 16 bytes of the output, next to those of the thread before it
#include <algorithm>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/gpu/grid.h>
#include <fusewright/schedules/loops.h>

namespace fusewright::gpu {
namespace {

using Write = std::function<Halide::Stage(const Index&)>;

/// The loops of a launch in which each thread has one vector.
struct Loops {
  Loops(int width, const Items& blocks)
      : width(width),
        all(domain({width, 1, block_threads, blocks.loop_extent()})),
        lane(all[0]),
        once(all[1]),
        thread(all[2]),
        block(all[3]) {}

  int width;
  Halide::RDom all;
  Halide::RVar lane;
  Halide::RVar once;  ///< Inside the conditions on the thread: the level for its own stages.
  Halide::RVar thread, block;
};

/// The elements of one thread. If the rows are of a fixed length, they divide it.
int elements_per_thread(Kernel& k, const Dim& extent) {
  constexpr int max_lanes = 8;
  const int bytes = k.knob("thread_bytes", {16, 4, 8, 32});
  int width = std::clamp(bytes / size_of(k.results()[0].dtype()), 1, max_lanes);
  // The spans of a thread have no mask for a row's last vector.
  const auto has_spans = [](const Stage& stage) { return stage.spans.has_value(); };
  if (!extent.is_constant() && std::ranges::any_of(k.trace().stages, has_spans)) return 1;
  while (extent.is_constant() && extent % width != 0) width /= 2;
  return width;
}

/// The element `at` of a stage of `reduce_spans`, as a stage that one thread of `loop` computes.
Expr own_spans(Kernel& k, const Stage& stage, const Index& at, const Loops& loop) {
  const Reduction& spans = stage.spans.value();
  const Index own = axis_vars(3);
  const Index here{loop.block, loop.thread, loop.lane};
  Index element;
  for (const Expr& coordinate : at) element.push_back(ir::substitute(coordinate, here, own));
  Halide::RDom step = domain({spans.extents()[0]});
  step.where(ir::substitute(ir::condition_of(spans.domain),
                            joined(axis_vars(stage.type.rank()), spans.variables()),
                            joined(element, {step.x})));

  Halide::Func total = fusewright::stage(stage.name + "_own");
  total(halide_order(own)) = identity_of(spans.combiner, stage.type.dtype);
  total(halide_order(own)) =
      combine(spans.combiner, total(halide_order(own)), spans.term(element, {step.x}));
  const Halide::Var lane = axis_var(2);
  total.compute_at(k.output(), loop.once).bound(lane, 0, loop.width);
  total.bound_extent(axis_var(0), 1).bound_extent(axis_var(1), 1);
  if (loop.width > 1) total.vectorize(lane).update().reorder(lane, step.x).vectorize(lane);
  return total(halide_order(here));
}

/// Ends the loops, in which `at` counts vectors along `inner`.
void write_vectors(Kernel& k, Loops loop, Index at, int inner, const Dim& extent,
                   const Write& write) {
  at[inner] = at[inner] * loop.width + loop.lane;
  if (extent % loop.width != 0) {
    loop.all.where(at[inner] < extent);
    at[inner] = within(at[inner], extent);
  }
  Halide::Stage stage = write(at);
  ir::expand_last_update(k.output(), [&](const ir::Read& read) {
    const Stage* source = k.trace().find_stage(read.source);
    const bool loose = source != nullptr && source->spans && !ir::is_placed(source->func);
    return loose ? own_spans(k, *source, read.index, loop) : Expr();
  });
  if (loop.width > 1) stage.vectorize(loop.lane);
  stage.gpu_threads(loop.thread).gpu_blocks(loop.block);
}

/// A block has 32 x 8 vectors, so that it uses whole lines of the cache in both directions.
void transpose_tiles(Kernel& k, int inner, int across) {
  const int columns = k.knob("transpose_columns", {8, 4, 16});
  const int rows = block_threads / columns;
  const Shape& shape = k.shape();
  const int width = elements_per_thread(k, shape[inner]);
  const Dim vectors = ceil_div(shape[inner], width);
  const Items tiles(
      with(with(shape, inner, ceil_div(vectors, columns)), across, ceil_div(shape[across], rows)),
      1);
  Loops loop(width, tiles);
  Index at = tiles.at(loop.block, 0);
  at[across] = at[across] * rows + loop.thread / columns;
  at[inner] = at[inner] * columns + loop.thread % columns;
  for (const auto& [axis, extent] : {std::pair(across, shape[across]), std::pair(inner, vectors)}) {
    loop.all.where(at[axis] < extent);
    at[axis] = within(at[axis], extent);
  }
  write_vectors(k, loop, at, inner, shape[inner], [&](const Index& i) { return k.write(i, {}); });
}

}  // namespace

void spread(Kernel& k, const Shape& shape, const Write& write, const Body& wanted) {
  const std::optional<int> inner = innermost_axis(shape);
  if (!inner && !wanted) {
    write(Index(shape.size(), 0));
    return;
  }
  const int axis = inner.value_or(static_cast<int>(shape.size()) - 1);
  const int width =
      wanted && axis + 1 != std::ssize(shape) ? 1 : elements_per_thread(k, shape[axis]);
  const Items vectors(with(shape, axis, ceil_div(shape[axis], width)), block_threads);
  Loops loop(width, vectors);
  const Index at = vectors.at(loop.block, loop.thread);
  loop.all.where(vectors.exists(loop.block, loop.thread));
  if (wanted) loop.all.where(ir::expand(wanted(vectors.nearest(loop.block, loop.thread))));
  write_vectors(k, loop, at, axis, shape[axis], write);
}

void schedule_elementwise(Kernel& k) {
  const std::optional<int> inner = innermost_axis(k.shape());
  if (const std::optional<int> across = inner ? transposed_axis(k, *inner) : std::nullopt) {
    transpose_tiles(k, *inner, *across);
  } else {
    spread(k, k.shape(), [&](const Index& at) { return k.write(at, {}); });
  }
}

void schedule_join(Kernel& k, const Stage& stage) {
  require(stage.join.has_value(), "stage {:?} is no join", stage.name);
  const int axis = stage.join->axis;
  for (const Join::Part& part : stage.join->parts) {
    spread(k, part.tensor.shape(), [&](const Index& at) {
      return k.write(with(at, axis, at[axis] + part.offset),
                     {{&stage, ir::expand(part.tensor(at))}});
    });
  }
}

}  // namespace fusewright::gpu
