#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <fusewright/dsl/graph.h>
#include <fusewright/dsl/processor.h>

namespace fusewright {

/// The graph's outputs, computed one node at a time by the unscheduled algorithms, with Halide's
/// bounds checks on. It shares the algorithms with compiled code, and nothing else: it tests
/// schedules, fusion and the runtime. It is slow.
std::vector<Array> evaluate_reference(const Graph& graph, const Feed& feed);
/// The same, but the nodes that read an output get the one in `substitutes`. So no error is carried
/// from one output into the next.
std::vector<Array> evaluate_reference(const Graph& graph, const Feed& feed,
                                      const std::vector<Array>& substitutes);

/// How far compiled code may be from the reference's `result`. Schedules reorder sums and fuse
/// multiply-adds, so an element that cancels to nearly zero is judged on the scale of the others.
Tolerance reference_tolerance(const Array& result, Precision precision = Precision::f32);

/// What a graph's outputs must be. A kernel may keep in f32 what the graph rounds to 16 bits
/// between two ops, as flash attention does with its scores. So an element is right if it is within
/// the tolerance of the reference, or else is as near to the result without those roundings as the
/// reference itself is in that row.
///
/// Where a graph quantizes what it computes, the last bit of a float can decide between two levels.
/// A few elements may then be further off, if the output as a whole is near.
class Reference {
 public:
  Reference(const Graph& graph, const Feed& feed, Precision precision = Precision::f32);
  /// With what `evaluate_reference` has already given.
  Reference(const Graph& graph, Feed feed, std::vector<Array> outputs, Precision precision);

  [[nodiscard]] const Feed& feed() const { return feed_; }
  [[nodiscard]] const std::vector<Array>& outputs() const { return outputs_; }
  /// The same without the roundings. They are computed when they are first needed.
  [[nodiscard]] const std::vector<Array>& unrounded() const;
  /// Whether the graph or the precision rounds values that are computed to 8 or 16 bits.
  [[nodiscard]] bool is_lossy() const { return quantizes_ || precision_ >= Precision::bf16; }
  [[nodiscard]] Tolerance tolerance(size_t output) const;
  /// Says how `got` departs from that output, if it does.
  [[nodiscard]] std::optional<std::string> departure(size_t output, const Array& got) const;

 private:
  std::shared_ptr<const Graph> graph_;
  Feed feed_;
  Precision precision_;
  bool quantizes_ = false;
  std::vector<Array> outputs_;
  mutable std::optional<std::vector<Array>> unrounded_;
};

/// Over the elements that are finite in both. The types must be equal.
struct Deviation {
  double relative = 0;  ///< The norm of the difference over that of `expected`.
  double largest = 0;
};
Deviation deviation(const Array& got, const Array& expected);

}  // namespace fusewright
