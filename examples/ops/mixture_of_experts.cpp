// A mixture of experts with top-k routing, as in Mixtral. Each token goes through the SwiGLU of the
// k experts with the highest logits, and their results are weighted by a softmax of those.
//
// Each token reads its own experts' weights. The compiler sorts the tokens by expert.
#include <fusewright/dsl/op.h>

namespace fusewright {
namespace {

struct MixtureOfExperts {
  int64_t k = 2;
  void attributes(Attributes& a) { a.integer("k", k); }

  /// [token, j]: the expert with the j-th highest logit. Of equal ones the earlier comes first.
  [[nodiscard]] Tensor top_k(const Tensor& logits) const {
    const Dim& experts = logits.extent(1);
    const Tensor ahead = sum("ahead", joined(logits.shape(), {experts}), {2}, [&](const Index& i) {
      const auto [own, other] = std::pair(logits({i[0], i[1]}), logits({i[0], i[2]}));
      return cast(DType::i32, other > own || (other == own && i[2] < i[1]));
    });
    return sum("chosen", {logits.extent(0), k, experts}, {2}, [&](const Index& i) {
      return Halide::select(ahead({i[0], i[2]}) == i[1], i[2], 0);
    });
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& router, const Tensor& gate,
                                 const Tensor& up, const Tensor& down) const {
    require(x.rank() == 2 && gate.rank() == 3,
            "takes x[tokens, width] and gate[experts, width, hidden]");
    const auto [tokens, width] = std::pair(x.extent(0), x.extent(1));
    const auto [experts, hidden] = std::pair(gate.extent(0), gate.extent(2));
    require(k > 0, "k cannot be {}", k);
    require_at_least(experts, k, "there are fewer than k experts");
    require_shape(router, {width, experts}, "the router must be [width, experts]");
    for (const Tensor& each : {gate, up})
      require_shape(each, {experts, width, hidden}, "gate and up must be [experts, width, hidden]");
    require_shape(down, {experts, hidden, width}, "down must be [experts, hidden, width]");

    const Tensor logits = sum("logits", {tokens, experts, width}, {2}, [&](const Index& i) {
      return x({i[0], i[2]}) * router({i[2], i[1]});
    });
    const Tensor chosen = top_k(logits);
    const auto expert = [&](const Index& i) {
      return Halide::clamp(chosen({i[0], i[1]}), 0, experts - 1);
    };
    // The index of a term is [token, j, column, depth].
    const auto project = [&](const char* name, const Body& input, const Tensor& weights) {
      return sum(name, {tokens, k, weights.extent(2), weights.extent(1)}, {3},
                 [&](const Index& i) { return input(i) * weights({expert(i), i[3], i[2]}); });
    };
    const Body token = [&](const Index& i) { return x({i[0], i[3]}); };
    const auto [g, u] = std::pair(project("gate", token, gate), project("up", token, up));
    const Tensor h =
        compute("h", g.shape(), [&](const Index& i) { return g(i) * math::sigmoid(g(i)) * u(i); });
    const Tensor out = project("down", [&](const Index& i) { return h(without(i, {2})); }, down);

    const Tensor shares = softmax("shares", compute("top", chosen.shape(), [&](const Index& i) {
                                    return logits({i[0], expert(i)});
                                  }));
    return sum("y", out.shape(), {1},
               [&](const Index& i) { return shares({i[0], i[1]}) * out(i); });
  }
};

const Op<MixtureOfExperts> mixture_of_experts{
    {.name = "mixture_of_experts",
     .onnx = "example::MixtureOfExperts",
     .operands = {"input", "router", "gate", "up", "down"},
     .examples = {
         {{f32({"t", 8}), f32({8, 4}), f32({4, 8, 20}), f32({4, 8, 20}), f32({4, 20, 8})}}}}};

}  // namespace
}  // namespace fusewright
