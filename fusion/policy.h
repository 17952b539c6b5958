#pragma once

#include <string>
#include <vector>

#include <fusewright/fusion/clustering.h>
#include <fusewright/fusion/cost.h>
#include <fusewright/fusion/patterns.h>
#include <fusewright/runtime/environment.h>

namespace fusewright {

struct FusionDecision {
  int score = 0;
  std::string reason;  ///< Empty if the fusion is to be made.

  explicit operator bool() const { return reason.empty(); }
};

/// Decides on a fusion: whether it can be one kernel, whether the options allow it, and what it
/// gains.
class FusionPolicy {
 public:
  using Cluster = Clustering::Cluster;
  using Clusters = Clustering::Clusters;

  FusionPolicy(const Graph& graph, const Clustering& clustering, const FusionOptions& options,
               const std::optional<Gpu>& gpu)
      : clustering_(clustering),
        options_(options),
        cost_(graph, gpu),
        is_for_gpu_(gpu.has_value()) {}

  /// Of making `clusters` one. With more than two, the caller must know that it makes no cycle.
  [[nodiscard]] FusionDecision merging(const Clusters& clusters) const;
  /// Of computing `producer` in each of `consumers`, in place of storing it.
  [[nodiscard]] FusionDecision copying(Cluster producer, const Clusters& consumers) const;

  /// A finished cluster, with its nest, pattern and score.
  [[nodiscard]] Group finished(Cluster cluster) const;

 private:
  /// Chooses the nest of a would-be group, and applies the options that do not depend on cost.
  [[nodiscard]] std::string why_illegal(Group& group) const;
  [[nodiscard]] FusionDecision weigh(const Group& group, const Cost& cost, double before,
                                     double after) const;
  [[nodiscard]] double time_of(Cluster cluster) const;

  const Clustering& clustering_;
  const FusionOptions& options_;
  CostModel cost_;
  bool is_for_gpu_;
  bool fuses_gather_concat_ =
      options_.enable_gather_concat_fusion && !runtime::read_environment().no_gather_concat;
  std::vector<Pattern> patterns_ = registered_patterns();
};

}  // namespace fusewright
