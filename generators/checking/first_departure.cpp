#include <fusewright/generators/checking/first_departure.h>

#include <algorithm>

#include <fusewright/dsl/reference/reference.h>
#include <fusewright/fusion/fused_graph.h>
#include <fusewright/generators/session.h>

namespace fusewright {

std::optional<std::string> first_departure(const Graph& graph, const Feed& feed,
                                           const CompileOptions& options) {
  CompileOptions stateless = options;  // The feed has the state, among the other inputs.
  stateless.state.clear();
  const Prepared prepared = prepare(graph, stateless);
  const Grouping grouping = group(prepared.graph, options.fusion, options.gpu);
  // The groups are pinned, so that making their results outputs changes no kernel.
  const Graph exposed =
      fused_graph(prepared.graph, grouping, [](const Group&) { return true; }, true);
  const std::vector<Array> got = Session(compile(exposed, {.isas = options.isas,
                                                           .gpu = options.gpu,
                                                           .knobs = options.knobs,
                                                           .records = options.records,
                                                           .precision = options.precision}))
                                     .run(feed);
  const Reference reference(exposed, feed, evaluate_reference(exposed, feed, got),
                            options.precision);

  const std::vector<const Group*> numbered = kernel_groups(grouping);
  size_t next = graph.outputs().size();
  for (const Group& each : grouping.groups) {
    for (const Value& output : each.outputs) {
      const auto problem = reference.departure(next, got[next]);
      ++next;
      if (!problem) continue;
      const std::string who =
          each.anchor->control
              ? each.anchor->describe()
              : fmt::format("group {} ({}: {})",
                            std::ranges::find(numbered, &each) - numbered.begin() + 1, each.pattern,
                            fmt::join(names_of(each.nodes), ", "));
      return fmt::format("{} is the first to depart from the reference, in {:?}: {}", who,
                         output.label(), *problem);
    }
  }
  return std::nullopt;
}

}  // namespace fusewright
