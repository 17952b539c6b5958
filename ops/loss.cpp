#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

/// The operands are [batch, classes, …], the class of each of [batch, …], and optionally a weight
/// for each class. A mean is over the weights of the targets that are not ignored.
struct NllLoss {
  std::string reduction = "mean";
  int64_t ignore_index = INT64_MIN;
  void attributes(Attributes& a) {
    a.choice("reduction", reduction, {"mean", "sum", "none"});
    a.integer("ignore_index", ignore_index);
  }

  [[nodiscard]] Value lower(Value log_probabilities, Value targets,
                            std::optional<Value> weights) const {
    const DType dtype = log_probabilities.dtype();
    require(log_probabilities.rank() == targets.rank() + 1 && targets.rank() > 0,
            "targets of {} do not fit scores of {}", targets.shape(), log_probabilities.shape());
    require(is_integer(targets.dtype()), "the targets are {} but must be integers", targets.type());
    const Value given =
        cast(broadcast_to(targets, without(log_probabilities.shape(), {1})), DType::i64);
    const Value ignored = equal(given, scalar(given.graph(), ignore_index));
    const Value classes = where(ignored, scalar_like(given, 0), given);
    const Value picked = cast(
        reshape(gather_elements(log_probabilities, expand_dims(classes, 1), 1), classes.shape()),
        widen(dtype));
    const Value zero = scalar_like(picked, 0);
    const Value weight =
        weights ? cast(gather(*weights, classes), picked.dtype()) : scalar_like(picked, 1);

    Value loss = where(ignored, zero, -picked * weight);
    if (reduction != "none") loss = sum(loss);
    if (reduction == "mean") loss = loss / sum(where(ignored, zero, weight));
    return cast(loss, dtype);
  }
};

const Op<NllLoss> nll_loss_op{{.name = "nll_loss",
                               .onnx = "NegativeLogLikelihoodLoss",
                               .operands = {"input", "targets", "weights"},
                               .examples = {{{f32({"n", 5}), i64({"n"}), f32({5})}}}}};

/// The results are the loss and the log-probabilities.
struct CrossEntropy : NllLoss {
  [[nodiscard]] std::vector<Value> lower(Value scores, Value targets,
                                         std::optional<Value> weights) const {
    const Value log_probabilities = log_softmax(scores, 1);
    return {NllLoss::lower(log_probabilities, targets, weights), log_probabilities};
  }
};

const Op<CrossEntropy> cross_entropy_op{
    {.name = "cross_entropy",
     .onnx = "SoftmaxCrossEntropyLoss",
     .operands = {"input", "targets", "weights"},
     .examples = {{{f32({2, 5, "n"}), i32({2, "n"})}, {{"reduction", "none"}}}}}};

}  // namespace
}  // namespace fusewright
