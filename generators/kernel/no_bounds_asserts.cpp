// Halide asserts that each buffer covers what interval analysis says is touched. Over a fused loop
// that can be far more than is, and the assertion is then false. `no_asserts` drops it only at the
// end of lowering. Until then the simplifier takes it for a fact, and may delete a loop that runs.
//
// Lowering has no earlier hook, so this takes the place of the function in libHalide that makes
// assertions. Link it only into programs of our own, since it does so for the whole process.
#include <fusewright/generators/kernel/no_bounds_asserts.h>

#include <Halide.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

static bool keeps_all = false;

void fusewright::keep_bounds_asserts() { keeps_all = true; }

namespace Halide::Internal {

[[gnu::visibility("default")]] Stmt AssertStmt::make(Expr condition, Expr message) {
  constexpr std::array<std::string_view, 3> from_intervals{"halide_error_access_out_of_bounds",
                                                           "halide_error_explicit_bounds_too_small",
                                                           "halide_error_storage_bound_too_small"};
  const auto* error = message.as<Call>();
  const bool is_dropped =
      !keeps_all && error != nullptr && std::ranges::count(from_intervals, error->name) > 0;
  auto* node = new AssertStmt;
  node->condition = is_dropped ? const_true() : std::move(condition);
  node->message = std::move(message);
  return node;
}

}  // namespace Halide::Internal
