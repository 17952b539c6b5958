// What the two halves of model_abi.h share.
#pragma once

#include <fusewright/runtime/executor.h>

namespace fusewright::runtime {

struct Model {
  Executable executable;
  Pages weights;  ///< The memory that they lie in.
};

/// Loads the weights, if the program has any.
Status open_model(const void* image, const KernelEntry* kernels, const char* weights_path,
                  Model& model);

inline int code(Status status) { return static_cast<int>(status); }
inline Status null_argument(const char* name) {
  return fail(Status::bad_argument, "%s is a null pointer", name);
}
inline Status out_of_memory() { return fail(Status::out_of_memory, "out of memory"); }

}  // namespace fusewright::runtime
