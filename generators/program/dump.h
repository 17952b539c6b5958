// What `CompileOptions::dump_dir` gets.
#pragma once

#include <filesystem>
#include <string>

#include <fusewright/fusion/report/report.h>
#include <fusewright/generators/program/plan.h>

namespace fusewright {

/// Writes the graph that a pass has made, as NUMBER-PASS.txt.
void dump_graph(const Graph& graph, int number, const std::string& pass,
                const std::filesystem::path& folder);

/// Writes the groups, the files of each distinct kernel as kernel-NUMBER.*, and steps.txt, which
/// says which kernels each step has.
void dump_plan(Plan& plan, const FusionReport& groups, const std::filesystem::path& folder);

}  // namespace fusewright
