// Instantiates generators/gpu/templates/fold.h and scatter.h: the kernels in which each thread
// folds a sequence into one vector of the output.
#include <algorithm>
#include <bit>

#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/gpu/grid.h>
#include <fusewright/schedules/gpu/templates/problem.h>
#include <fusewright/schedules/gpu/templates/templates.h>

namespace fusewright::gpu {
namespace {

constexpr int fold_threads = 128;

struct Fold {
  const Stage* stage = nullptr;
  int lanes = 1;
  int unroll = 1;
  Shape extents;  ///< None is 0 when a step is taken.
  Body initial;
  std::function<Expr(const Index& at, const Expr& step, const Expr& value)> combine;
};

Dim columns_of(const Kernel& k) { return k.rank() == 0 ? Dim(1) : k.shape().back(); }
Dim fold_rows_of(const Kernel& k) {
  return k.rank() == 0 ? Dim(1) : product(without(k.shape(), {k.rank() - 1}));
}

Index element_of(const Kernel& k, const Expr& m, const Expr& n) {
  return k.rank() == 0 ? Index{} : joined(locate(m, without(k.shape(), {k.rank() - 1})), {n});
}

Index element_of(const Kernel& k, FunctorLowering& lowering) {
  const Expr m = lowering.coordinate("m", 0, false);
  return element_of(k, m, lowering.coordinate("n", columns_of(k), false, true));
}

void add_fold(Problem& problem, const Fold& fold, const char* routine) {
  const Kernel& k = problem.kernel();
  const DType dtype = fold.stage->type.dtype;
  problem.constant("unroll", fold.unroll);
  problem.add("m", fold_rows_of(k));
  problem.add("n", columns_of(k));

  FunctorLowering start = problem.lowering(fold.lanes);
  problem.add({"initial",
               {{"m"}, {"n"}},
               Functor::lanes,
               start.lower(ir::expand(fold.initial(element_of(k, start))))});
  FunctorLowering step = problem.lowering(fold.lanes, fold.extents, "j");
  const Index at = element_of(k, step);
  const Expr value = FunctorLowering::by_lane(lanes_of("values", dtype, fold.lanes));
  problem.add({"combine",
               {{"m"}, {"n"}, {"j"}, lanes_parameter("values", dtype, fold.lanes)},
               Functor::lanes,
               step.lower(ir::expand(fold.combine(at, step.coordinate("j", 0, false), value)))});

  const auto element = [&](const Expr& /*batch*/, const Expr& m, const Expr& n) {
    return element_of(k, m, n);
  };
  problem.add_epilogue({{fold.stage}, element, fold_rows_of(k), columns_of(k), 1, 1, fold.lanes});
  problem.instance().launches.push_back(
      {routine, blocks_for(product(k.shape()), fold_threads * fold.lanes), fold_threads});
}

/// The term of a window. A constant factor that has one value for each tap and channel is packed at
/// compile time, with the channels last.
class WindowTerm {
 public:
  WindowTerm(Kernel& k, const Stage& stage) : reduction_(stage.reduction.value()) {
    const int last = k.rank() - 1;
    const Expr tap = axis_var(k.rank());
    const auto factors = ir::as_product(plain(axis_vars(k.rank()), tap));
    if (!factors || axes_in(factors->second, k.rank()) != Axes{last}) return;
    const Tensor weights =
        compute("packed", {product(reduction_.extents()), k.shape()[last]}, [&](const Index& i) {
          const Expr weight =
              ir::as_product(plain(with(Index(k.rank(), 0), last, i[1]), i[0])).value().second;
          return ir::as_conversion(weight, DType::f16)
              .value_or(ir::as_conversion(weight, DType::bf16).value_or(weight));
        });
    if (k.is_constant(weights) && product(weights.shape()) != 0) packed_ = k.precompute(weights);
  }

  [[nodiscard]] Expr operator()(const Index& at, const Expr& tap, const Expr& total) const {
    const Expr term = plain(at, tap);
    const auto factors = ir::as_product(term);
    if (!factors || reduction_.combiner != Combiner::sum)
      return combine(reduction_.combiner, total, term);
    const Expr weight =
        packed_ ? Halide::cast(term.type(), (*packed_)({tap, at.back()})) : factors->second;
    return term.type().bits() < 32 ? total + factors->first * weight
                                   : chained_mul_add(factors->first, weight, total);
  }

 private:
  [[nodiscard]] Expr plain(const Index& at, const Expr& tap) const {
    return ir::expand(reduction_.term(at, locate(tap, reduction_.extents())));
  }

  const Reduction& reduction_;
  std::optional<Tensor> packed_;
};

/// The axes of a scatter. An update's axis that goes straight to one of the output, with no say in
/// the others, is part of a slice. Only whole slices are sorted.
struct Slices {
  explicit Slices(const Stage& stage) {
    const Scattered& scatter = stage.scatter.value();
    const int rank = scatter.updates.rank();
    Index target;
    for (const Tensor& coordinate : scatter.target)
      target.push_back(ir::expand(coordinate(axis_vars(rank))));
    for (int axis = 0; axis < std::ssize(target); ++axis) {
      const Axes from = axes_in(target[axis], rank);
      const auto mentions = [&](const Expr& other) {
        return std::ranges::count(axes_in(other, rank), from[0]) > 0;
      };
      if (!ir::as_variable(target[axis]).empty() && std::ranges::count_if(target, mentions) == 1 &&
          scatter.updates.extent(from[0]) == stage.type.shape[axis]) {
        within[from[0]] = axis;
      } else {
        of_output.push_back(axis);
      }
    }
    for (int axis = 0; axis < rank; ++axis) {
      if (!within.contains(axis)) of_updates.push_back(axis);
    }
  }

  std::map<int, int> within;   ///< From the axes of the updates to those of the output.
  Axes of_updates, of_output;  ///< The axes that count the slices.
};

void add_sort(Problem& problem, const Dim& updates, const Dim& slices) {
  constexpr int radix = 256;
  constexpr int max_passes = 6;
  const Dim parts = min(ceil_div(updates, 4 * radix), radix);
  problem.add("updates", updates);
  problem.add("parts", parts);
  problem.add_scratch("entries", u64({2, updates, 2}));
  problem.add_scratch("histograms", u32({parts, radix}));
  Dim passes = 0;
  for (int pass = 0; pass < max_passes; ++pass) {
    const Dim is_needed = pass == 0 ? Dim(1) : min(max(slices - (int64_t{1} << 8 * pass), 0), 1);
    if (is_needed == 0) break;
    passes = passes + is_needed;
    for (const char* routine : {"fw_radix_count", "fw_radix_move"}) {
      problem.instance().launches.push_back({.routine = routine,
                                             .blocks = blocks_for(parts * is_needed),
                                             .threads = radix,
                                             .shared_bytes = (1 + radix / 32) * radix * 4,
                                             .step = pass});
    }
  }
  problem.add("passes", cast(DType::i32, dim_as(DType::i64, passes)));
}

}  // namespace

bool try_window(Kernel& k) {
  constexpr int max_taps = 1024;
  constexpr int max_unrolled = 49;
  const std::vector<const Stage*> anchors = find_anchors(k.trace(), k.results());
  if (anchors.size() != 1 || !anchors[0]->reduction || k.rank() == 0) return false;
  const Stage& stage = *anchors[0];
  const Reduction& reduction = stage.reduction.value();
  const Dim taps = product(reduction.extents());
  const int limit = find_windowed(stage) != nullptr ? max_taps : max_unrolled;
  if (!taps.is_constant() || taps.value() > limit || runs_along_memory(stage) ||
      !reads_only_arguments(k.trace(), ir::expand(reduction.term(axis_vars(k.rank())))) ||
      !has_plain_epilogue(k, anchors)) {
    return false;
  }

  const WindowTerm term(k, stage);
  // A small output gets shorter vectors, and so more threads.
  int max_lanes =
      std::max(k.knob("thread_bytes", {16, 4, 8, 32}) / size_of(k.results()[0].dtype()), 1);
  while (max_lanes > 2 && (8192 * max_lanes - product(k.shape())).is_nonnegative()) max_lanes /= 2;
  instantiate(k, [&](Problem& problem) {
    problem.add("taps", taps);
    add_fold(problem,
             {&stage,
              problem.lanes_for(columns_of(k), std::min(max_lanes, 8)),
              taps.value() <= max_unrolled ? std::max(static_cast<int>(taps.value()), 1) : 4,
              {},
              [&](const Index&) { return identity_of(reduction.combiner, stage.type.dtype); },
              term},
             "fw_window");
  });
  return true;
}

bool try_scatter(Kernel& k) {
  const std::vector<const Stage*> stages = k.stages_in_use();
  const auto found =
      std::ranges::find_if(stages, [](const Stage* each) { return each->scatter.has_value(); });
  if (found == stages.end() || !has_plain_epilogue(k, {*found})) return false;
  const Stage& stage = **found;
  const Scattered& scatter = stage.scatter.value();
  const auto is_plain = [&](const Tensor& x) {
    return reads_only_arguments(k.trace(), ir::expand(x(axis_vars(x.rank()))));
  };
  if (!std::ranges::all_of(joined(scatter.target, {scatter.initial, scatter.updates}), is_plain))
    return false;

  const Slices slices(stage);
  const Shape counted = only(scatter.updates.shape(), slices.of_updates);
  // The sort counts in 32 bits. The bound that holds for all tensors covers a single axis.
  if (counted.size() > 1 && !k.trace().when(INT32_MAX - product(counted))) return false;
  const auto slice_of = [&](const Index& at) {
    Expr flat = literal(DType::i64, 0);
    for (const int axis : slices.of_output) flat = flat * k.shape()[axis] + at[axis];
    return cast(DType::u64, flat);
  };
  const auto update_at = [&](const Expr& update, const Index& output) {
    Index at(scatter.updates.rank());
    const Index coordinates = locate(update, counted);
    for (size_t i = 0; i < coordinates.size(); ++i) at[slices.of_updates[i]] = coordinates[i];
    for (const auto& [from, to] : slices.within) at[from] = output[to];
    return at;
  };
  const auto merge = [&](const Index& at, const Expr& update, const Expr& old) {
    return scatter.merge(old, scatter.updates(update_at(update, at)));
  };

  instantiate(k, [&](Problem& problem) {
    add_sort(problem, product(counted), product(only(k.shape(), slices.of_output)));
    problem.constant("overwrites", !scatter.merged.defined());
    FunctorLowering lowering = problem.lowering(1, counted);
    const Index update = update_at(lowering.coordinate("update", 0, false), Index(k.rank(), 0));
    Index target;
    for (const Tensor& coordinate : scatter.target) target.push_back(coordinate(update));
    problem.add("target", lowering.lower(ir::expand(slice_of(target)))[0], {"update"});
    FunctorLowering own = problem.lowering();
    problem.add("slice", own.lower(slice_of(element_of(k, own)))[0], {"m", "n"});
    const bool has_vectors = std::ranges::count(slices.of_output, k.rank() - 1) == 0;
    add_fold(problem,
             {&stage, has_vectors ? problem.lanes_for(columns_of(k)) : 1, 4, counted,
              scatter.initial, merge},
             "fw_scatter");
  });
  return true;
}

}  // namespace fusewright::gpu
