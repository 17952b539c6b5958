#pragma once

#include <functional>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fusewright/dsl/array.h>
#include <fusewright/dsl/attributes.h>

namespace fusewright {

class Kernel;
class Tensor;
class Value;
struct Shard;

/// One use of an op. Examples enrol an op in the test suites, which try each symbol at several
/// sizes.
struct Example {
  std::vector<TensorType> operands;
  Attrs attrs;
};

/// What an op states about itself, besides its algorithm.
struct OpInfo {
  std::string name;
  /// The ONNX op that has the same operands and attributes, as `Relu` or `domain::Name`.
  std::string onnx;
  /// The result is the operand's bytes under another shape, so in memory it costs nothing.
  bool view = false;
  /// It only changes the element type, and so does not count towards the size of a fused group.
  bool conversion = false;
  /// It may be numerically unstable, which the validator of fusions warns of.
  bool unstable = false;
  /// Its result is operand 0 with some elements replaced. That operand is in the result's memory
  /// when the kernel starts, so the op's own schedule need write only those elements. The operand
  /// is copied there only if something else still needs it.
  bool in_place = false;
  /// Its CPU schedule for a depthwise use can also compute, by tiles, a pointwise use that feeds
  /// it.
  bool chains_by_tiles = false;
  /// What sharding rules call the operands and the results. By default the operands are `input`,
  /// `other`, `input2`, `input3` and so on, and the results have only their numbers.
  std::vector<std::string> operands, results;
  /// The sharding rules that hold if each rank runs the op's `sharded` method in its place.
  std::vector<std::string> sharded_rules;
  /// What it computes, in a sentence.
  std::string about;
  std::vector<Example> examples;
};

using Random = std::mt19937_64;

/// An op with its C++ type erased. `Op` makes one from a struct. A function that the struct lacks
/// is empty here.
struct OpDef : OpInfo {
  std::function<Attrs(const Attrs&)> complete;
  /// With their defaults.
  std::function<std::vector<Attribute>()> attributes;
  std::function<std::vector<Tensor>(const Attrs&, std::span<const Tensor>)> algorithm;
  std::function<void(const Attrs&, Kernel&)> schedule, gpu_schedule;
  /// The same results from simpler ops, or none if this use is already mid-level.
  std::function<std::vector<Value>(const Attrs&, std::span<const Value>)> lower;
  /// What a rank computes under one of `sharded_rules`.
  std::function<Value(const Attrs&, const std::vector<Shard>&)> sharded;
  /// Random values that are valid for an operand, or none if any will do.
  std::function<std::optional<Array>(const Attrs&, int operand, std::span<const TensorType>,
                                     Random&)>
      draw;

  /// Schedules do not compose, so such an op must anchor its kernel.
  [[nodiscard]] bool has_own_schedule() const { return schedule || gpu_schedule; }
};

/// Keeps `op` for the life of the process.
const OpDef& register_op(OpDef op);

/// An op that stands for a PyTorch function has its name, after this, and its keyword arguments.
inline constexpr std::string_view torch_prefix = "torch.";

/// Our op of that name, or else PyTorch's function, however qualified. With `torch.` before the
/// name, PyTorch's comes first. Refuses an unknown name with the list of known ones, and a name
/// that two ops claim.
const OpDef& find_op(std::string_view name);

/// Sorted by name: those that are ours or a user's, and those that stand for PyTorch's.
std::vector<const OpDef*> registered_ops();
std::vector<const OpDef*> torch_ops();

}  // namespace fusewright
