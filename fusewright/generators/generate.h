#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <fusewright/fusion/group.h>
#include <fusewright/generators/kernel_cache.h>
#include <fusewright/schedules/config.h>

namespace fusewright {

struct GeneratedKernel;

/// A constant that a kernel of its own makes from the model's weights, at compile time.
struct Recipe {
  TensorType type;
  std::shared_ptr<const GeneratedKernel> kernel;
};

/// A kernel, and how to call it: with the values of `symbols`, then `inputs`, then its outputs.
struct GeneratedKernel {
  KernelSource source;
  std::vector<std::string> symbols;
  std::vector<std::variant<Value, Recipe>> inputs;
  Dim nonnegative;  ///< The sizes that it is for.
  Knobs knobs;
};

/// The kernel that runs a group's checks of data, and what to say when each fails.
struct GeneratedCheck {
  struct Complaint {
    std::string before, between, after;
    Shape shape;
  };
  std::vector<GeneratedKernel> variants;
  std::vector<Complaint> complaints;
};

/// The kernel that computes `outputs` of `group`, in every variant that its schedule asks for and
/// for each of `isas`. The first whose conditions hold is the one to run.
std::vector<GeneratedKernel> generate_kernel(const Group& group, const std::vector<Value>& outputs,
                                             const std::vector<Isa>& isas, const Config& config);

/// Nothing if the group has no checks.
std::optional<GeneratedCheck> generate_check(const Group& group, const std::vector<Isa>& isas);

}  // namespace fusewright
