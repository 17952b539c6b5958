#include <ranges>

#include <fusewright/frontends/cli/json.h>
#include <fusewright/frontends/cli/load.h>
#include <fusewright/fusion/cost.h>

namespace fusewright::cli {
namespace {

Json report_json(const FusionReport& report, const MemoryNeeds& needs) {
  Json json{{"kernels", report.kernels},
            {"arena_bytes", needs.arena_bytes},
            {"weights_bytes", needs.weights_bytes},
            {"groups", Json::array()},
            {"refused", Json::array()}};
  for (const FusionReport::Entry& entry : report.groups) {
    Json types = Json::array();
    for (const TensorType& type : entry.outputs) types.push_back(to_string(type));
    const Dim& bytes = entry.bytes_saved;
    json["groups"].push_back(
        {{"pattern", entry.pattern},
         {"nodes", entry.nodes},
         {"outputs", types},
         {"score", entry.score},
         {"launches_saved", entry.launches_saved},
         {"bytes_saved", bytes.is_constant() ? Json(bytes.value()) : Json(to_string(bytes))},
         {"flops", typical_size(entry.flops)},
         {"instruction", entry.instruction.empty() ? Json() : Json(entry.instruction)},
         {"warnings", entry.warnings},
         {"notes", entry.notes}});
    if (const std::optional<FusionIr::Compute>& grid = entry.geometry) {
      json["groups"].back().update({{"blocks", grid->blocks},
                                    {"threads", grid->threads_per_block},
                                    {"shared_bytes", grid->shared_bytes}});
    }
  }
  for (const auto& [nodes, reason] : report.refused) {
    json["refused"].push_back({{"nodes", nodes}, {"reason", reason}});
  }
  return json;
}

/// One line for each of the user's assertions that does not hold.
std::vector<std::string> unmet(const FusionReport& report, const Arguments& arguments) {
  std::vector<std::string> lines;
  if (arguments.max_kernels && report.kernels > *arguments.max_kernels) {
    lines.push_back(fmt::format("there are {} kernels, and --max-kernels is {}", report.kernels,
                                *arguments.max_kernels));
  }
  for (const std::string& list : arguments.must_fuse) {
    std::vector<std::string> names;
    for (const auto name : std::views::split(list, ','))
      names.emplace_back(name.begin(), name.end());
    if (names.size() < 2) throw UsageError("--must-fuse needs two or more names between commas");
    if (const std::optional<std::string> why = report.why_apart(names)) {
      lines.push_back(fmt::format("--must-fuse {} is not met: {}", list, *why));
    }
  }
  return lines;
}

}  // namespace

int explain(const Arguments& arguments) {
  auto [graph, options] = load_for_compiling(arguments);
  graph = one_ranks_part(std::move(graph), arguments, options.dims);
  if (arguments.dump) {
    options.dump = [](const Graph& high, const Graph& mid) {
      fmt::print("high-level\n{}\nmid-level\n{}\n", to_string(high), to_string(mid));
    };
  }
  const FusionReport report = fusewright::explain(graph, options);
  options.dump_dir.clear();
  const std::vector<std::string> failures = unmet(report, arguments);
  if (arguments.kernel) {
    fmt::print("{}", to_string(explain_group(graph, *arguments.kernel, options)));
  } else if (arguments.json) {
    print(report_json(report, memory_needs(graph, options)));
  } else {
    fmt::print("{}", arguments.graphviz ? to_graphviz(report) : to_string(report));
  }
  std::fflush(stdout);
  for (const std::string& line : failures) fmt::print(stderr, "fusewright: {}\n", line);
  return failures.empty() ? 0 : 1;
}

}  // namespace fusewright::cli
