#include <fusewright/schedules/softmax_attention.h>

#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>

namespace fusewright {

std::optional<SoftmaxAttention> SoftmaxAttention::match(Kernel& k, const Stage& first,
                                                        const Stage& second) {
  const auto miss = [&](const char* reason) {
    k.add_note(fmt::format("it is not flash attention, and skips no masked block: {}", reason));
    return std::nullopt;
  };
  // The operand is expanded again here, so that the read of the softmax can be seen.
  const int last = k.rank() - 1;
  const Index at = axis_vars(k.rank());
  const Expr key = axis_var(k.rank());
  const Expr weight = ir::placeholder(DType::f32, "weight");
  const Stage* softmax = nullptr;
  bool in_place = true;
  const auto find_softmax = [&](const ir::Read& read) {
    const Stage* stage = k.trace().find_stage(read.source);
    if (stage == nullptr || !stage->softmax) return Expr();
    in_place = in_place && (softmax == nullptr || softmax == stage) &&
               stage->type.shape == first.type.shape && stage->softmax->axis == last &&
               (first.type.shape[last] == 1 ||
                ir::as_variable(read.index.back()) == ir::as_variable(key)) &&
               is_identity(with(read.index, last, at[last]), stage->type.shape);
    softmax = stage;
    return cast(stage->type.dtype, weight);
  };
  const auto term =
      ir::as_product(ir::expand(second.reduction.value().term(at, {key}), find_softmax));
  if (!term || softmax == nullptr || !in_place)
    return miss("its weights do not come from `softmax` or `declare_softmax` along the keys");
  const WeightUse use =
      use_of_weight(as_contraction(second).value().lhs_first ? term->first : term->second, weight);
  if (use == WeightUse::other) return miss("its weights are changed after the softmax");
  if (first.type.dtype != DType::f32 || second.type.dtype != DType::f32)
    return miss("its products are not summed in f32");

  const SoftmaxAttention attention(first, softmax->softmax.value(), use);
  const auto [masked, score] = attention.logit(at);
  for (const Expr& value : {masked, score, attention.sink(without(at, {last})).value_or(0)}) {
    if (!std::ranges::all_of(ir::reads_in(value), &ir::Read::from_buffer))
      return miss("its logits depend on another reduction");
  }
  return attention;
}

Expr SoftmaxAttention::product_value() { return ir::placeholder(DType::f32, "product"); }

Logit SoftmaxAttention::logit(const Index& at, const Expr& product, double limit) const {
  const auto first = [&](const ir::Read& read) {
    return read.source == first_->func.name() ? product : Expr();
  };
  return split_logit(ir::expand(softmax_->logits(at), first), product_value(), limit);
}

std::optional<Expr> SoftmaxAttention::sink(const Index& row) const {
  return softmax_->sink ? std::optional(ir::expand((*softmax_->sink)(row))) : std::nullopt;
}

Expr SoftmaxAttention::is_empty(const Expr& total) const {
  if (use_ == WeightUse::nan_to_zero) return !(total > 0);
  return softmax_->zero_if_masked ? total == 0 : Expr(first_->type.shape.back()) == 0;
}

int count_shared_heads(const Stage& product) {
  const int rank = product.type.rank();
  if (rank < 3 || !product.type.shape[rank - 3].is_constant()) return 1;
  const int64_t heads = product.type.shape[rank - 3].value();
  const Contraction form = as_contraction(product).value();
  const auto rhs_of = [&](int head) {
    const Index at = with(axis_vars(rank), rank - 3, head);
    return ir::simplified(form.factors(product, at, {axis_var(rank)}).second);
  };
  constexpr int most = 64;
  int run = 1;
  while (run < heads && run < most && ir::same_index({rhs_of(0)}, {rhs_of(run)})) ++run;
  for (int head = run; run > 1 && head < heads; ++head) {
    if (!ir::same_index({rhs_of(head)}, {rhs_of(head / run * run)})) return 1;
  }
  return heads % run == 0 ? run : 1;
}

}  // namespace fusewright
