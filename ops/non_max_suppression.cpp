// Greedy non-maximum suppression, for all images and classes at once. Each round of a loop keeps
// the best box that is left in each class, and drops those that overlap it. A round is two sweeps
// over the candidates, which vectorize, and nothing is sorted.
#include <limits>

#include <fusewright/dsl/control.h>
#include <fusewright/ops/ids.h>
#include <fusewright/ops/nn.h>

namespace fusewright {
namespace {

/// The score of a box that is out of the race.
constexpr double dropped = -std::numeric_limits<double>::infinity();

/// `scores` is [class, box], and `edges` is [class, 4, box]: both low edges, and then both high
/// ones. Gives the scores without the `best` box of each class and those that overlap it.
struct Suppress {
  [[nodiscard]] Tensor algorithm(const Tensor& scores, const Tensor& edges, const Tensor& best,
                                 const Tensor& threshold) const {
    require(scores.dtype() == DType::f32 && edges.dtype() == DType::f32 &&
                threshold.type() == f32({}) && scores.rank() == 2,
            "takes a matrix of scores, their boxes and one threshold, all f32");
    require_ids(best);
    require_shape(edges, {scores.extent(0), 4, scores.extent(1)},
                  "the edges must be [class, 4, box]");
    require_shape(best, {scores.extent(0)}, "there must be one best box for each class");
    return compute("y", scores.shape(), [&](const Index& i) {
      const Expr kept = row_of(best({i[0]}), scores.extent(1));
      const auto edge = [&](int which, const Expr& box) { return edges({i[0], which, box}); };
      const auto area = [&](const Expr& box) {
        return (edge(2, box) - edge(0, box)) * (edge(3, box) - edge(1, box));
      };
      const auto overlap = [&](int axis) {
        const auto greater = [](const Expr& a, const Expr& b) {
          return Halide::select(a > b, a, b);
        };
        const auto lesser = [](const Expr& a, const Expr& b) {
          return Halide::select(a < b, a, b);
        };
        return greater(lesser(edge(axis + 2, i[1]), edge(axis + 2, kept)) -
                           greater(edge(axis, i[1]), edge(axis, kept)),
                       0.0F);
      };
      const Expr common = overlap(0) * overlap(1);
      const Expr iou = common / (area(i[1]) + area(kept) - common);
      return Halide::select(i[1] == kept || (common > 0 && iou > threshold({})),
                            literal(DType::f32, dropped), scores(i));
    });
  }
};

const Op<Suppress> suppress_op{
    {.name = "suppress_overlaps",
     .operands = {"scores", "edges", "best", "threshold"},
     .examples = {{{f32({3, "n"}), f32({3, 4, "n"}), i32({3}), f32({})}}}}};

/// [batch, box, 4], with the low edges first.
Value edges_of(Value boxes, bool center_point_box) {
  const Value a = slice(boxes, 2, 0, 2);
  const Value b = slice(boxes, 2, 2, 2);
  return center_point_box ? concat({a - b / 2, a + b / 2}, 2)
                          : concat({minimum(a, b), maximum(a, b)}, 2);
}

/// For each row of `passes`, the positions of its true elements, and then -1.
Value candidates_in(Value passes) {
  Graph& graph = passes.graph();
  const Value ones = cast(passes, DType::i32);
  const Value longest = maximum(cast(amax(sum(ones, {1})), DType::i64), scalar(graph, 0));
  graph.set_label(longest, "candidates of a class");
  const Dim count = measure_extent(longest);
  const Value places = where(passes, cumsum(ones, 1) - ones, scalar(graph, count, DType::i32));
  const Value room = broadcast_to(scalar(graph, -1, DType::i32), {passes.shape()[0], count + 1});
  const Value position = cast(arange(graph, passes.shape()[1]), DType::i32);
  return slice(scatter_in_bounds(room, places, broadcast_to(position, passes.shape()), 1), 1, 0,
               count);
}

/// [round, class]: the box that each round keeps, or the number of boxes if none was left.
Value keep_greedily(Value scores, Value edges, Value threshold, const Dim& rounds) {
  Graph& graph = scores.graph();
  const Dim count = scores.shape()[1];
  const auto round = [&](const Dim&, const Values& state) {
    const Value none = scalar(graph, count, DType::i32);
    const Value peak = amax(state[0], {1}, true);
    const Value is_best =
        logical_and(equal(state[0], peak), greater(peak, scalar_like(peak, dropped)));
    const Value best = amin(where(is_best, cast(arange(graph, count), DType::i32), none), {1});
    return LoopValues{
        {suppress_op(state[0], edges, best, threshold)}, {best}, less(amin(best), none)};
  };
  return loop(graph, {min(rounds, count)}, {scores}, round).collected[0];
}

}  // namespace

Value non_max_suppression(Value boxes, Value scores, const NmsOptions& options) {
  Graph& graph = boxes.graph();
  const std::string mismatch =
      fmt::format("boxes of {} do not fit scores of {}", boxes.shape(), scores.shape());
  require(boxes.rank() == 3 && scores.rank() == 3, "{}", mismatch);
  const Dim batch = scores.shape()[0];
  const Dim classes = scores.shape()[1];
  const Dim count = scores.shape()[2];
  for (const Dim& excess :
       {boxes.shape()[0] - batch, boxes.shape()[1] - count, boxes.shape()[2] - 4})
    graph.add_guard({min(excess, -excess), mismatch});
  const auto number = [](Value x) { return cast(reshape(x, {}), DType::f32); };

  const Value all = reshape(cast(scores, DType::f32), {batch * classes, count});
  const Value box =
      candidates_in(options.score_threshold ? greater(all, number(*options.score_threshold))
                                            : logical_not(isnan(all)));
  const Value lowest = scalar_like(all, std::numeric_limits<float>::lowest());
  const Value live = where(less(box, scalar_like(box, 0)), scalar_like(all, dropped),
                           maximum(gather_in_bounds(all, box, 1), lowest));
  const Dim width = box.shape()[1];
  const Value edges = gather_nd(edges_of(cast(boxes, DType::f32), options.center_point_box),
                                reshape(box, {batch, classes, width, 1}), 1);
  const Value planes = transpose(reshape(edges, {batch * classes, width, 4}), {0, 2, 1});
  const Value kept =
      transpose(keep_greedily(live, planes, number(options.iou_threshold), options.max_per_class));

  const Value flat = reshape(cast(kept, DType::i64), {product(kept.shape())});
  const Value found = expand_dims(true_positions(less(flat, scalar(graph, width))), 1);
  const Value row = found / scalar(graph, kept.shape()[1]);
  const Value chosen = gather_nd(box, concat({row, gather(flat, found)}, 1));
  const Value per_image = scalar(graph, classes);
  return concat(
      {row / per_image, remainder(row, per_image), expand_dims(cast(chosen, DType::i64), 1)}, 1);
}

}  // namespace fusewright
