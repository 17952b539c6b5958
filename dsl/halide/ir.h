// Reading and editing Halide's IR. `Halide::Internal` changes between releases, so the compiler
// reads and edits it only behind this header, in this folder, in math.cpp, in the kernel worker, in
// `evaluate_symbolically`, in `Decoding`, in `Update`, in `split_logit`, in `add_lowering_passes`,
// and in schedules/lowering and generators/gpu, which lower and print device code.
#pragma once

#include <Halide.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <fusewright/dsl/array.h>
#include <fusewright/dsl/tensor.h>

namespace fusewright::ir {

/// A Func with exactly this name. Halide's constructor would add a process-wide count.
Halide::Func func_named(const std::string& name);

Expr load(const Halide::Parameter& buffer, const Index& index);

/// Like `select` on a scalar condition, but evaluates only the side that it takes. Halide may still
/// hoist a part that is used twice, so the loads of both sides must be within bounds.
Expr branch(const Expr& condition, const Expr& then, const Expr& otherwise);

/// `value`, after a hint that `buffer` will soon be read at `index`. Halide's own directive works
/// out its region before loops are unrolled, and so would fetch for every part of a join.
Expr with_prefetch(const Halide::Parameter& buffer, const Index& index, const Expr& value);
/// The same for the result of that number, whose elements are of `type`.
Expr with_result_prefetch(int result, const TensorType& type, const Index& index,
                          const Expr& value);
/// A pipeline cannot name its own output, so a lowering pass fills this in.
Expr result_address(int result);
/// `value`, after a call that is made for its effect.
Expr after(const Expr& call, const Expr& value);
inline constexpr const char* result_address_call = "fusewright_result_address";

/// A condition on data, for the `where` of a CPU's update. If it is false, each loop round the
/// update in which it does not change is skipped whole. Halide alone would test it innermost, after
/// the producers in those loops had done their work.
Expr skip_loops_unless(const Expr& condition);
inline constexpr const char* skip_loops_call = "fusewright_skip_loops_unless";
/// An extent of 1 that Halide's simplifier cannot see, so that the loop stays and can be skipped.
inline Expr once() { return Halide::cast<int32_t>(skip_loops_unless(Halide::cast<bool>(1))); }

/// The address of the element that `read` loads, for `call_runtime`. Halide sees only that element,
/// so a stage must be given `bound`s for the others to be computed.
Expr address_of(const Expr& read);
inline constexpr const char* address_of_call = "fusewright_address_of";
/// The element that `read` loads, once `value` has been stored there. So one update can fill a
/// stage that is `undef` for those that run after it. The `zero`, which may be hidden, is added to
/// the address of the store.
Expr after_storing(const Expr& read, const Expr& value, const Expr& zero);
inline constexpr const char* after_storing_call = "fusewright_after_storing";
/// Calls a function of the runtime that may write to memory, and returns an i32.
Expr call_runtime(const std::string& name, const Index& arguments);
/// The same for one whose result depends on its arguments alone. If those are sizes, a kernel makes
/// the call once.
Expr call_pure(const std::string& name, const Index& arguments);

/// How many threads a parallel loop can have.
Expr thread_count();

/// `size`, in a form that Halide's simplifier takes for one term, and whose bounds it does not
/// know.
Expr opaque(const Expr& size);
inline constexpr const char* opaque_call = "fusewright_opaque";

/// A zero that neither Halide nor LLVM can see to be one. Halide leaves it to LLVM to fuse a
/// multiply-add, which that does not do for a product that it finds twice, or can make of scalars.
/// With this in an address, it cannot tell what is loaded from there.
Expr hidden_zero();

/// In a loop that is vectorized from a multiple of `width` on: what `value` is in lane `source` of
/// each group of `width` lanes, as a GPU's warp shuffle has it. Unrolling must make `source` fixed.
Expr shuffle_in_groups(const Expr& value, const Expr& source, int width);
inline constexpr const char* shuffle_call = "fusewright_shuffle_in_groups";

/// `value`, in a form that mentions `variable`. An update runs over the domain that it mentions.
Expr depending_on(const Expr& variable, const Expr& value);

/// `position`, which Halide may take to lie in [0, last] when it works out what producers compute.
/// Its own form of this lasts to the end of lowering, and keeps vectors from being masked.
Expr promise_within(const Expr& position, const Expr& last);

/// `value` with each of the `variables` replaced, all at once.
Expr substitute(const Expr& value, const Index& variables, const Index& replacements);
/// An expanded value, with `replacement` wherever it has `part`.
Expr replace(const Expr& value, const Expr& part, const Expr& replacement);
/// All that `where` has asked of a domain.
Expr condition_of(const Halide::RDom& domain);

/// A variable that stands for a value until `substitute` or a device function gives it one.
Expr placeholder(DType dtype, const std::string& name);
Expr placeholder(const Halide::Type& type, const std::string& name);

/// The first element of `array`, exactly.
Expr literal_of(const Array& array);

/// A read of a buffer argument or of a Func.
struct Read {
  std::string source;
  Index index;
  bool from_buffer = false;
  int field = 0;  ///< Of a Func whose values are tuples.
};

/// Gives the value to use for a read of a Func, or an undefined Expr to leave it to `expand`.
using Resolver = std::function<Expr(const Read&)>;

/// `value` with every Func that is inlined, and every `let`, substituted into it. The result
/// shares its common parts, so it stays small; the functions below walk each part once.
Expr expand(const Expr& value, const Resolver& resolver = {});

/// The nodes directly below `value`.
std::vector<Expr> children_of(const Expr& value);
/// The distinct reads in an expanded value, those inside indices included.
std::vector<Read> reads_in(const Expr& value);
/// The read that an expanded value is, if it is nothing more.
std::optional<Read> as_read(const Expr& value);
/// The loop and reduction variables in an expanded value.
std::set<std::string> variables_in(const Expr& value);
/// The variable that `value` is, or "" if it is anything more.
std::string as_variable(const Expr& value);
std::optional<int64_t> as_integer(const Expr& value);
std::optional<std::pair<Expr, Expr>> as_product(const Expr& value);
/// What `value` is a conversion of, if that has the type `from`.
std::optional<Expr> as_conversion(const Expr& value, DType from);
/// The arithmetic in an expanded value, not counting that on coordinates alone.
int count_operations(const Expr& value);

/// An expanded value, after Halide has folded what it can.
Expr simplified(const Expr& value);

bool same_index(const Index& a, const Index& b);
/// Whether two expanded values are the same, once each buffer of `a` is called as `renamed` says.
bool same_value(const Expr& a, const Expr& b, const std::map<std::string, std::string>& renamed);

/// `func` and all that it calls, directly or not.
std::vector<Halide::Func> reachable(const Halide::Func& func);
/// The names of the buffer arguments that `func` reads, directly or not, sorted.
std::vector<std::string> buffers_read(const Halide::Func& func);
/// Those that nothing reads but the last update of `func`, and that only at the element it stores.
std::set<std::string> buffers_read_in_place(const Halide::Func& func);
/// The Funcs that `func` calls itself, less `func`.
std::vector<Halide::Func> callees(const Halide::Func& func);
/// Makes `caller` read `replacement` wherever it read `original`.
void redirect(const Halide::Func& caller, const Halide::Func& original,
              const Halide::Func& replacement);
/// Expands the values of the last update of `func`.
void expand_last_update(const Halide::Func& func, const Resolver& resolver);
/// Replaces the first value of the last definition of `func`.
void edit_first_value(const Halide::Func& func, const std::function<Expr(const Expr&)>& edit);

/// The loops of an unscheduled stage, innermost first.
struct Loops {
  std::vector<Halide::VarOrRVar> independent;  ///< Their iterations may run in any order.
  std::vector<Halide::VarOrRVar> ordered;
};
Loops loops_of(const Halide::Stage& stage);

/// False if `func` would be inlined into its callers.
bool is_placed(const Halide::Func& func);

}  // namespace fusewright::ir
