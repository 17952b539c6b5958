// Hints that keep memory busy while a kernel computes. They never change a result.
#pragma once

#include <functional>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/kernel.h>

namespace fusewright {

inline constexpr int line_bytes = 64;

/// That of one core, on the smaller of the server CPUs that have this instruction set.
constexpr int l2_bytes(Isa isa) { return isa >= Isa::avx512 ? 1 << 20 : 1 << 19; }

/// The share of the last cache that a model can count on.
inline constexpr int last_cache_bytes = 16 << 20;

/// `count` or one more. Rows that lie an odd number of lines apart use all the sets of a cache.
inline Dim odd(const Dim& count) { return count + 1 - count % 2; }

/// Whether `image`, which has its channels last, is taken from a large operand that has them in
/// planes. Those may all fall into one set of a cache, so a vector of channels should take a run
/// of pixels before the next begins.
bool comes_from_planes(const Kernel& k, const Tensor& image);

/// Whether the tensor that `read` is of may be larger than the nearest caches.
bool may_be_large(const Kernel& k, const ir::Read& read);

/// `value`, after a prefetch of what lies so many `elements` past `read`, which is of an argument.
/// That need not be inside the tensor. A vector prefetches for its first lane.
Expr with_prefetch(const Kernel& k, ir::Read read, const Expr& elements, const Expr& value);

/// The same for each large argument that `walk` reads along memory as the variable `along` counts
/// up, with that at `position`. Lookups are left out, since their ids must not be read past the
/// end.
Expr prefetch_runs(const Kernel& k, const Expr& walk, const Expr& along, const Expr& position,
                   Expr value);

/// `value`, after prefetches of the table rows that `ahead` reads. Lookups in a large table wait on
/// memory, and the CPU cannot guess their addresses.
Expr prefetch_lookups(const Kernel& k, const Expr& ahead, Expr value);

/// `value`, after prefetches of the kernel's results at `at`, and of any large operand that its
/// epilogue reads there, such as a residual. A tile touches a few lines in each of its rows, which
/// the CPU does not see coming.
Expr prefetch_epilogue(const Kernel& k, const Index& at, Expr value);

/// For a convolution whose `sums` are [image, y, x, filter]: `value`, after prefetches of what the
/// window of the pixel below `at` adds to those above it and to its left.
Expr prefetch_next_windows(const Kernel& k, const Stage& sums, const Index& at, Expr value);

/// The same for a picture whose few channels lie in planes, and for so many `pixels` from `at` on.
Expr prefetch_next_planes(const Kernel& k, const Stage& sums, const Index& at, int pixels,
                          Expr value);

/// Makes `func`, which runs along memory in vectors of `width`, prefetch so many `elements` ahead
/// in each large argument that `walk` reads in the order of `shape`.
void prefetch_ahead(const Kernel& k, const Halide::Func& func, const Expr& walk, const Shape& shape,
                    int width, const Dim& elements);

}  // namespace fusewright
