#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include <fusewright/dsl/signature.h>
#include <fusewright/fusion/report/report.h>
#include <fusewright/generators/kernel/compile_kernels.h>
#include <fusewright/generators/program/work.h>
#include <fusewright/runtime/program.h>

namespace fusewright {

/// A compiled graph, as data. Run it with a `Session`, or ship it with `write_library`.
struct CompiledModel {
  Signature signature;
  FusionReport report;
  Knobs knobs;  ///< Those that its kernels declared.
  std::vector<uint64_t> image;
  std::vector<KernelObject> kernels;
  Array weights;
  std::optional<Gpu> gpu;
  std::vector<Work> work;                        ///< Of each step.
  std::map<int64_t, TensorType> weight_tensors;  ///< By their offsets.

  [[nodiscard]] const runtime::Program& program() const {
    return *reinterpret_cast<const runtime::Program*>(image.data());
  }
};

}  // namespace fusewright
