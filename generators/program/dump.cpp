#include <fusewright/generators/program/dump.h>

#include <map>

#include <fusewright/generators/support/files.h>

namespace fusewright {

void dump_graph(const Graph& graph, int number, const std::string& pass,
                const std::filesystem::path& folder) {
  make_directories(folder);
  write_file(folder / fmt::format("{}-{}.txt", number, pass), {to_string(graph)});
}

void dump_plan(Plan& plan, const FusionReport& groups, const std::filesystem::path& folder) {
  std::map<std::string, std::string> names;  // by the kernel's symbol
  std::vector<std::pair<std::string, const KernelSource*>> distinct;
  std::string steps;
  for (const Plan* each : with_regions(plan)) {
    for (const Plan::Step& step : each->steps) {
      for (const Plan::TileLoop& loop : each->tile_loops) {
        if (&step != &each->steps[loop.first]) continue;
        steps +=
            fmt::format("the next {} steps run in tiles of {}{}\n", loop.end - loop.first,
                        loop.extent, std::array{", one for each thread", "", " rows"}[loop.kind]);
      }
      if (step.beside > 0)
        steps += fmt::format("the next {} steps may run side by side\n", 1 + step.beside);
      steps += step.work.about + '\n';
      for (const Plan::Call& call : step.variants) {
        const auto [name, is_new] =
            names.try_emplace(call.source.name, fmt::format("kernel-{:03}", names.size()));
        if (is_new) distinct.emplace_back(name->second, &call.source);
        steps +=
            fmt::format("  {} for {}{}\n", name->second, to_string(call.source.processor),
                        call.nonnegative == 0 ? "" : fmt::format(" if {} >= 0", call.nonnegative));
      }
    }
  }
  make_directories(folder);
  write_file(folder / "groups.txt", {to_string(groups)});
  write_file(folder / "steps.txt", {steps});
  dump_kernels(distinct, folder);
}

}  // namespace fusewright
