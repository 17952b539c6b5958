#include <memory>
#include <sstream>

#include <fusewright/generators/kernel/loop_passes.h>
#include <fusewright/generators/kernel/peel_offsets.h>
#include <fusewright/generators/kernel/vector_passes.h>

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

  TEST_CASE("a division takes along the lets that it needs") {
    const Expr value = Let::make("t", variable("i") + 1, variable("t") / variable("n"));
    const Stmt body = outer_body(value);
    REQUIRE(body.as<LetStmt>() != nullptr);
    CHECK(equal(body.as<LetStmt>()->value, value));
  }

  TEST_CASE("an index loses the divisions that cancel, and keeps the other remainders") {
    const auto recombined = [](const Expr& index) {
      const Stmt store = Store::make("a", 0, index, {}, const_true(), {});
      const Stmt mutated = std::unique_ptr<IRMutator>(recombine_indices())->mutate(store);
      return mutated.as<Store>()->index;
    };
    const Expr row = variable("row");
    const Expr width = (variable("w") + 1) / 2;
    const Expr divisor = Halide::max(width, 1);
    const Expr pixel = row / divisor * (width * 8) + row % divisor * 8;
    CHECK(equal(simplify(recombined(pixel)), row * 8));
    CHECK(equal(simplify(recombined(Let::make("row", variable("i"), pixel))), variable("i") * 8));

    const Expr phase = variable("i") % Halide::max(variable("n") - 1, 1);
    const Expr both = substitute({{"n", 1}, {"i", 5}, {"row", 3}}, recombined(pixel + phase));
    CHECK(as_const_int(simplify(both)) == 24);
  }

  TEST_CASE("an address gives up its constant, through lets, conversions and products") {
    const auto wide = [](const Expr& x) { return Halide::cast<int64_t>(x); };
    const auto peeled = [](const Expr& index) {
      const Expr load = Load::make(Halide::Float(32), "a", index, {}, {}, const_true(), {});
      const std::unique_ptr<IRMutator> pass(peel_offsets());
      return substitute_in_all_lets(pass->mutate(Let::make("t", variable("x") + 2, load)))
          .as<Load>()
          ->index;
    };
    const Expr index = peeled(wide(variable("t")) * 144 + wide((variable("c") + 1) * 8));
    REQUIRE(index.as<Add>() != nullptr);
    CHECK(as_const_int(index.as<Add>()->b) == 296);
    CHECK(as_const_int(simplify(substitute({{"x", 5}, {"c", 3}}, index))) == 7 * 144 + 32);

    // What is left of a sum in 32 bits may not fit them.
    const Expr sum = peeled(wide(Add::make(Add::make(variable("i"), -9), variable("j"))));
    CHECK(as_const_int(simplify(substitute({{"i", INT32_MAX}, {"j", 9}}, sum))) == INT32_MAX);
    CHECK(peeled(wide(variable("t")) * INT32_MAX).as<Mul>() != nullptr);
  }

  TEST_CASE("a store of a fixed number of first lanes needs no mask") {
    const Expr lanes = Ramp::make(0, 1, 8);
    const auto has_mask = [&](const Expr& mask) {
      const std::unique_ptr<IRMutator> pass(narrow_masked_stores());
      const Stmt store = pass->mutate(Store::make("a", lanes, lanes, {}, mask, {}));
      return store.as<Store>() != nullptr;
    };
    CHECK(!has_mask(lanes < 7));
    CHECK(has_mask(lanes < variable("n")));
    CHECK(has_mask(lanes % 4 < 2));
  }

  TEST_CASE("a loop ends at a count that a stage has computed, if that guards all of its body") {
    const Expr count = Load::make(Halide::Int(32), "count", 0, {}, {}, const_true(), {});
    const auto store = [](const char* name, const Expr& index) {
      return Store::make(name, variable("n"), index, {}, const_true(), {});
    };
    const Expr guard = Halide::cast<uint32_t>(variable("j")) < Halide::cast<uint32_t>(count);
    const auto is_trimmed = [&](const Stmt& producer, const Stmt& second) {
      const Stmt rows = loop("j", Block::make(IfThenElse::make(guard, store("a", 0)), second));
      Stmt all =
          Allocate::make("count", Halide::Int(32), Halide::MemoryType::Stack, {1}, const_true(),
                         Block::make(ProducerConsumer::make_produce("count", producer),
                                     ProducerConsumer::make_consume("count", rows)));
      for (IRMutator* pass : {forward_scalars(), trim_guarded_loops()})
        all = std::unique_ptr<IRMutator>(pass)->mutate(all);
      return (std::ostringstream() << all).str().find("if (") == std::string::npos;
    };
    const Stmt guarded = IfThenElse::make(guard, store("b", 0));
    CHECK(is_trimmed(store("count", 0), guarded));
    CHECK(!is_trimmed(store("count", 0), store("b", 0)));
    CHECK(!is_trimmed(loop("i", store("count", 0)), guarded));
  }
}

}  // namespace
}  // namespace fusewright::test
