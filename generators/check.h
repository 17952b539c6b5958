// For the tests of whoever writes an op or a schedule.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <fusewright/generators/session.h>

namespace fusewright {

/// Compiles each example of the op for every instruction set that this CPU has, and for the GPU
/// emulator as each vendor's; and compares it with the reference, at sizes that are empty, 1, and
/// on either side of vectors and tiles. Where a compiler for CUDA or AMDGPU is installed, the op
/// must also pass through that. The first fault is an Error. Returns the targets that were checked.
std::vector<std::string> check_op(std::string_view name);
/// The same for these targets, all of which must be able to run here.
void check_op(const OpDef& op, const std::vector<CompileOptions>& targets);

/// Throws unless one compilation for each of `targets` agrees with the reference at each of
/// `sizes`.
void check_graph(const Graph& graph, const std::vector<Dim::Bindings>& sizes = {{}},
                 const std::vector<CompileOptions>& targets = {{}});

/// Runs twice: with each buffer of each kernel starting, and then ending, against a page that
/// cannot be touched. Inside a branch or a loop that holds only for the graph's own inputs and
/// outputs. The outputs are filled with junk beforehand.
std::vector<Array> run_guarded(Session& session, const Feed& feed);

}  // namespace fusewright
