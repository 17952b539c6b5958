#include <fusewright/sharding/planner/cost.h>

#include <algorithm>
#include <cmath>

namespace fusewright::sharding {
namespace {

using runtime::Box;

// These break ties: for staying replicated, and against cutting a tensor in the midst of a pattern.
constexpr double splitting = 1e-9;
constexpr double cutting = 1e-7;
/// A lookup waits for memory about as long as it takes to stream this many bytes.
constexpr double lookup_bytes = 128;
/// About this share of the tensors that are not weights is alive at one time.
constexpr double alive = 0.125;

bool is_looked_up(const Node& node, int operand) {
  return std::ranges::any_of(node.access.accesses, [&](const Access& access) {
    return access.operand == operand &&
           std::ranges::count(access.axes, AxisAccess::data, &AxisAccess::kind) > 0;
  });
}

}  // namespace

double CostModel::held(const Box& whole, const Placement& placement) const {
  if (placement.kind == Placement::whole)
    return static_cast<double>(whole.bytes()) * shares[placement.index];
  return static_cast<double>(part_of(whole, placement, world, 0).bytes());
}

double CostModel::of_node(const Node& node, const Choice& choice, bool constant,
                          const Dim::Bindings& sizes) const {
  double cost = 0;
  double fraction = 1;
  double written = 0;
  const auto take = [&](const TensorType& type, const Placement& placement) {
    const Box whole = box_of(type, sizes);
    const double bytes = held(whole, placement);
    fraction = std::min(fraction, bytes / std::max(static_cast<double>(whole.bytes()), 1.0));
    if (placement != Placement{}) cost = splitting;
    return bytes;
  };
  for (size_t i = 0; i < node.types.size(); ++i) written += take(node.types[i], choice.outputs[i]);
  if (node.constant) return cost + memory_price * written;
  if (!node.is_operation() || constant || is_virtual(node)) return cost;

  double moved = written;
  for (int i = 0; i < std::ssize(node.operands); ++i) {
    const double bytes = take(node.operands[i].type(), choice.inputs[i]);
    if (!is_looked_up(node, i)) {
      moved += bytes;
      continue;
    }
    const Box row = part_of(
        box_of(node.types[0], sizes),
        choice.outputs[0].kind == Placement::sharded ? choice.outputs[0] : Placement{}, world, 0);
    const int64_t row_bytes =
        row.extent.at(row.rank - 1) * (row.rank > 1 ? row.extent.at(row.rank - 2) : 1);
    moved += written + lookup_bytes * written / std::max(static_cast<double>(row_bytes), 1.0);
  }
  for (const TensorType& type : choice.totals) cost += of_move(box_of(type, sizes), shard(0), {});
  const double operations =
      fraction * node.access.cost * typical_value(node.access.terms.substitute(sizes));
  return cost + operations / machine.flops + moved / machine.memory_bandwidth +
         memory_price * alive * written;
}

double CostModel::of_move(const Box& whole, const Placement& from, const Placement& to) const {
  if (from == to) return 0;
  if (from == Placement{}) return cutting;
  if (to.is_partial()) return of_move(whole, from, {}) + cutting;
  const Placement& owned = from.kind == Placement::whole ? from : to;
  const bool has_owner = owned.kind == Placement::whole;
  const auto [sent, received] = traffic_of(whole, from, to, world, has_owner ? owned.index : 0);
  const double bytes =
      static_cast<double>(std::max(sent, received)) * (has_owner ? shares[owned.index] : 1);
  // The ranks meet first, and an all-reduce has two halves.
  const int phases = from.is_partial() && to == Placement{} ? 3 : 2;
  return cutting + phases * std::ceil(std::log2(world)) * machine.latency +
         bytes / machine.bandwidth + memory_price * alive * held(whole, to);
}

}  // namespace fusewright::sharding
