// Both halves of a rank's work run the whole algorithm, on operands that seem whole, and keep the
// stages for the rank's own run. So a term still knows its true position, as an argmax must.
#include <fusewright/sharding/derived/segments.h>

#include <algorithm>
#include <map>
#include <mutex>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/dsl/stages/laws.h>
#include <fusewright/dsl/stages/restate.h>
#include <fusewright/sharding/derived/footprint.h>

namespace fusewright::sharding {
namespace {

using Tensors = std::vector<Tensor>;

constexpr const char* run_key = "segment.run";
constexpr const char* axes_key = "segment.axes";
constexpr int unsplit = -1;

const Stage* only_reducer(const Trace& trace, size_t first, const Tensors& results) {
  std::vector<const Stage*> stages = trace.stages_under(first, results);
  std::erase_if(stages, [](const Stage* stage) { return !stage->associative; });
  return stages.size() == 1 ? stages[0] : nullptr;
}

/// The algorithm, as one rank sees it. `axes_key` has the axis along which each operand is split,
/// and then that of each result.
class RankView {
 public:
  RankView(const OpDef& op, Attrs attrs, std::span<const Tensor> inputs)
      : first_(Trace::current().stages.size()) {
    const Shape run = std::get<Shape>(attrs.extract(run_key).mapped());
    axes_ = std::get<Shape>(attrs.extract(axes_key).mapped());
    std::tie(operands_, rank_, start_, count_) = std::tuple(run[0].value(), run[1], run[3], run[4]);
    Tensors wholes(inputs.begin(), inputs.begin() + operands_);
    for (int i = 0; i < operands_; ++i) {
      const auto axis = static_cast<int>(axes_[i].value());
      if (axis == unsplit) continue;
      wholes[i] = as_whole(inputs[i], with(inputs[i].shape(), axis, run[2]), axis, start_);
    }
    restated_.results = op.algorithm(attrs, wholes);
    form_ = only_reducer(Trace::current(), first_, restated_.results)->associative.value();
    gathered_.assign(inputs.begin() + operands_, inputs.end());
  }

  Tensors results() { return keeping(gathered_.empty() ? totals() : finish()); }

 private:
  [[nodiscard]] Tensors over_own_terms(bool is_scan) const {
    const int axis = form_.axis;
    const Shape shape = with(form_.terms[0].shape(), axis, count_);
    const TupleBody term = [&](const Index& i) {
      return fields_of(form_.terms, with(i, axis, i[axis] + start_));
    };
    return is_scan ? scan("own", form_.reducer, shape, axis, term)
                   : reduce("own", form_.reducer, shape, axis, term);
  }

  [[nodiscard]] Tensors totals() const {
    Tensors rows;
    for (const Tensor& total : over_own_terms(false)) {
      rows.push_back(compute("total", joined(Shape{1}, total.shape()),
                             [&](const Index& i) { return total(without(i, {0})); }));
    }
    return rows;
  }

  Tensors finish() {
    const Reducer& reducer = form_.reducer;
    const int axis = form_.axis;
    const Shape& shape = gathered_[0].shape();
    const Tensors across = reduce("across", {reducer.identity, reducer.combine},
                                  form_.is_scan ? with(shape, 0, rank_) : shape, 0,
                                  [&](const Index& i) { return fields_of(gathered_, i); });
    const Tensors own = form_.is_scan ? over_own_terms(true) : Tensors{};
    for (size_t field = 0; field < across.size(); ++field) {
      const auto continued = [&](const Index& i) {
        return reducer.combine(fields_of(across, without(i, {axis})),
                               fields_of(own, with(i, axis, i[axis] - start_)))[field];
      };
      const Tensor& whole = form_.results[field];
      restated_.replace(
          first_, whole,
          form_.is_scan ? compute("continued", whole.shape(), continued) : across[field]);
    }
    Tensors parts;
    for (const Tensor& result : restated_.results) {
      const auto along = static_cast<int>(axes_[operands_ + parts.size()].value());
      parts.push_back(along == unsplit ? result
                                       : compute("part", with(result.shape(), along, count_),
                                                 [&](const Index& i) {
                                                   return result(with(i, along, i[along] + start_));
                                                 }));
    }
    return parts;
  }

  [[nodiscard]] Tensors keeping(Tensors results) const {
    Trace::current().keep_only(first_, results);
    return results;
  }

  size_t first_;
  int64_t operands_ = 0;
  Dim rank_, start_, count_;
  Shape axes_;
  Restated restated_;
  Associative form_;
  Tensors gathered_;
};

/// It has the name of `op`, for messages.
const OpDef& segment_op(const OpDef& op) {
  static std::mutex mutex;
  static auto* const known = new std::map<const OpDef*, OpDef>;  // never destroyed, like the ops
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = known->try_emplace(&op);
  OpDef& segment = entry->second;
  if (!is_new) return segment;
  segment.name = op.name;
  segment.complete = std::identity();
  segment.attributes = [] { return std::vector<Attribute>{}; };
  segment.algorithm = [&op](const Attrs& attrs, std::span<const Tensor> inputs) {
    return RankView(op, attrs, inputs).results();
  };
  return segment;
}

/// Finds the axis of each operand that has one element for each term.
class Splits {
 public:
  Splits(const Trace& trace, const Stage& reducer) : trace_(trace), reducer_(reducer) {}

  /// Whether `tensor`, along `axis`, reads only its own position of all that is split. It must not
  /// read such a thing otherwise.
  bool add(const Tensor& tensor, int axis) {
    Footprint footprint(trace_, axis_var(axis), &reducer_);
    const Expr value = footprint.expand(tensor(axis_vars(tensor.rank())));
    std::map<std::string, Window> found;
    if (!footprint.find_windows(value, found)) return false;
    Splits next = *this;
    for (const ir::Read& read : ir::reads_in(value)) {
      const int along = found.contains(read.source) ? found[read.source].axis : unsplit;
      if ((along != unsplit &&
           !ir::same_index({ir::simplified(read.index[along])}, {axis_var(axis)})) ||
          next.axes.try_emplace(read.source, along).first->second != along) {
        return false;
      }
    }
    axes = next.axes;
    return true;
  }

  std::map<std::string, int> axes;  // by buffer or Func

 private:
  const Trace& trace_;
  const Stage& reducer_;
};

}  // namespace

std::vector<Choice> segmented_choices(const Node& node, int world) {
  const Family family = node.access.family;
  if (family != Family::recurrence && family != Family::opaque) return {};
  Trace trace;
  Tensors operands;
  for (const Value& operand : node.operands) operands.push_back(trace.argument(operand.type()));
  const Tensors results = trace.run(node, operands);
  const Stage* reducer = only_reducer(trace, 0, results);
  if (reducer == nullptr || !trace.checks.empty()) return {};
  const Associative& form = reducer->associative.value();
  const Dim& length = form.terms[0].extent(form.axis);
  if (!length.is_constant() || runtime::shard_extent(length, world, world - 1) == 0) return {};

  Splits splits(trace, *reducer);
  splits.axes[reducer->func.name()] = form.is_scan ? form.axis : unsplit;
  Choice choice{.method = Choice::segmented};
  for (const Tensor& term : form.terms) {
    if (!splits.add(term, form.axis)) return {};
    choice.totals.push_back(
        {term.dtype(), joined(Shape{world}, without(term.shape(), {form.axis}))});
  }
  for (const Tensor& result : results) {
    // One past its last axis stands for none, which leaves the result replicated.
    int axis = result.rank();
    while (axis >= 0 && !((axis == result.rank() || result.extent(axis) == length) &&
                          splits.add(result, axis))) {
      --axis;
    }
    if (axis < 0) return {};
    choice.outputs.push_back(axis == result.rank() ? Placement{} : shard(axis));
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const int axis = splits.axes.try_emplace(trace.buffers[i].name(), unsplit).first->second;
    if (axis != unsplit && operands[i].extent(axis) != length) return {};
    choice.inputs.push_back(axis == unsplit ? Placement{} : shard(axis));
  }
  if (std::ranges::none_of(choice.inputs, &Placement::is_run)) return {};
  check_reducers(node);
  return {choice};
}

std::vector<Value> Segment::totals(const std::vector<Value>& operands) const {
  return finish(operands, {});
}

std::vector<Value> Segment::finish(const std::vector<Value>& operands,
                                   const std::vector<Value>& gathered) const {
  const auto split = std::ranges::find_if(choice.inputs, &Placement::is_run);
  const Dim& length = node.operands[split - choice.inputs.begin()].shape()[split->index];
  const auto [start, count] = run_of(*split, length, world, rank);
  Shape axes;
  for (const Placement& each : joined(choice.inputs, choice.outputs))
    axes.emplace_back(each.is_run() ? each.index : unsplit);
  Attrs attrs = node.attrs;
  attrs[run_key] = Shape{operands.size(), rank, length, start, count};
  attrs[axes_key] = axes;
  return operands[0].graph().apply(segment_op(*node.op), joined(operands, gathered), attrs);
}

}  // namespace fusewright::sharding
