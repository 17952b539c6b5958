#pragma once

#include <fusewright/runtime/distributed/communicator.h>
#include <fusewright/runtime/program.h>

namespace fusewright::runtime {

/// What all threads share, and none changes.
struct Executable {
  const Program* program;
  const KernelEntry* kernels;
  const void* weights;                     ///< Where the kernels can read them.
  fusewright_communicator communicator{};  ///< If the program is one of several ranks'.
};

}  // namespace fusewright::runtime
