#pragma once

#include <map>
#include <string>
#include <string_view>

#include <fusewright/frontends/onnx/proto.h>

namespace fusewright::onnx {

/// Matches the dataflow that leads to a value against patterns such as
/// `ReduceSum<keepdims=0>(Gather(table, ids), 0)`:
///
/// - a capitalized word is an op. It has just the attributes listed, besides `axis`, `allowzero`,
///   `noop_with_empty_axes` and `start` at 0, and `to`. An attribute `axes` counts as a last
///   operand, and the branches of an If as its second and third. Identity is passed over.
/// - a whole number is a constant, perhaps cast, whose elements all have that value;
/// - any other word stands for a value, and the same one each time.
class Matcher {
 public:
  using Names = std::map<std::string, std::string>;

  /// It sees the values of `graph`, and of all graphs inside it.
  Matcher(const ModelProto& model, const GraphProto& graph);

  /// On success, adds what the pattern's words stand for to `names`.
  bool match(const std::string& value, std::string_view pattern, Names& names) const;

  /// Null unless exactly one node makes `value`.
  [[nodiscard]] const NodeProto* producer(const std::string& value) const;
  [[nodiscard]] int uses(const std::string& value) const;

 private:
  struct Pattern;

  void add(const GraphProto& graph);
  bool match(std::string value, const Pattern& pattern, Names& names) const;
  bool match_node(const NodeProto& node, const Pattern& pattern, Names& names) const;
  [[nodiscard]] bool is_number(std::string value, double number) const;

  const ModelProto& model_;
  std::multimap<std::string, const NodeProto*> producers_;
  std::multimap<std::string, TensorBytes> constants_;
  std::map<std::string, int> uses_;
};

}  // namespace fusewright::onnx
