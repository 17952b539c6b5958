#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <fusewright/generators/compile.h>
#include <fusewright/sharding/plan.h>

namespace fusewright {

/// Writes NAME.h, libNAME.a and, if the model has weights, NAME.weights into `directory`, and
/// returns their names. The archive holds the kernels and the runtime, and needs only the C
/// library. It runs `cc` (or $CC), `ar` and `objcopy`. On failure it leaves the directory's files
/// as they were.
std::vector<std::string> write_library(const CompiledModel& model,
                                       const std::filesystem::path& directory,
                                       const std::string& name);

/// The same for all the ranks of a plan. The archive serves any of them, and rank r has
/// NAME.weights.r. It needs no MPI: that comes in where the header is compiled.
std::vector<std::string> write_library(const sharding::ShardPlan& plan,
                                       const CompileOptions& options,
                                       const std::filesystem::path& directory,
                                       const std::string& name);

/// The command that compiles and links C. $CC may be several words, as in "ccache gcc".
std::vector<std::string> c_compiler();

}  // namespace fusewright
