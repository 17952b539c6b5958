#include <fusewright/generators/sharded.h>

#include <fusewright/generators/support/digest.h>

namespace fusewright {
namespace {

std::string digest_of(const Array& array, bool is_replicated) {
  constexpr size_t small = size_t{1} << 20U;
  constexpr size_t samples = 16;
  constexpr size_t sample_bytes = 256;
  const std::string_view bytes(static_cast<const char*>(array.data()), array.bytes());
  std::string all;
  if (is_replicated || bytes.size() <= small) all = digest(bytes);
  for (size_t i = 0; i < samples && bytes.size() > small; ++i) {
    all += digest(bytes.substr((bytes.size() - sample_bytes) / (samples - 1) * i, sample_bytes));
  }
  array.unload();
  return all;
}

std::string describe(const sharding::GraphPlan& plan) {
  std::string text = to_string(*plan.graph);
  for (const Node& node : plan.graph->nodes()) {
    const sharding::GraphPlan::Step& step = plan.steps[node.id];
    if (node.constant)
      text += digest_of(*node.constant, step.choice.outputs[0] == sharding::Placement{});
    for (const sharding::GraphPlan& region : step.regions) text += describe(region);
  }
  return text;
}

}  // namespace

uint64_t fingerprint_of(const sharding::ShardPlan& plan) {
  return short_digest(sharding::to_string(plan) + describe(plan.main));
}

CompiledModel compile(const sharding::ShardPlan& plan, int rank, CompileOptions options) {
  options.dims.clear();
  CompiledModel model = compile(sharding::partition(plan, rank), options);
  auto& program = *reinterpret_cast<runtime::Program*>(model.image.data());
  program.identity = fingerprint_of(plan);
  program.rank = rank;
  program.world = plan.options.ranks;
  // The weights of two ranks often have the same shapes.
  program.weights_layout =
      short_digest(fmt::format("{} {}/{}", program.weights_layout, rank, program.world));
  return model;
}

}  // namespace fusewright
