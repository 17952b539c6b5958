// Seeded random DAGs over every registered op.
#pragma once

#include <algorithm>
#include <array>

#include <fusewright/dsl/rewrite.h>

#include "support.h"

namespace fusewright::test {

/// Grows a graph from the ops' own examples, at awkward sizes. Between them go the small ops that
/// fusion is about. An operand of integers is a new input, since it may have to hold valid ids.
class RandomGraph {
 public:
  explicit RandomGraph(uint64_t seed) : random_(seed) {}

  Graph build(std::span<const OpDef* const> ops) {
    for (const OpDef* op : ops) {
      add(*op);
      for (int i = 0; i < 3; ++i) pool_.push_back(glue(recent()));
      if (one_in(2)) graph_.output("y", pool_[random_() % pool_.size()]);
    }
    const auto users = users_in(graph_);
    for (const Value& value : pool_) {
      if (users[value.node().id].empty()) graph_.output("y", value);
    }
    return std::move(graph_);
  }

 private:
  bool one_in(unsigned count) { return random_() % count == 0; }
  Dim awkward() { return std::array{1, 2, 7, 17, 33}[random_() % 5]; }
  Value recent() { return pool_[pool_.size() - 1 - random_() % std::min<size_t>(pool_.size(), 3)]; }

  Value leaf(const TensorType& type) {
    if (is_float(type.dtype) && one_in(3)) return graph_.constant(random_array(type, random_()));
    return graph_.input(fmt::format("x{}", graph_.inputs().size()), type);
  }

  /// An earlier value, repeated or cut, and converted.
  Value fit(Value value, const TensorType& type) {
    const Dim have = product(value.shape());
    const Dim need = product(type.shape);
    if (have == 0 || need == 0) return leaf(type);
    if (value.shape() != type.shape) {
      value = tile(reshape(value, {have}), {ceil_div(need, have)});
      value = reshape(slice(value, 0, 0, need), type.shape);
    }
    return cast(value, type.dtype);
  }

  void add(const OpDef& op) {
    const Example& example = op.examples[random_() % op.examples.size()];
    const Dim::Bindings sizes{{"n", awkward()}, {"m", awkward()}, {"k", awkward()}};
    std::vector<Value> operands;
    for (const auto& [dtype, shape] : example.operands) {
      const TensorType type{dtype, substitute(shape, sizes)};
      const bool fresh = pool_.empty() || !is_float(dtype) || one_in(4);
      operands.push_back(fresh ? leaf(type) : fit(recent(), type));
    }
    pool_ = joined(pool_, graph_.apply(op, operands, substitute(example.attrs, sizes)));
  }

  Value glue(Value x) {
    if (!is_float(x.dtype())) return cast(x, one_in(4) ? DType::f16 : DType::f32);
    if (x.rank() == 0 || product(x.shape()) == 0) return -x;
    const int axis = static_cast<int>(random_() % x.rank());
    const auto other = [&] { return fit(pool_[random_() % pool_.size()], x.type()); };
    const auto square = [&] { return leaf({x.dtype(), {x.shape().back(), x.shape().back()}}); };
    const std::vector<std::function<Value()>> moves{
        [&] { return x + other(); }, [&] { return x * leaf({x.dtype(), {x.shape().back()}}); },
        [&] { return relu(x) - x; }, [&] { return moveaxis(x, axis, -1); },
        // With the whole mean, a constant row would leave nothing but rounding errors to compare.
        [&] { return x - mean(x, {axis}, true) * 0.5; }, [&] { return softmax(x, axis); },
        [&] { return concat({x, other()}, axis); },
        [&] {
          return x.shape().back().value() > 99 ? x : matmul(x, square()) + matmul(x, square());
        },
        [&] { return reshape(x, {-1}) * 0.5; }};
    return moves[random_() % moves.size()]();
  }

  Random random_;
  Graph graph_;
  std::vector<Value> pool_;
};

inline void check_graphs(const std::function<void(const Graph&)>& check,
                         size_t max_ops = SIZE_MAX) {
  const uint64_t seed = doctest::getContextOptions()->rand_seed;
  std::vector<const OpDef*> ops = registered_ops();
  std::erase_if(ops, [](const OpDef* op) { return op->name.starts_with("test_"); });
  std::ranges::shuffle(ops, Random(seed));
  constexpr size_t ops_in_a_graph = 3;
  for (size_t first = 0; first < std::min(ops.size(), max_ops); first += ops_in_a_graph) {
    INFO("seed ", seed, ", graph ", first);
    const size_t count = std::min(ops_in_a_graph, ops.size() - first);
    check(RandomGraph(seed * 1000 + first).build(std::span(ops).subspan(first, count)));
  }
}

}  // namespace fusewright::test
