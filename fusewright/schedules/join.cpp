// A join is a chain of selects, which is ten times slower than a copy if it is evaluated at run
// time. So the output is restated as a scatter over (task, line, part, vector), and the loop over
// parts is unrolled: every choice between parts then folds away.
#include <algorithm>
#include <bit>

#include <fusewright/dsl/halide_ir.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

/// One Expr for each part, of which the unrolled loop picks one.
class PerPart {
 public:
  void add(const Expr& value) { values_.push_back(value); }
  [[nodiscard]] Expr at(const Expr& part) const {
    return values_.size() == 1 ? values_[0] : Halide::mux(part, values_);
  }

 private:
  std::vector<Expr> values_;
};

/// The vector width for rows of the parts' widths: no wider than the widest of them needs.
int vector_width(const Kernel& k, const Dim& widest) {
  const int full = k.lanes(k.results()[0].dtype());
  if (!widest.is_constant()) return std::min(full, k.lanes());
  return static_cast<int>(std::min<uint64_t>(full, std::bit_ceil<uint64_t>(widest.value())));
}

/// The position in a row of `extent` for one lane of one vector, and whether that lane is in use.
std::pair<Expr, Expr> locate(const Dim& extent, int width, const Expr& vector, const Expr& lane) {
  if (!(extent - width).is_nonnegative()) {
    return {vector * width + lane, vector * width + lane < extent};
  }
  const Expr start =
      extent % width == 0 ? vector * width : Halide::min(vector * width, extent - width);
  return {start + lane, Halide::cast<bool>(1)};
}

}  // namespace

void schedule_join(Kernel& k, const Stage& stage) {
  const auto& [axis, parts] = stage.join.value();
  const int inner = innermost_axis(k.shape()).value_or(k.rank() - 1);
  const auto lines_of = [&](const Tensor& part) { return without(part.shape(), {inner}); };
  Dim widest = 0;
  Dim most_lines = 0;
  for (const Join::Part& part : parts) {
    widest = max(widest, part.tensor.extent(inner));
    most_lines = max(most_lines, product(lines_of(part.tensor)));
  }
  const int width = vector_width(k, widest);

  // Every task takes the same share of the lines of each part.
  const Dim all_lines = max(product(without(k.shape(), {inner})), 1);
  const Dim task_lines =
      max(k.knob("task_elements", {task_grain, task_grain * 4}) / max(k.shape()[inner], 1), 1);
  const Dim tasks = max(min(ceil_div(all_lines, task_lines), most_lines), 1);
  const auto share_of = [&](const Dim& lines) {
    return axis == inner ? task_lines : ceil_div(lines, tasks);
  };

  // Side by side, the parts of a line are adjacent in the output; stacked, the lines of a part are.
  const bool line_outside = axis == inner;
  const Expr part_count = static_cast<int>(parts.size());
  const Expr share = share_of(most_lines);
  Halide::RDom loop = domain({width, ceil_div(widest, width), line_outside ? part_count : share,
                              line_outside ? share : part_count, tasks});
  const Halide::RVar lane = loop[0];
  const Halide::RVar vector = loop[1];
  const Halide::RVar which = loop[line_outside ? 2 : 3];
  const Halide::RVar line = loop[line_outside ? 3 : 2];
  const Halide::RVar task = loop[4];

  PerPart values;
  PerPart has_line;
  PerPart has_vector;
  PerPart has_lane;
  std::vector<PerPart> target(k.rank());
  for (const auto& [tensor, offset] : parts) {
    const Dim lines = product(lines_of(tensor));
    const Expr flat = task * share_of(lines) + line;
    const auto [x, in_use] = locate(tensor.extent(inner), width, vector, lane);
    Index source = unravel(flat, lines_of(tensor));
    source.insert(source.begin() + inner, x);
    values.add(ir::expand(tensor(source)));
    has_line.add(line < Halide::min(share_of(lines), Expr(lines) - task * share_of(lines)));
    has_vector.add(vector < ceil_div(tensor.extent(inner), width));
    has_lane.add(in_use);
    for (int a = 0; a < k.rank(); ++a) target[a].add(a == axis ? source[a] + offset : source[a]);
  }
  for (const PerPart* condition : {&has_line, &has_vector, &has_lane}) {
    loop.where(condition->at(which));
  }
  Index at;
  for (const PerPart& coordinate : target) at.push_back(coordinate.at(which));

  Halide::Stage copy = k.write(at, stage, values.at(which));
  copy.vectorize(lane).unroll(which).parallel(task).never_partition_all();
  if ((4 * width - widest).is_nonnegative() && widest.is_constant()) copy.unroll(vector);
}

}  // namespace fusewright
