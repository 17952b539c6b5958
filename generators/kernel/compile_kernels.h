#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <fusewright/dsl/processor.h>

namespace fusewright {

/// One of Halide's, for a pipeline that has no schedule and constant sizes.
struct Autoscheduler {
  std::string name;  ///< Empty for none.
  int threads = 1;
};

/// A scheduled pipeline, ready for Halide to lower.
struct KernelSource {
  KernelSource(std::string pipeline, Processor processor, int scalars, std::string origin,
               Autoscheduler autoscheduler = {}, std::string templates = {});

  std::string pipeline;   ///< Serialized.
  std::string templates;  ///< For a GPU, the device source of its templates.
  Processor processor;
  int scalars;
  std::string origin;  ///< For messages.
  Autoscheduler autoscheduler;
  /// A hash of all that decides the machine code, the worker's build included. It is the kernel's
  /// symbol and its key in the cache, so kernels of equal structure are compiled once.
  std::string name;
};

/// An ELF object whose entry point is `name` + "_argv".
struct KernelObject {
  std::string name;
  std::string bytes;
};

/// Told how many of the kernels that were not in the cache are finished.
using Progress = std::function<void(int done, int total)>;

/// On a terminal it shows every step. For a log it prints a line every few seconds, and so none for
/// a short compilation.
Progress progress_on_stderr();

/// One object for each distinct source, sorted by name. Those not in the disk cache are compiled in
/// parallel, each by a fresh process: that contains a fatal error in LLVM, and keeps Halide's
/// counters out of the result. A cache that is damaged or cannot be written only costs time.
std::vector<KernelObject> compile_kernels(const std::vector<const KernelSource*>& sources,
                                          const Progress& progress);

/// Compiles each again, and writes its lowered loops and its code to `folder`, under the name that
/// it comes with.
void dump_kernels(const std::vector<std::pair<std::string, const KernelSource*>>& sources,
                  const std::filesystem::path& folder);

}  // namespace fusewright
