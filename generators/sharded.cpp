#include <fusewright/generators/sharded.h>

#include <fusewright/generators/support/digest.h>

namespace fusewright {
namespace {

std::string digest_of(const Array& array) {
  std::string all;
  array.for_each_piece([&](std::string_view piece) { all += digest(piece); });
  return digest(all);
}

std::string describe(const sharding::GraphPlan& plan) {
  std::string text = to_string(*plan.graph);
  for (const Node& node : plan.graph->nodes()) {
    const sharding::GraphPlan::Step& step = plan.steps[node.id];
    if (node.constant) text += digest_of(*node.constant);
    for (const sharding::GraphPlan& region : step.regions) text += describe(region);
  }
  return text;
}

}  // namespace

uint64_t fingerprint_of(const sharding::ShardPlan& plan) {
  return short_digest(sharding::to_string(plan) + describe(plan.main));
}

CompiledModel compile(const sharding::ShardPlan& plan, int rank, CompileOptions options,
                      std::optional<uint64_t> identity) {
  require(options.state.empty(), "a sharded model cannot have state");
  options.dims.clear();
  CompiledModel model = compile(sharding::partition(plan, rank), options);
  auto& program = *reinterpret_cast<runtime::Program*>(model.image.data());
  program.identity = identity ? *identity : fingerprint_of(plan);
  program.rank = rank;
  program.world = plan.options.ranks;
  // The weights of two ranks often have the same shapes.
  program.weights_layout =
      short_digest(fmt::format("{} {}/{}", program.weights_layout, rank, program.world));
  return model;
}

}  // namespace fusewright
