// A join is a chain of selects, which is ten times slower than a copy if it is evaluated at run
// time. So the output is restated as a scatter over (task, line, part, vector), and the loop over
// parts is unrolled: every choice between parts then folds away.
#include <algorithm>
#include <bit>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/cpu/transpose.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

constexpr size_t max_parts_in_a_piece = 32;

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

class JoinLoops {
 public:
  JoinLoops(Kernel& k, const Join& join)
      : k_(k), axis_(join.axis), inner_(innermost_axis(k.shape()).value_or(k.rank() - 1)) {
    Dim max_lines = 0;
    for (const Join::Part& part : join.parts) {
      widest_ = max(widest_, part.tensor.extent(inner_));
      max_lines = max(max_lines, lines_in(part.tensor));
    }
    width_ = vector_width(k, widest_);
    const Dim line_length = max(k.shape()[inner_], 1);
    task_lines_ = max(k.knob("task_elements", {task_grain, task_grain * 4}) / line_length, 1);
    tasks_ = max(min(ceil_div(product(without(k.shape(), {inner_})), task_lines_), max_lines), 1);
    lookahead_ = min(ceil_div(k.knob("prefetch_elements", {2048, 0, 8192}), line_length), 16);

    // Side by side, the parts of a line are adjacent in the output; stacked, the lines of a part
    // are.
    Index middle{static_cast<int>(join.parts.size()), share_of(max_lines)};
    if (axis_ != inner_) std::swap(middle[0], middle[1]);
    loops_ = domain({width_, ceil_div(widest_, width_), middle[0], middle[1], tasks_});
    which_ = loops_[axis_ == inner_ ? 2 : 3];
    line_ = loops_[axis_ == inner_ ? 3 : 2];
  }

  void add(const Tensor& part, const Dim& offset) {
    const Dim lines = lines_in(part);
    const Expr first_line = task() * share_of(lines);
    const Axes order = order_of_lines(part);
    const auto element = [&](const Expr& line, const Expr& column) {
      const Index coordinates = unravel(line, only(part.shape(), order));
      Index index(part.rank(), column);
      for (size_t i = 0; i < order.size(); ++i) index[order[i]] = coordinates[i];
      return index;
    };
    const auto [column, in_use] = locate(part.extent(inner_), width_, vector(), lane());
    const Index source = element(first_line + line_, column);
    const Index ahead =
        element(Halide::min(first_line + line_ + lookahead_, lines - 1), vector() * width_);
    const Expr value = ir::expand(part(source));
    values_.add(lookahead_ == 0 ? value : prefetch_lookups(k_, part(ahead), value));

    has_line_.add(line_ < Halide::min(share_of(lines), Expr(lines) - first_line));
    has_vector_.add(vector() < ceil_div(part.extent(inner_), width_));
    has_lane_.add(in_use);
    target_.resize(source.size());
    for (int a = 0; a < k_.rank(); ++a) target_[a].add(a == axis_ ? source[a] + offset : source[a]);
  }

  void write(const Stage& stage) {
    for (const PerPart* condition : {&has_line_, &has_vector_, &has_lane_}) {
      loops_.where(condition->at(which_));
    }
    Index at;
    for (const PerPart& coordinate : target_) at.push_back(coordinate.at(which_));
    Halide::Stage copy = k_.write(at, {{&stage, values_.at(which_)}});
    copy.vectorize(lane()).unroll(which_).parallel(task()).never_partition_all();
    if (widest_.is_constant() && widest_.value() <= 4 * width_) copy.unroll(vector());
    place_spans(k_, {k_.output(), task()});
  }

 private:
  [[nodiscard]] Halide::RVar lane() const { return loops_[0]; }
  [[nodiscard]] Halide::RVar vector() const { return loops_[1]; }
  [[nodiscard]] Halide::RVar task() const { return loops_[4]; }

  /// A line is a run of a part along the contiguous axis.
  [[nodiscard]] Dim lines_in(const Tensor& part) const {
    return product(without(part.shape(), {inner_}));
  }

  /// The axes that count those, outermost first. The lines of a transposed part share the cache
  /// lines of its source, so those that do follow one another.
  [[nodiscard]] Axes order_of_lines(const Tensor& part) const {
    const Axes all = axis_range(0, part.rank());
    for (const ir::Read& read : ir::reads_in(ir::expand(part(axis_vars(part.rank()))))) {
      if (const std::optional<int> across = transposed_axis(read, inner_))
        return joined(without(all, {inner_, *across}), {*across});
    }
    return without(all, {inner_});
  }

  /// Every task takes the same share of the lines of each part.
  [[nodiscard]] Dim share_of(const Dim& lines) const {
    return axis_ == inner_ ? task_lines_ : ceil_div(lines, tasks_);
  }

  Kernel& k_;
  int axis_, inner_;
  int width_ = 1;
  Dim widest_, task_lines_, tasks_, lookahead_;
  Halide::RDom loops_;
  Halide::RVar which_, line_;
  PerPart values_, has_line_, has_vector_, has_lane_;
  std::vector<PerPart> target_;
};

/// Parts of an element or two, as in a stack of sines and cosines, have vectors only across rows.
bool try_interleaving(Kernel& k, const Join& join) {
  const int x = join.axis;
  const Shape& shape = k.shape();
  const std::optional<int> y = innermost_axis(with(shape, x, 1));
  if (!y || *y > x || !suits_interleaving(shape[x]) || typical_value(shape[*y]) < k.lanes()) {
    return false;
  }
  const auto is_lookup = [](const ir::Read& read) {
    const auto is_data = [](const Expr& coordinate) { return !ir::reads_in(coordinate).empty(); };
    return !read.from_buffer || std::ranges::any_of(read.index, is_data);
  };
  for (const Tensor& result : k.results()) {
    if (std::ranges::any_of(ir::reads_in(ir::expand(result(axis_vars(k.rank())))), is_lookup))
      return false;
  }
  interleave(k.output(), shape, x, *y, k.lanes());
  return true;
}

}  // namespace

void schedule_join(Kernel& k, const Stage& stage) {
  require(stage.join.has_value(), "stage {:?} is no join", stage.name);
  if (try_interleaving(k, *stage.join)) return;
  const std::vector<Join::Part>& parts = stage.join->parts;
  const size_t pieces = (parts.size() + max_parts_in_a_piece - 1) / max_parts_in_a_piece;
  const size_t piece = k.cut_into_pieces(static_cast<int>(pieces));
  const auto start = [&](size_t n) { return parts.begin() + parts.size() * n / pieces; };
  const Join own{stage.join->axis, {start(piece), start(piece + 1)}};
  JoinLoops loops(k, own);
  for (const auto& [part, offset] : own.parts) loops.add(part, offset);
  loops.write(stage);
}

}  // namespace fusewright
