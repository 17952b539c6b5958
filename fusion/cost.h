// The cost model. Its unit is the time to move one byte to or from memory, and every symbol is
// taken to be `typical_extent`. docs/fusion.md gives the reasons for its constants.
#pragma once

#include <vector>

#include <fusewright/fusion/group.h>

namespace fusewright {

struct Cost {
  double time = 0;
  double waste = 0;                ///< The part of that which goes on computing elements again.
  const Node* repeated = nullptr;  ///< The op that loses most by being computed more than once.
  double repeats = 1;              ///< How often each of its elements is.
};

/// What things cost on one kind of processor.
struct MachineCosts {
  double launch, operation, multiply_add;
  /// A product computes its lhs again for each run of this many columns, and its rhs for each run
  /// of that many rows. With 0 rows, the rhs is packed once.
  double shared_columns, shared_rows;
  /// The share by which a product slows down if an operand is computed as it is loaded.
  double prologue;
  /// Of an element that a join reads through a transpose. Alone, that is done in registers.
  double gather;
};

class CostModel {
 public:
  CostModel(const Graph& graph, const std::optional<Gpu>& gpu);

  /// Of a group that has its nest.
  [[nodiscard]] Cost operator()(const Group& group) const;
  /// Whether it only decodes weights, as a dequantization does. Folding leaves such work, to keep
  /// the weights small, so it belongs in the kernels that read them.
  [[nodiscard]] bool decodes_weights(const Group& group) const;
  /// Of the same work with a kernel for each of the model's ops.
  [[nodiscard]] double unfused(const Group& group) const;

 private:
  struct Sizes {
    std::vector<double> elements;  // of each result
    double terms = 0;
  };

  [[nodiscard]] double elements(Value value) const;
  [[nodiscard]] double reads(const Group& group, const Node& node, const Access& access) const;
  [[nodiscard]] double arithmetic(const Node& node, double evaluations) const;
  [[nodiscard]] double prologue_time(const Group& group) const;

  MachineCosts machine_;
  std::vector<bool> is_constant_;  // by node
  std::vector<Sizes> sizes_;       // by node
};

/// From 0 to 100: 50 breaks even, and 67 is twice as fast.
int benefit_score(double time_before, double time_after);

/// Of its contractions and its convolutions, at two for each multiply-add.
Dim flops_of(const Group& group);
/// The value of a size with each symbol at `typical_extent`, exactly.
int64_t typical_size(const Dim& size);

/// Whether it takes only a few operations on positions and scalars, as a causal mask does.
/// Computing that again is cheaper than a load, and needs no memory.
bool depends_only_on_indices(const Group& group);

/// The traffic between the model's ops, were the group not fused: a write and a read of each value,
/// or only the read of one that is stored in any case.
Dim spared_bytes(const Group& group);
/// How many kernels its ops would be.
int unfused_launches(const Group& group);

/// The size that `max_fusion_ops` limits.
int count_ops(const Group& group);

}  // namespace fusewright
