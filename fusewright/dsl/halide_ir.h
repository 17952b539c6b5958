// Reading and editing Halide's IR. `Halide::Internal` changes between releases, so the compiler
// reads and edits it only behind this header, in `seal`, and in `evaluate_symbolically`.
#pragma once

#include <Halide.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <fusewright/dsl/tensor.h>

namespace fusewright::ir {

/// A Func with exactly this name. Halide's constructor would add a process-wide count.
Halide::Func func_named(const std::string& name);

Expr load(const Halide::Parameter& buffer, const Index& index);

/// Like `select` on a scalar condition, but evaluates only the side that it takes.
Expr branch(const Expr& condition, const Expr& then, const Expr& otherwise);

/// `value`, after a hint that `buffer` will soon be read at `index`. Halide's own directive works
/// out its region before loops are unrolled, and so would fetch for every part of a join.
Expr with_prefetch(const Halide::Parameter& buffer, const Index& index, const Expr& value);

/// A read of a buffer argument or of a Func.
struct Read {
  std::string source;
  Index index;
  bool from_buffer = false;
};

/// Gives the value to use for a read of a Func, or an undefined Expr to leave it to `expand`.
using Resolver = std::function<Expr(const Read&)>;

/// `value` with every Func that is inlined, and every `let`, substituted into it. The result
/// shares its common parts, so it stays small; the functions below walk each part once.
Expr expand(const Expr& value, const Resolver& resolver = {});

/// The distinct reads in an expanded value, those inside indices included.
std::vector<Read> reads_in(const Expr& value);
/// The read that an expanded value is, if it is nothing more.
std::optional<Read> as_read(const Expr& value);
/// The loop and reduction variables in an expanded value.
std::set<std::string> variables_in(const Expr& value);
/// The variable that `value` is, or "" if it is anything more.
std::string as_variable(const Expr& value);
std::optional<std::pair<Expr, Expr>> as_product(const Expr& value);
/// The arithmetic in an expanded value, not counting that on coordinates alone.
int count_operations(const Expr& value);

/// Whether two expanded values are the same, once each buffer of `a` is called as `renamed` says.
bool same_value(const Expr& a, const Expr& b, const std::map<std::string, std::string>& renamed);

/// `func` and all that it calls, directly or not.
std::vector<Halide::Func> reachable(const Halide::Func& func);
/// The names of the buffer arguments that `func` reads, directly or not, sorted.
std::vector<std::string> buffers_read(const Halide::Func& func);
/// Makes `caller` read `replacement` wherever it read `original`.
void redirect(const Halide::Func& caller, const Halide::Func& original,
              const Halide::Func& replacement);
/// What a scheduled pipeline needs, read off its lowered loops. Its sizes must be constants.
struct Footprint {
  int64_t tasks = 1;           ///< The most iterations of a parallel loop.
  int64_t register_bytes = 0;  ///< Of the stages that are read and written only at fixed places.
  int64_t scratch_bytes = 0;   ///< Of the others, for one thread, where their size is fixed.
  bool atomics = false;
};
Footprint footprint_of(const Halide::Func& output);
std::string loop_nest_of(const Halide::Func& output);

/// False if `func` would be inlined into its callers.
bool is_placed(const Halide::Func& func);

}  // namespace fusewright::ir
