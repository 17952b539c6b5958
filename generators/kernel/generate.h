#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <fusewright/fusion/group.h>
#include <fusewright/generators/kernel/compile_kernels.h>
#include <fusewright/generators/kernel/records.h>

namespace fusewright {

struct GeneratedKernel;
struct PrepackDefinition;

/// A constant that a kernel of its own makes from the model's weights, at compile time.
struct Prepack {
  TensorType type;
  std::shared_ptr<const GeneratedKernel> kernel;
};

/// A kernel, and how to call it: with the values of `symbols`, then `inputs`, then its outputs.
struct GeneratedKernel {
  KernelSource source;
  std::vector<std::string> symbols;
  std::vector<std::variant<int, Prepack>> inputs;  ///< A number is one of the group's inputs.
  Dim nonnegative;                                 ///< The sizes that it is for.
  Knobs knobs;
  std::vector<GeneratedKernel> later_pieces;  ///< They run after it, on the same outputs.
  /// If it is batch invariant: what must be nonnegative for it to be right, whatever it was tuned
  /// for.
  std::optional<Shape> assumed;
  Shape decisive;              ///< The conditions that part it from variants whose bits may differ.
  std::optional<Dim> rows;     ///< All that it has, if it takes them in tiles.
  std::set<int> sliced;        ///< The group's inputs that such a tile has its own rows of.
  std::set<int> overwritable;  ///< The group's inputs whose memory its result may take.
};

/// A kernel that runs some of a group's checks of data, and what to say when each fails.
struct GeneratedCheck {
  struct Complaint {
    std::string before, between, after;
    Shape shape;
  };
  GeneratedKernel kernel;
  std::vector<Complaint> complaints;
};

struct GeneratedGroup {
  std::vector<GeneratedCheck> checks;
  /// For each entry of `Group::outputs_by_shape`, every variant that the schedule asks for, for
  /// each processor. The first whose conditions hold is the one to run.
  std::vector<std::vector<GeneratedKernel>> kernels;

  /// All that its schedules declared.
  [[nodiscard]] Knobs knobs() const;
};

/// Schedules groups. A model repeats its layers, so groups of equal structure are traced once.
class KernelGenerator {
 public:
  KernelGenerator(std::vector<Processor> processors, Config config,
                  std::vector<Record> records = {}, Warn warn = warn_on_stderr,
                  Precision precision = Precision::f32);
  KernelGenerator(const KernelGenerator&) = delete;
  KernelGenerator& operator=(const KernelGenerator&) = delete;
  ~KernelGenerator();

  /// Does most of the work of `generate` for all groups, those of regions too, on several threads.
  void generate_ahead(const Grouping& grouping);
  GeneratedGroup generate(const Group& group);
  [[nodiscard]] const std::optional<Gpu>& gpu() const { return processors_.front().gpu; }
  /// The values that are in the code of a group's kernels, and so not in the weights.
  [[nodiscard]] std::string literals(const Group& group) const;

 private:
  struct Draft;

  [[nodiscard]] std::string key_of(const Group& group) const;
  [[nodiscard]] std::unique_ptr<Draft> draft(const Group& group) const;
  GeneratedGroup generate_for(const Group& group, const Processor& processor, Draft& draft) const;

  std::vector<PrepackDefinition> prepacks_;  // the distinct ones
  std::vector<Processor> processors_;
  Config config_;
  std::vector<Record> records_;
  Warn warn_;
  Precision precision_;
  std::map<std::string, GeneratedGroup> by_structure_;
  std::map<std::string, std::unique_ptr<Draft>> drafts_;  // by the same key
};

}  // namespace fusewright
