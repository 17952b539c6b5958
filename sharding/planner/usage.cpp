#include <fusewright/sharding/planner/usage.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

namespace fusewright::sharding {
namespace {

using runtime::Box;

/// One form of a value, which lives from one step to another.
struct Life {
  Value value;
  Placement placement;
  size_t first, last;
};

std::vector<Life> lives_in(const GraphPlan& plan) {
  const Graph& graph = *plan.graph;
  std::vector<Life> lives;
  std::map<std::pair<Value, Placement>, std::vector<size_t>> storage;
  const auto make = [&](Value value, Placement placement, size_t step) {
    storage[{value, placement}] = {lives.size()};
    lives.push_back({value, placement, step, step});
  };
  const auto use = [&](Value value, Placement placement, size_t step) {
    for (const size_t life : storage[{value, placement}])
      lives[life].last = std::max(lives[life].last, step);
    return storage[{value, placement}];
  };
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const auto& [rounds, choice, lacks_rules, regions] = plan.steps[i];
    for (const Round& round : rounds) {
      for (const Move& move : round) {
        storage[{move.value, move.to}] = use(move.value, move.from, i);
        if (move.is_collective()) make(move.value, move.to, i);
      }
    }
    if (i == graph.nodes().size()) break;
    const Node& node = graph.nodes()[i];
    std::vector<size_t> read;
    for (size_t k = 0; k < node.operands.size(); ++k)
      read = joined(read, use(node.operands[k], choice.inputs[k], i));
    for (const Value& result : node.results()) {
      const Placement& placement = choice.outputs[result.index()];
      if (node.constant) continue;
      is_virtual(node) ? void(storage[{result, placement}] = read) : make(result, placement, i);
      if (node.op == nullptr) lives.back().last = graph.nodes().size();
    }
  }
  for (size_t k = 0; k < graph.outputs().size(); ++k) {
    use(graph.outputs()[k].value, plan.steps.back().choice.inputs[k], graph.nodes().size());
  }
  return lives;
}

class Accountant {
 public:
  explicit Accountant(int world) : accounts(world), world_(world) {}

  void add(const GraphPlan& plan, int64_t runs) {
    add_tensors(plan);
    for (const Node& node : plan.graph->nodes()) {
      const GraphPlan::Step& step = plan.steps[node.id];
      for (const GraphPlan& region : step.regions) add(region, runs * runs_of(node, plan.sizes));
      if (!node.constant ||
          !weights_.emplace(node.constant->identity(), step.choice.outputs[0]).second)
        continue;
      const Box whole = box_of(node.types[0], {});
      for (int rank = 0; rank < world_; ++rank) {
        accounts[rank].usage.weights += hold({node, 0}, whole, step.choice.outputs[0], rank);
      }
    }
    for (const GraphPlan::Step& step : plan.steps) {
      const auto send = [&](const TensorType& type, const Placement& from, const Placement& to) {
        const Box whole = box_of(type, plan.sizes);
        for (int rank = 0; rank < world_; ++rank)
          accounts[rank].usage.sent += runs * traffic_of(whole, from, to, world_, rank).sent;
      };
      for (const Move& move : step.rounds | std::views::join)
        send({move.dtype(), move.value.shape()}, move.from, move.to);
      for (const TensorType& type : step.choice.totals) send(type, shard(0), {});
    }
  }

  std::vector<Account> accounts;

 private:
  int64_t hold(Value value, const Box& whole, const Placement& placement, int rank) {
    const int64_t bytes = part_of(whole, placement, world_, rank).bytes();
    if (bytes > accounts[rank].largest.bytes) accounts[rank].largest = {value, placement, bytes};
    return bytes;
  }

  void add_tensors(const GraphPlan& plan) {
    const std::vector<Life> lives = lives_in(plan);
    std::vector<Box> boxes;
    boxes.reserve(lives.size());
    for (const Life& life : lives) boxes.push_back(box_of(life.value.type(), plan.sizes));
    for (int rank = 0; rank < world_; ++rank) {
      std::vector<int64_t> changes(plan.steps.size() + 1);
      for (size_t i = 0; i < lives.size(); ++i) {
        const int64_t bytes = hold(lives[i].value, boxes[i], lives[i].placement, rank);
        changes[lives[i].first] += bytes;
        changes[lives[i].last + 1] -= bytes;
      }
      std::partial_sum(changes.begin(), changes.end(), changes.begin());
      accounts[rank].usage.tensors += std::ranges::max(changes);
    }
  }

  int world_;
  std::set<std::pair<std::string, Placement>> weights_;
};

}  // namespace

Box box_of(const TensorType& type, const Dim::Bindings& sizes) {
  Box box;
  for (const Dim& extent : substitute(type.shape, sizes)) {
    box.extent.at(box.rank++) = std::max<int64_t>(std::llround(typical_value(extent)), 0);
  }
  box.extent.at(box.rank++) = size_of(type.dtype);
  return box;
}

Traffic traffic_of(const Box& whole, const Placement& from, const Placement& to, int world,
                   int rank) {
  if (from == Placement{} || from == to) return {};
  const int64_t all = whole.bytes();
  const Box held = part_of(whole, from, world, rank);
  const Box wanted = part_of(whole, to, world, rank);
  if (from.is_partial() && to == Placement{}) {
    const int64_t element = whole.extent.at(whole.rank - 1);
    const int64_t both_ways =
        all + (world - 2) * runtime::shard_extent(all / element, world, rank) * element;
    return {both_ways, both_ways};
  }
  if (to.kind == Placement::halo) {
    Traffic traffic;
    for (int other = 0; other < world; ++other) {
      if (other == rank) continue;
      traffic.sent += intersection(held, part_of(whole, to, world, other)).bytes();
      traffic.received += intersection(part_of(whole, from, world, other), wanted).bytes();
    }
    return traffic;
  }
  if (from.is_partial()) return {all - wanted.bytes(), (world - 1) * wanted.bytes()};
  if (to == Placement{}) return {(world - 1) * held.bytes(), all - held.bytes()};
  const int64_t kept = intersection(held, wanted).bytes();
  return {held.bytes() - kept, wanted.bytes() - kept};
}

bool is_virtual(const Node& node) { return node.only_reindexes() && node.operands.size() == 1; }

int64_t runs_of(const Node& node, const Dim::Bindings& sizes) {
  const Control& control = node.control.value();
  const Dim trips = control.trips.substitute(sizes);
  const bool is_counted = control.kind == Control::loop && trips.is_constant() &&
                          is_true(node.operands[0]) &&
                          is_true(control.regions[0].body->outputs()[0].value);
  return is_counted ? trips.value() : 1;
}

std::vector<Account> accounts_of(const GraphPlan& plan, int world) {
  Accountant accountant(world);
  accountant.add(plan, 1);
  return accountant.accounts;
}

std::string bytes_text(double bytes) {
  constexpr std::array units{"B", "kB", "MB", "GB", "TB"};
  size_t unit = 0;
  for (; bytes >= 999.5 && unit + 1 < units.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.3g} {}", bytes, units.at(unit));
}

}  // namespace fusewright::sharding
