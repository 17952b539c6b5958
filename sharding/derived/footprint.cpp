#include <fusewright/sharding/derived/footprint.h>

#include <algorithm>
#include <ranges>

#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/score.h>

namespace fusewright::sharding {

Expr Footprint::fresh(const Span& range) {
  const std::string name = fmt::format("term{}", ranges.size());
  ranges.emplace(name, range);
  return ir::placeholder(DType::i32, name);
}

/// The offsets from the position at which a key may be unmasked, if they are few.
std::optional<Span> Footprint::band_of(const Stage& softmax, const Index& at) const {
  const SoftmaxOf& form = softmax.softmax.value();
  const Dim& keys = softmax.type.shape[form.axis];
  if (!keys.is_constant()) return std::nullopt;
  const Expr product = ir::placeholder(DType::f32, "product");
  const Expr key = position_ + ir::placeholder(DType::i32, "offset");
  const Expr logit = ir::expand(form.logits(with(at, form.axis, key)), [&](const ir::Read& read) {
    const Stage* source = trace_.find_stage(read.source);
    return source != nullptr && source->reduction ? cast(source->type.dtype, product) : Expr();
  });
  const Expr masked = split_logit(logit, product).masked;
  const auto is_masked = [&](int first, int last) {
    return ir::is_never(ir::simplified(!ir::holds_throughout(masked, {{"offset", {first, last}}})));
  };
  constexpr int far = 1 << 24;
  const auto offsets = std::views::iota(1 - far, far);
  const auto first =
      std::ranges::partition_point(offsets, [&](int each) { return is_masked(-far, each + 1); });
  const auto last =
      std::ranges::partition_point(offsets, [&](int each) { return !is_masked(each, far); });
  if (first == offsets.begin() || last == offsets.end() || first >= last) return std::nullopt;
  return Span{*first, *last};
}

/// The same for a sum whose terms are weighted by such a softmax.
std::optional<Span> Footprint::band_of_terms(const Reduction& reduction, const Index& at) const {
  if (reduction.combiner != Combiner::sum || reduction.axes.size() != 1) return std::nullopt;
  const Expr key = ir::placeholder(DType::i32, "key");
  const Expr weight = ir::placeholder(DType::f32, "weight");
  std::optional<Span> band;
  int softmaxes = 0;
  const auto term = ir::as_product(ir::expand(reduction.term(at, {key}), [&](const ir::Read& read) {
    const Stage* source = trace_.find_stage(read.source);
    if (source == nullptr || !source->softmax) return Expr();
    ++softmaxes;
    if (ir::same_index({read.index[source->softmax->axis]}, {key}))
      band = band_of(*source, read.index);
    return cast(source->type.dtype, weight);
  }));
  const auto is_weight = [&](const Expr& x) {
    return use_of_weight(x, weight) != WeightUse::other;
  };
  return softmaxes == 1 && term && (is_weight(term->first) || is_weight(term->second))
             ? band
             : std::nullopt;
}

Expr Footprint::over_band(const Span& band, const Dim& keys,
                          const std::function<Expr(const Expr&)>& term) {
  const Expr key = position_ + fresh(band);
  const Expr value = expand(term(key));
  return Halide::select(key >= 0 && key < keys, value, number(value, 0));
}

Expr Footprint::resolve(const Stage& stage, const Index& at) {
  if (const std::optional<Span> band = stage.softmax ? band_of(stage, at) : std::nullopt) {
    // Only the reads count here, so any arithmetic that keeps them all will do.
    const SoftmaxOf& form = stage.softmax.value();
    const auto logit = [&](const Expr& key) {
      return widen(form.logits(with(at, form.axis, key)));
    };
    const Expr own = expand(logit(at[form.axis]));
    const Expr all = own / over_band(*band, stage.type.shape[form.axis], logit);
    return cast(stage.type.dtype,
                form.sink ? all / expand((*form.sink)(without(at, {form.axis}))) : all);
  }
  if (!stage.reduction) {
    is_opaque |= stage.func.has_update_definition() || stage.scan;
    return {};
  }
  const Reduction& reduction = stage.reduction.value();
  if (const std::optional<Span> band = band_of_terms(reduction, at)) {
    return over_band(*band, reduction.extents()[0],
                     [&](const Expr& key) { return reduction.term(at, {key}); });
  }
  Index variables;
  for (const Dim& extent : reduction.extents()) variables.push_back(fresh({0, extent}));
  return cast(stage.type.dtype, expand(reduction.term(at, variables)));
}

Expr Footprint::expand(const Expr& value) {
  return ir::expand(value, [&](const ir::Read& read) {
    const Stage* stage = trace_.find_stage(read.source);
    return stage == nullptr || stage == leaf_ ? Expr() : resolve(*stage, read.index);
  });
}

bool Footprint::find_windows(const Expr& value, std::map<std::string, Window>& windows) const {
  std::set<std::string> still;
  for (const ir::Read& read : ir::reads_in(value)) {
    bool moves = false;
    for (int axis = 0; axis < std::ssize(read.index); ++axis) {
      if (!ir::variables_in(read.index[axis]).contains(ir::as_variable(position_))) continue;
      const auto at = [&](const Expr& position) {
        return ir::substitute(ir::unclamped(read.index[axis]), {position_}, {position});
      };
      const int64_t stride =
          ir::as_integer(ir::simplified(at(position_ + 1) - at(position_))).value_or(0);
      const auto bounds = ir::bounds_within(ir::simplified(at(0)), ranges);
      if (stride <= 0 || !bounds) return false;
      const auto [least, most] = *bounds;
      Window& window = windows.try_emplace(read.source, axis, stride, least, most).first->second;
      if (window.axis != axis || window.stride != stride) return false;
      window = {axis, stride, std::min(window.least, least), std::max(window.most, most)};
      moves = true;
    }
    if (!moves) still.insert(read.source);
  }
  return !is_opaque && std::ranges::none_of(
                           still, [&](const std::string& name) { return windows.contains(name); });
}

Tensor as_whole(const Tensor& part, const Shape& whole, int axis, const Dim& start) {
  return compute("whole", whole,
                 [&](const Index& i) { return part(with(i, axis, i[axis] - start)); });
}

}  // namespace fusewright::sharding
