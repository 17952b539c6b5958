// The passes of `lower_launches`, and what they share.
#pragma once

#include <Halide.h>

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <fusewright/schedules/lowering/launches.h>

namespace fusewright::gpu {

using Halide::Expr;
using Halide::Internal::ForType;
using Halide::Internal::Stmt;

/// The `let`s in scope. Lowering gives each a name of its own, so a later one may replace it.
class Lets {
 public:
  void bind(const std::string& name, const Expr& value) { values_[name] = close(value); }
  /// `value` with all of them substituted. It shares its common parts.
  [[nodiscard]] Expr close(const Expr& value) const;

 private:
  std::map<std::string, Expr> values_;
};

/// The names of the buffers that something touches.
struct Accesses {
  std::set<std::string> read, written;

  void add(const Accesses& other);
  bool operator==(const Accesses&) const = default;
};
Accesses accesses_of(const Stmt& statement);
Accesses accesses_of(const Expr& value);

bool has_loop(const Stmt& statement, ForType kind);
Expr int_variable(const std::string& name);

/// One loop over `count`, with `index` for its variable.
struct Flat {
  Expr count;
  Stmt body;
};

/// Makes one loop of `loop` and of those of its kind that only lets and conditions part from it.
/// `limit` gives a bound on a closed extent that holds for all iterations, or nothing; then that
/// loop stays as it is.
Flat flatten(const Stmt& loop, const Expr& index, Lets lets,
             const std::function<Expr(const Expr&)>& limit);

/// Memory that each resident block needs, of a size that is not constant. It lies in global memory.
struct Slice {
  std::string name;
  Expr bytes;
};

/// The work of a block as phases, each one `GPUThread` loop over `thread_variable` with a constant
/// extent. Between them are only lets, conditions, serial loops and allocations.
struct Phases {
  Stmt body;
  int threads = 1;
  std::vector<Slice> slices;
};
Phases make_phases(const Stmt& block, const Lets& lets);

/// Halide sizes a block's stage in `MemoryType::Register` for all its threads. This gives each
/// thread its own share, and turns a read of another's share into a shuffle.
Stmt divide_registers(const Stmt& phases, const Lets& lets, int warp);

/// An index into an array that is known to be small, in 32 bits.
Expr narrow_index(const Expr& index);

/// What one thread does: each phase becomes a condition, after a barrier where it needs one. The
/// result may be run again, for another block.
Stmt place_barriers(const Stmt& phases, const std::vector<Slice>& slices);

}  // namespace fusewright::gpu
