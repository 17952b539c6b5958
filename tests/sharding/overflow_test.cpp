#include <fusewright/dsl/op.h>
#include <fusewright/sharding/discover.h>

#include "support.h"

namespace fusewright::test {
namespace {

/// h[t] = e^rate[t] h[t - 1] + u[t], which is linear in u and soon overflows on large rates.
struct Recurrence {
  [[nodiscard]] Tensor algorithm(const Tensor& u, const Tensor& rate) const {
    require_shape(rate, u.shape(), "the rates must have the shape of u");
    Halide::Func h = stage("h");
    h(axis_var(0)) = u({axis_var(0)});
    const Expr t = domain({max(u.extent(0) - 1, 0)}).x + 1;
    h(t) += math::exp(rate({t}) * rate({t})) * h(t - 1);
    return {h, u.type()};
  }
};

const Op<Recurrence> recurrence_op{
    {.name = "test_recurrence", .examples = {{{f32({"n"}), f32({"n"})}}}}};

TEST_SUITE("sharding") {
  TEST_CASE("made-up inputs that overflow do not refute a true strategy") {
    const auto valid = sharding::discover_strategies("test_recurrence", {{12}, {12}}).valid;
    const std::string text = fmt::format("{}", fmt::join(valid, "; "));
    CHECK_CONTAINS(text, "P(sum), R -> P(sum)");
    CHECK(text.find("S(0), S(0)") == std::string::npos);
  }

  TEST_CASE("an image needs no batch dim") {
    CHECK(sharding::discover_strategies("torch.nn.functional.max_pool2d", {{3, 4, 6}}).use.output ==
          Shape{3, 2, 3});
  }
}

}  // namespace
}  // namespace fusewright::test
