// Runs an operator on each rank of a simulated world, and compares with the unsplit result.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include <fusewright/sharding/rules/operator.h>
#include <fusewright/sharding/rules/placement.h>

namespace fusewright::sharding {

/// The data on which a strategy failed.
struct Failure {
  std::vector<Array> inputs;
  std::vector<std::vector<Array>> parts;  ///< For each input, what each rank held.
  std::string where;                      ///< Which rank or reduction went wrong, and how.
  std::optional<Array> expected, actual;
};

/// One case on one number of ranks. Its data are drawn from the case alone, so verdicts repeat.
///
/// The draws are small integers with ties, then reals of mixed, negative and positive sign at
/// several scales. Parts are random and signed: equal ones would show that ReLU keeps a sum. Where
/// the operator refuses an empty shard, the rank counts as giving its empty shard of the result, or
/// the reduction of nothing.
class Simulation {
 public:
  /// What a rank runs. It is given the case with its own shapes.
  using Program = std::function<Binding(const Example& local, int rank)>;

  /// By default each rank runs the operator.
  Simulation(const Operator& op, Case use, int world, Program program = {});

  /// The placements that the result has. Where it is replicated, the partial ones that follow from
  /// that are left out.
  Placements outputs_of(const Placements& inputs);
  std::optional<Failure> test(const Strategy& strategy);
  /// Whether the shapes allow it. That needs no compilation.
  bool fits(const Strategy& strategy);
  /// Of every combination of input placements, in order. Only floats are tried as partial.
  std::vector<Strategy> strategies();

 private:
  struct Draw {
    std::vector<Array> inputs;
    Array expected;
    bool integral;
    std::map<std::pair<size_t, Placement>, std::vector<Array>> parts;
  };
  struct Rank {
    const Binding* binding = nullptr;  ///< Null if it is excused from running.
    bool excusable = false;
  };

  [[nodiscard]] size_t draws_needed() const;
  Draw& draw(size_t number);
  const std::vector<Array>& parts_of(Draw& draw, size_t operand, const Placement& placement);
  const Binding& binding_of(const Strategy& strategy, int rank);
  std::optional<std::vector<Rank>> prepare(const Strategy& strategy, Failure* failure);
  bool run(const Strategy& strategy, std::vector<Rank>& ranks, Draw& draw, Failure* failure);
  bool agrees(const Placement& output, const std::vector<Rank>& ranks, Draw& draw,
              Failure* failure);
  Placements surviving(const Placements& inputs, Placements outputs, Failure* failure);

  const Operator& op_;
  Case case_;
  int world_;
  Program program_;
  Binding unsplit_;
  double tolerance_ = 0;
  const Attribute* shape_kwarg_ = nullptr;
  std::deque<Draw> draws_;
  std::map<std::vector<int64_t>, Binding> bindings_;
  std::vector<Array> results_;  // of each rank, for the draw that was run last
};

/// Those that an operand is tried with.
Placements placements_for(const TensorType& type);

/// Whether `strategy` is among `valid`, or follows from a replicated result there.
bool follows(const std::vector<Strategy>& valid, const Strategy& strategy);

}  // namespace fusewright::sharding
