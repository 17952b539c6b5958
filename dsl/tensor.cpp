#include <fusewright/dsl/tensor.h>

#include <algorithm>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/trace.h>
#include <fusewright/dsl/math.h>

namespace fusewright {
namespace {

DType dtype_of(const std::string& stage, const Halide::Type& type) {
  for (const DTypeInfo& info : all_dtypes) {
    if (halide_type(info.dtype) == type) return info.dtype;
  }
  fail("stage {:?} has a type that no tensor can hold", stage);
}

/// Defines the pure part of the stage that was added last.
Tensor define(Stage& stage, const Shape& shape, const Expr& value) {
  require(value.defined(), "stage {:?} has no value", stage.name);
  stage.func(halide_order(axis_vars(static_cast<int>(shape.size())))) = value;
  stage.type = {dtype_of(stage.name, value.type()), shape};
  return stage.tensor();
}

Stage& stage_of(const Tensor& tensor) {
  std::deque<Stage>& stages = Trace::current().stages;
  const auto stage = std::find_if(stages.rbegin(), stages.rend(), [&](const Stage& each) {
    return each.func.name() == tensor.func().name();
  });
  require(stage != stages.rend(), "only a stage can be declared to be something");
  return *stage;
}

}  // namespace

Expr Tensor::operator()(const Index& index) const {
  require(std::ssize(index) == rank(), "a tensor of type {} is read with {} indices", type_,
          index.size());
  require_own_type();
  const auto is_plain = [](const Expr& e) {
    return !ir::as_variable(e).empty() || ir::as_integer(e);
  };
  if (!std::ranges::all_of(index, is_plain)) Trace::note_indexed(*this);
  return func_(halide_order(index));
}

void Tensor::require_own_type() const {
  if (func_.defined() && func_.outputs() == 1 && func_.type() == halide_type(dtype()) &&
      func_.dimensions() == rank()) {
    return;
  }
  const std::string name = func_.name().substr(0, func_.name().rfind('_'));
  require(func_.defined(), "stage {:?} is used before it is defined", name);
  require(func_.outputs() == 1, "stage {:?} has {} values, but a tensor has one", name,
          func_.outputs());
  fail("stage {:?} holds {} in {} axes, but its Tensor says {}", name, dtype_of(name, func_.type()),
       func_.dimensions(), type_);
}

Halide::Type halide_type(DType dtype) {
  const int bits = 8 * size_of(dtype);
  switch (kind_of(dtype)) {
    case DTypeKind::floating:
      return dtype == DType::bf16 ? Halide::BFloat(16) : Halide::Float(bits);
    case DTypeKind::signed_integer: return Halide::Int(bits);
    case DTypeKind::unsigned_integer: return Halide::UInt(bits);
    default: return Halide::Bool();
  }
}

Index halide_order(Index index) {
  std::ranges::reverse(index);
  return index;
}

Halide::Var axis_var(int axis) { return Halide::Var(fmt::format("axis{}", axis)); }

Index axis_vars(int rank) {
  Index index;
  for (int axis = 0; axis < rank; ++axis) index.emplace_back(axis_var(axis));
  return index;
}

Index unravel(Expr flat, const Shape& shape) {
  Index index(shape.size(), 0);
  const auto outermost = std::ranges::find_if(shape, [](const Dim& d) { return d != 1; });
  for (auto axis = std::ssize(shape) - 1; axis >= outermost - shape.begin(); --axis) {
    if (shape[axis] == 1) continue;
    const Expr extent = max(shape[axis], 1);
    index[axis] = axis == outermost - shape.begin() ? flat : flat % extent;
    flat = flat / extent;
  }
  return index;
}

Tensor compute(const std::string& name, const Shape& shape, const Body& body) {
  Expr value;
  const auto refuse = [&](const std::string& cause) {
    if (cause.starts_with("stage ")) throw Error(cause);
    fail("stage {:?}: {}", name.ends_with("_term") ? name.substr(0, name.size() - 5) : name, cause);
  };
  try {
    value = body(axis_vars(static_cast<int>(shape.size())));
    if (value.defined()) return define(Trace::current().add_stage(name), shape, value);
  } catch (const Halide::Error& error) {
    refuse(cause_of(error));
  } catch (const Error& error) {
    refuse(error.what());
  }
  fail("stage {:?} has no value", name);
}

Tensor reduce(const std::string& name, Combiner combiner, const Shape& shape, const Axes& axes,
              const Body& term) {
  if (axes.empty()) return compute(name, shape, term);
  Axes sorted = normalize_axes({axes.begin(), axes.end()}, static_cast<int>(shape.size()));
  std::ranges::sort(sorted);
  const Tensor terms = compute(name + "_term", shape, term);
  if (combiner == Combiner::sum && terms.dtype() == DType::f32 && Trace::current().sums_in_f64) {
    const Tensor wide = sum(name + "_wide", shape, axes,
                            [&](const Index& i) { return cast(DType::f64, terms(i)); });
    return compute(name, wide.shape(), [&](const Index& i) { return cast(DType::f32, wide(i)); });
  }
  const Shape extents = only(shape, sorted);
  const Reduction reduction{combiner, terms, sorted,
                            domain(halide_order({extents.begin(), extents.end()}))};

  Stage& stage = Trace::current().add_stage(name);
  stage.reduction = reduction;
  Tensor result = define(stage, without(shape, sorted), identity_of(combiner, terms.dtype()));
  const Index at = axis_vars(result.rank());
  stage.func(halide_order(at)) = combine(combiner, result(at), reduction.term(at));
  return result;
}

Tensor sum(const std::string& name, const Shape& shape, const Axes& axes, const Body& term) {
  return reduce(name, Combiner::sum, shape, axes, term);
}

Tensor reduce_spans(const std::string& name, Combiner combiner, const Shape& shape,
                    const Dim& length, const std::function<Span(const Index&)>& span,
                    const std::function<Expr(const Index&, const Expr&)>& term) {
  const int rank = static_cast<int>(shape.size());
  const Tensor terms = compute(name + "_term", joined(shape, {length}),
                               [&](const Index& i) { return term(without(i, {rank}), i.back()); });
  // Halide narrows the loop to the span, provided that the conditions read no Func.
  const Index at = axis_vars(rank);
  const auto [first, last] = span(at);
  Halide::RDom loop = domain({length});
  loop.where(loop.x >= ir::expand(first));
  loop.where(loop.x < ir::expand(last));

  Stage& stage = Trace::current().add_stage(name);
  stage.spans = Reduction{combiner, terms, {rank}, loop};
  Tensor result = define(stage, shape, identity_of(combiner, terms.dtype()));
  stage.func(halide_order(at)) = combine(combiner, result(at), stage.spans->term(at));
  return result;
}

Tensor scan(const std::string& name, const Tensor& terms, const Scan& how) {
  const int along = normalize_axis(how.axis, terms.rank());
  const Dim& length = terms.extent(along);
  const auto in_order = [&](const Expr& k) { return how.reverse ? Expr(length - 1) - k : k; };

  // Element k holds the total of the first k terms.
  const Tensor totals(stage(name), {terms.dtype(), with(terms.shape(), along, length + 1)});
  const Index all = axis_vars(terms.rank());
  const Expr k = domain({length}).x;
  totals.func()(halide_order(all)) = how.identity;
  totals.func()(halide_order(with(all, along, k + 1))) =
      how.combine(totals(with(all, along, k)), terms(with(all, along, in_order(k))));

  Stage& stage = Trace::current().add_stage(name + "_running");
  const Expr combined = how.combine(ir::placeholder(terms.dtype(), Scanned::total_value),
                                    ir::placeholder(terms.dtype(), Scanned::next_value));
  stage.scan = {terms, combined, how.identity, along, how.exclusive, how.reverse};
  return define(stage, terms.shape(),
                totals(with(all, along, in_order(all[along]) + (how.exclusive ? 0 : 1))));
}

Tensor scatter(const std::string& name, const Tensor& initial, const Tensor& updates,
               const Scatter& how) {
  Stage& stage = Trace::current().add_stage(name);
  Tensor result = define(stage, initial.shape(), initial(axis_vars(initial.rank())));
  if (product(updates.shape()) == 0) return result;

  const Shape loops = joined(Shape{1}, updates.shape());
  const Index i =
      without(halide_order(variables_of(domain(halide_order({loops.begin(), loops.end()})))), {0});
  // Nothing uses this stage, but its read gets a check if a target may be out of range.
  compute(name + "_old", updates.shape(), [&](const Index& at) { return initial(how.target(at)); });
  const auto target_of = [&](const Index& update) {
    Index target = how.target(update);
    for (int axis = 0; axis < initial.rank(); ++axis) {
      if (ir::reads_in(target[axis]).empty()) continue;
      target[axis] = Halide::clamp(target[axis], 0, max(initial.extent(axis) - 1, 0));
    }
    return target;
  };
  const Index target = target_of(i);
  stage.func(halide_order(target)) = how.merge ? how.merge(result(target), updates(i)) : updates(i);

  // The callbacks may refer to the algorithm's locals, so what they give is kept as stages.
  stage.scatter = {initial, updates};
  for (int axis = 0; axis < initial.rank(); ++axis) {
    stage.scatter->target.push_back(compute(name + "_target", updates.shape(),
                                            [&](const Index& at) { return target_of(at)[axis]; }));
  }
  if (how.merge) {
    stage.scatter->merged = how.merge(ir::placeholder(result.dtype(), Scattered::old_value),
                                      ir::placeholder(updates.dtype(), Scattered::update_value));
  }
  return result;
}

Tensor softmax(const std::string& name, const Tensor& logits, const SoftmaxOptions& how) {
  require(is_float(logits.dtype()), "stage {:?}: a softmax takes floats, not {}", name,
          logits.type());
  const Axes row{normalize_axis(how.axis, logits.rank())};
  const Body logit = [&](const Index& i) { return widen(logits(i)); };
  const Tensor largest = reduce(name + "_peak", Combiner::max, logits.shape(), row, logit);
  const Expr lowest = identity_of(Combiner::max, largest.dtype());
  std::optional<Tensor> sink;
  if (how.sink) {
    sink = compute(name + "_sink", largest.shape(), [&](const Index& i) {
      return minimum(cast(largest.dtype(), broadcast(*how.sink, largest.shape())(i)),
                     number(lowest, std::numeric_limits<float>::max()));
    });
  }
  const auto share = [&](const Expr& x, const Index& at) {
    const Expr peak = sink ? maximum(largest(at), (*sink)(at)) : largest(at);
    return math::exp_of_nonpositive(x - Halide::select(peak == lowest, 0, peak));
  };
  const Tensor shares = compute(name + "_share", logits.shape(),
                                [&](const Index& i) { return share(logit(i), without(i, row)); });
  const Tensor totals = sum(name + "_total", logits.shape(), row, shares);
  Tensor weights = compute(name, logits.shape(), [&](const Index& i) {
    const Index at = without(i, row);
    const Expr total = sink ? totals(at) + share((*sink)(at), at) : totals(at);
    return shares(i) * (how.zero_if_masked ? Halide::select(total == 0, 0, 1 / total) : 1 / total);
  });
  stage_of(weights).softmax = {logits, row[0], how.zero_if_masked, sink};
  return weights;
}

void declare_softmax(const Tensor& weights, const Tensor& logits, int axis, bool zero_if_masked) {
  require(weights.shape() == logits.shape(), "a softmax must have the shape of its logits");
  stage_of(weights).softmax = {logits, normalize_axis(axis, logits.rank()), zero_if_masked};
}

void allow_precision(const Tensor& sums, Precision precision) {
  stage_of(sums).precision = precision;
}

void declare_tied(const Tensor& table) {
  require(table.rank() == 2, "a tied table is a matrix, not {}", table.type());
  stage_of(table).is_tied = true;
}

Tensor join(const std::string& name, const std::vector<Tensor>& parts, int axis) {
  require(!parts.empty(), "there is nothing to join");
  const Tensor& first = parts[0];
  Join layout{normalize_axis(axis, first.rank())};
  Dim end = 0;
  for (const Tensor& part : parts) {
    const std::string mismatch =
        fmt::format("cannot join {} and {} along axis {}", first.type(), part.type(), layout.axis);
    require(part.dtype() == first.dtype() && part.rank() == first.rank(), "{}", mismatch);
    for (const int other : without(axis_range(0, first.rank()), {layout.axis})) {
      require_equal(part.extent(other), first.extent(other), mismatch);
    }
    if (part.extent(axis) != 0) layout.parts.push_back({part, end});
    end = end + part.extent(axis);
  }

  const Index at = axis_vars(first.rank());
  const Expr& position = at[layout.axis];
  Expr value;
  for (const auto& [part, offset] : layout.parts) {
    const Expr local = Halide::clamp(position - offset, 0, max(part.extent(axis) - 1, 0));
    const Expr element = part(with(at, layout.axis, local));
    value = value.defined() ? Halide::select(position >= offset, element, value) : element;
  }
  Stage& stage = Trace::current().add_stage(name);
  if (value.defined()) stage.join = layout;
  return define(stage, with(first.shape(), layout.axis, end),
                value.defined() ? value : literal(first.dtype(), 0));
}

Tensor broadcast(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const std::string mismatch = fmt::format("cannot broadcast {} to {}", x.shape(), shape);
  const int added = static_cast<int>(shape.size()) - x.rank();
  require(added >= 0, "{}", mismatch);
  return compute("broadcast", shape, [&](const Index& i) {
    Index source(i.begin() + added, i.end());
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Dim& from = x.extent(axis);
      const Dim& to = shape[added + axis];
      if (from == to) continue;
      require_equal((from - 1) * (from - to), 0, mismatch);
      // A stride that may be 0 would turn vector loads into gathers, so along the contiguous axis
      // the equal case gets a kernel of its own.
      if (from == 1) {
        source[axis] = 0;
      } else if (axis != x.rank() - 1 || !Trace::current().when(min(from - to, to - from))) {
        source[axis] = Halide::select(Expr(from) == 1, 0, source[axis]);
      }
    }
    return x(source);
  });
}

Halide::Func stage(const std::string& name) { return Trace::current().add_stage(name).func; }

Halide::RDom domain(const std::vector<Expr>& extents) {
  Halide::Region region;
  for (const Expr& extent : extents) region.emplace_back(0, extent);
  return {region, Trace::current().fresh_name("domain")};
}

std::vector<Expr> variables_of(const Halide::RDom& domain) {
  std::vector<Expr> variables;
  variables.reserve(domain.dimensions());
  for (int k = 0; k < domain.dimensions(); ++k) variables.emplace_back(domain[k]);
  return variables;
}

void require_at_least(const Dim& value, const Dim& least, const std::string& message) {
  const Dim slack = value - least;
  require(!(-slack - 1).is_nonnegative(), "{}", message);
  if (!slack.is_nonnegative()) Trace::current().guards.push_back({slack, message});
}

void require_equal(const Dim& a, const Dim& b, const std::string& message) {
  require_at_least(a, b, message);
  require_at_least(b, a, message);
}

void require_shape(const Tensor& x, const Shape& shape, const std::string& message) {
  const auto may_be_equal = [](const Dim& a, const Dim& b) {
    return !(a - b - 1).is_nonnegative() && !(b - a - 1).is_nonnegative();
  };
  require(std::ranges::equal(x.shape(), shape, may_be_equal), "{} ({} is not {})", message,
          x.shape(), shape);
  for (int axis = 0; axis < x.rank(); ++axis) require_equal(x.extent(axis), shape[axis], message);
}

void require_each(const Tensor& values, const Body& valid, Wording wording) {
  require(is_integer(values.dtype()), "only integers can be checked, not {}", values.type());
  const Tensor verdicts = compute("valid", values.shape(), valid);
  Trace& trace = Trace::current();
  const auto read_at = [&](const Index& i) { return ir::as_read(ir::expand(values(i))); };
  const std::optional<ir::Read> read = read_at(axis_vars(values.rank()));
  const bool in_memory = read && read->from_buffer;
  const Tensor home = in_memory ? trace.arguments.at(read->source) : values;
  const Tensor positions = compute("position", values.shape(), [&](const Index& i) {
    const Index at = in_memory ? read_at(i).value().index : i;
    Expr flat = literal(DType::i64, 0);
    for (int axis = 0; axis < home.rank(); ++axis) flat = flat * home.extent(axis) + at[axis];
    return flat;
  });
  if (!home.label().empty()) wording.after.insert(0, fmt::format(" of {:?}", home.label()));
  trace.checks.push_back({values, verdicts, positions, home.shape(), std::move(wording)});
}

}  // namespace fusewright
