#include <fusewright/generators/kernel/graph_knobs.h>

#include <fusewright/generators/support/digest.h>

namespace fusewright {

Knobs graph_knobs(const FusionOptions& fusion) {
  if (!fusion.enable_fusion || fusion.aggressiveness != Aggressiveness::medium) return {};
  const auto may_turn_off = [](bool is_on) { return is_on ? std::vector{1, 0} : std::vector{0}; };
  const FusionOptions usual;
  const auto unless_set = [](int given, const std::vector<int>& values) {
    return given == values[0] ? values : std::vector{given};
  };
  return {
      {"channels_last", may_turn_off(fusion.enable_channels_last)},
      {"tile_fusion", may_turn_off(fusion.enable_tile_fusion)},
      {"batch_tiling", may_turn_off(fusion.enable_batch_tiling)},
      {"winograd", may_turn_off(fusion.enable_winograd)},
      {"recompute", {0, 1}},
      {"max_fusion_ops", unless_set(fusion.max_fusion_ops, {usual.max_fusion_ops, 32})},
      {"min_benefit_score", unless_set(fusion.min_benefit_score, {usual.min_benefit_score, 48})}};
}

FusionOptions with_graph_knobs(FusionOptions fusion, const Config& knobs) {
  for (const auto& [name, value] : knobs) {
    if (name == "channels_last") fusion.enable_channels_last = value != 0;
    if (name == "tile_fusion") fusion.enable_tile_fusion = value != 0;
    if (name == "batch_tiling") fusion.enable_batch_tiling = value != 0;
    if (name == "winograd") fusion.enable_winograd = value != 0;
    if (name == "recompute" && value != 0) fusion.aggressiveness = Aggressiveness::aggressive;
    if (name == "max_fusion_ops") fusion.max_fusion_ops = value;
    if (name == "min_benefit_score") fusion.min_benefit_score = value;
  }
  return fusion;
}

WorkloadKey graph_key(uint64_t fingerprint, const Processor& processor) {
  return {.kernel = digest(fmt::format("graph {}", fingerprint)), .target = to_string(processor)};
}

FusionOptions tuned_fusion(const FusionOptions& fusion, const WorkloadKey& graph,
                           const std::vector<Record>& records, const Warn& warn) {
  std::vector<Record> own;
  for (const Record& record : records) {
    if (record.workload == graph && !is_stale(record, graph_knobs(fusion), warn))
      own.push_back(record);
  }
  const Record* winner = winner_at(graph, own);
  return winner == nullptr ? fusion : with_graph_knobs(fusion, winner->candidate.knobs);
}

}  // namespace fusewright
