#include <memory>

#include <fusewright/generators/kernel/loop_passes.h>

#include "support.h"

namespace fusewright::test {
namespace {

using namespace Halide::Internal;
using Halide::Expr;

Expr variable(const char* name) { return Variable::make(Halide::Int(32), name); }

Stmt loop(const char* name, const Stmt& body) {
  return For::make(name, 0, 9, ForType::Serial, Halide::Partition::Never, Halide::DeviceAPI::None,
                   body);
}

/// The body of the loop over i, once `value` has been hoisted from that over j inside it.
Stmt outer_body(const Expr& value) {
  const std::unique_ptr<IRMutator> pass(hoist_divisions());
  return pass->mutate(loop("i", loop("j", Halide::Internal::Evaluate::make(value))))
      .as<For>()
      ->body;
}

TEST_SUITE("generators") {
  TEST_CASE("a division leaves the loops in which it does not change") {
    const Expr quotient = variable("i") / variable("n");
    const Stmt body = outer_body(quotient * variable("j") + quotient);
    const auto* let = body.as<LetStmt>();
    REQUIRE(let != nullptr);
    CHECK(equal(let->value, quotient));
    CHECK(let->body.as<For>() != nullptr);

    CHECK(outer_body(variable("j") / variable("n")).as<For>() != nullptr);
    CHECK(outer_body(Let::make("t", variable("j"), variable("i") % variable("t"))).as<For>() !=
          nullptr);
  }
}

}  // namespace
}  // namespace fusewright::test
