#include <random>

#include "support.h"

namespace fusewright::test {
namespace {

TEST_SUITE("dsl") {
  TEST_CASE("dims that are equal for all sizes compare equal") {
    const Dim a = "a";
    const Dim b = "b";
    CHECK((a + b) * (a - b) == a * a - b * b);
    CHECK(a * 432 / 27 == 16 * a);
    CHECK((a * b * 12) / (b * 4) == 3 * a);
    CHECK((a * b + a) / (b + 1) == a);
    CHECK((2 * a + 1) / 2 == a);
    CHECK(max(a + 1, 0) == a + 1);
    CHECK(broadcast(a, broadcast(b, a)) == broadcast(a, b));
    CHECK(broadcast(a, 3) == 3);
    CHECK(min(min(a, 50), 10) == min(a, 10));
    CHECK(min(a, INT64_MAX) == a);
    CHECK(a != b);
  }

  TEST_CASE("dims print as they would be written") {
    CHECK(to_string(Dim("seq") * 12 - 1) == "12 * seq - 1");
    CHECK(to_string((Dim("h") + 1) / 2) == "((h + 1) / 2)");
    CHECK(to_string(f32({"past + 1", 3})) == R"(f32["past + 1", 3])");
  }

  TEST_CASE("simplifying never changes the value of a dim") {
    std::mt19937 random(7);
    const auto floor_divide = [](int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); };
    for (int trial = 0; trial < 500; ++trial) {
      const int64_t a = random() % 9;
      const int64_t b = random() % 9;
      std::vector<std::pair<Dim, int64_t>> pool{{"a", a}, {"b", b}, {-3, -3}, {2, 2}};
      for (int step = 0; step < 6; ++step) {
        const auto [x, u] = pool[random() % pool.size()];
        const auto [y, v] = pool[random() % pool.size()];
        const int64_t divisor = 1 + random() % 4;
        const std::vector<std::pair<Dim, int64_t>> choices{
            {x + y, u + v},
            {x - y, u - v},
            {x * "a", u * a},
            {min(x, y), std::min(u, v)},
            {max(x, y), std::max(u, v)},
            {x / divisor, floor_divide(u, divisor)},
            {x / (Dim("b") + 1), floor_divide(u, b + 1)}};
        const auto& [dim, value] = pool.emplace_back(choices[random() % choices.size()]);
        REQUIRE(dim.substitute({{"a", a}, {"b", b}}) == value);
        REQUIRE_FALSE((value < 0 ? dim.is_nonnegative() : dim.is_negative()));
      }
    }
  }

  TEST_CASE("a minimum is negative if any operand is") {
    CHECK(min(min(64 - Dim("m"), Dim("n") - 8), -3).is_negative());
    CHECK_FALSE(max(64 - Dim("m"), -3).is_negative());
  }

  TEST_CASE("a sum with quotients is nonnegative only if it is so for all sizes") {
    const Dim h = "h";
    CHECK((2 * ceil_div(h, 2) - h).is_nonnegative());
    CHECK((h - 3 * (h / 3)).is_nonnegative());
    std::mt19937 random(3);
    const auto small = [&] { return static_cast<int64_t>(random() % 9) - 4; };
    const auto quotient = [&](const Dim& x) { return (x + small()) / (small() + 5); };
    int proven = 0;
    for (int trial = 0; trial < 3000; ++trial) {
      const Dim dim =
          small() * quotient(h) + small() * quotient(quotient(h)) + small() * h + small();
      if (!dim.is_nonnegative()) continue;
      ++proven;
      for (int size = 0; size < 100; ++size) REQUIRE(dim.substitute({{"h", size}}).value() >= 0);
    }
    CHECK(proven > 500);
  }

  TEST_CASE("of two formulas that are equal, a min or a max keeps one") {
    const Dim h = "h";
    const Dim halves = h / 2 + (h + 1) / 2;
    CHECK(min(min(halves, 100), h).substitute({{"h", 7}}) == 7);
    CHECK(max(max(halves, "w"), h).substitute({{"h", 7}, {"w", 2}}) == 7);
  }

  TEST_CASE("a graph's guards imply weaker conditions on the same symbols") {
    const Dim h = "h";
    Graph g;
    g.add_guard({h - 3, "too short"});
    g.add_guard({Dim("w") - Dim("found") - 1, "too many"});
    CHECK(g.implies(h - 1));
    CHECK(!g.implies(h - 4));
    CHECK(!g.implies(Dim("w") - 1));
  }

  TEST_CASE("a size that overflows is refused") {
    CHECK_CONTAINS(error_of([] { product({INT32_MAX, INT32_MAX, INT32_MAX}); }), "overflows");
  }
}

}  // namespace
}  // namespace fusewright::test
